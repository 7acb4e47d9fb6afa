"""How any sparse argument with two axes becomes a matrix of ours."""

from typing import Any, TypeAlias, TypeGuard

from sparseops._adapters.registry import Parts
from sparseops._adapters.sparse import ForeignMatrix, as_foreign, sparse_library_of
from sparseops._core.tracking import TRACKERS, opaque
from sparseops._sparse.array import CLASSES, MATRIX_CLASSES, SparseArray
from sparseops._sparse.checks import checked_pattern
from sparseops._sparse.pattern import FORMATS, AnyPattern
from sparseops._sparse.values import Values, values_from

SparseLike: TypeAlias = SparseArray | ForeignMatrix


def matrix_on(pattern: AnyPattern, values: Values | None) -> Any:
    """The CSR, CSC or COO matrix with this pattern and these values. The pattern decides the format."""
    return object.__new__(CLASSES[FORMATS[pattern.compressed_axis]])._join(pattern, values)


def pattern_from(parts: Parts, prefix: str = "", *, kept: bool = True) -> AnyPattern:
    """`checked_pattern`, or a tracker's stand-in if the indices are traced.

    A pattern that is not `kept` may come from a tracker's cache.
    """
    for tracker in TRACKERS:
        if (traced := tracker.trace_pattern(parts, prefix)) is not None:
            return traced
        if not kept and (cached := tracker.cached_pattern(parts, prefix)) is not None:
            return cached
    return _checked_pattern(parts, prefix, kept=kept)


_checked_pattern = opaque(checked_pattern)


def is_own_matrix(a: object) -> TypeGuard[SparseArray]:
    """Whether `a` is a CSR, CSC or COO matrix of ours."""
    return type(a) in MATRIX_CLASSES


def is_sparse(a: object) -> bool:
    """Whether `a` is one of our matrices or another library's."""
    return type(a) in MATRIX_CLASSES or sparse_library_of(a) is not None


def refuse_batch(a: Any, name: str) -> None:
    """Raise if an argument that must be one matrix is a batch of ours."""
    if isinstance(a, CLASSES["batch"]):
        raise TypeError(
            f"{name} must be one sparse matrix, but it is a Batch of {a._count}. Pass one item, {name}[i], at a time. "
            "Only matmul, addmm and masked_matmul take a whole batch."
        )


def as_matrix(a: object, name: str) -> SparseArray:
    """A sparse argument as a matrix of ours.

    Another library's is checked, and its arrays are used in place for one call.
    """
    return a if is_own_matrix(a) else _borrow(a, name, True)


def as_pattern(a: object, name: str) -> AnyPattern:
    """The pattern of a sparse argument whose values are ignored."""
    return (a if is_own_matrix(a) else _borrow(a, name, False))._pattern


def as_kept_pattern(a: object, name: str) -> AnyPattern:
    """`as_pattern`, with another library's indices copied so that a result can hold them."""
    return a._pattern if is_own_matrix(a) else _copy_pattern(a, name)


@opaque
def _copy_pattern(a: object, name: str) -> AnyPattern:
    return _borrow(a, name, False)._pattern.resolve().kept()


@opaque
def _borrow(a: object, name: str, differentiable: bool) -> SparseArray:
    refuse_batch(a, name)
    return borrow(as_foreign(a, name).parts(name, differentiable=differentiable), name)


def borrow(parts: Parts, name: str) -> SparseArray:
    """A matrix for one call, on the arrays of the argument called `name`, which are checked but not copied."""
    pattern = pattern_from(parts, f"{name}.", kept=False)
    return matrix_on(pattern, values_from(parts.data, pattern, copy=False, name=f"{name}.data"))
