"""How another library's sparse array with three axes becomes a batch of ours."""

from typing import Any

from sparseops._adapters.dense import library_of
from sparseops._adapters.sparse import as_foreign, sparse_library_of
from sparseops._core.tracking import opaque
from sparseops._sparse.array import CLASSES, SparseArray
from sparseops._sparse.checks import checked_blocks
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.selection import Selection
from sparseops._sparse.tied import Tied
from sparseops._sparse.values import Values, require_values, values_from


def batch_on(pattern: AnyPattern, values: Values | None, count: int, *, shares_pattern: bool) -> Any:
    """A `Batch` of `count` items."""
    batch = object.__new__(CLASSES["batch"])._join(pattern, values)
    batch._count, batch._shares_pattern = count, shares_pattern
    return batch


def sparse_rank(a: Any) -> int:
    """The number of axes of a sparse argument: 3 for a batch of any library, and otherwise 2.

    It is 0 for a dense one.
    """
    if isinstance(a, SparseArray):
        return 3 if a._format == "batch" else 2
    return 0 if sparse_library_of(a) is None else 3 if len(a.shape) == 3 else 2


def is_batch(a: Any) -> bool:
    return sparse_rank(a) == 3


def as_batch(a: object, name: str) -> SparseArray:
    """An argument that `is_batch`, as our `Batch`. Another library's is checked, and serves only this call."""
    return a if isinstance(a, SparseArray) else _borrow(a, name)


@opaque
def _borrow(a: object, name: str) -> SparseArray:
    parts = as_foreign(a, name).parts(name, rank=3)
    pattern, _ = checked_blocks(parts, f"{name}.", kept=False)
    values = values_from(parts.data, pattern, copy=False, name=f"{name}.data")
    return batch_on(pattern, values, parts.shape[0], shares_pattern=False)


def as_batch_pattern(a: object, name: str) -> SparseArray:
    """`as_batch` for an argument whose values are ignored, and whose pattern the result will hold."""
    return a if isinstance(a, SparseArray) else _copy_pattern(a, name)


@opaque
def _copy_pattern(a: object, name: str) -> SparseArray:
    parts = as_foreign(a, name).parts(name, differentiable=False, rank=3)
    return batch_on(checked_blocks(parts, f"{name}.")[0], None, parts.shape[0], shares_pattern=False)


def prepared_batch(a: object, *, copy: bool) -> Any:
    """`asparse` of another library's sparse array with three axes."""
    foreign = as_foreign(a, "a")
    foreign.library.require_preparable(a)
    parts: Any = foreign.parts("a", rank=3)
    (pattern, order), data = checked_blocks(parts, "a."), parts.data
    require_values(data, pattern.nnz, "a.data")
    places = None if order is None else library_of(data).wrap(order)
    values: Values | None
    if copy and not foreign.is_trainable():
        values = values_from(data if places is None else data[places], pattern, copy=True, name="a.data")
    else:
        tied = Tied.to_copies(foreign, (parts.first, parts.second), pattern.device)
        values = tied if places is None else tied.selecting(Selection((pattern.nnz,), None, (places,)))
    return batch_on(pattern, values, parts.shape[0], shares_pattern=False)
