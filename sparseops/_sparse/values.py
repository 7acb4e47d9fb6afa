"""A matrix's values: a private copy that kernels may repack, or the caller's, read afresh on each call."""

from copy import copy
from typing import Any, Self, TypeAlias

import numpy as np

from sparseops._adapters.dense import as_dense, export, library_of, require_untraced
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Library
from sparseops._backends.dispatch import HOST, backend_of
from sparseops._backends.interface import Plans
from sparseops._backends.layout import copy_of, move, take, to_host
from sparseops._core.arrays import Dense, Described, HostArray, require_device
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType, name_of, native
from sparseops._core.tracking import TRACKERS, Mirrored, opaque
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.selection import Selection


class Owned(Mirrored):
    """A matrix's private copy of its values, which came from an array of `library`.

    `plans` hold only on the pattern whose own plans are `pattern_plans`.
    """

    def __init__(self, array: Dense, library: Library, pattern_plans: Plans | None) -> None:
        self.array, self.library, self.pattern_plans = array, library, pattern_plans
        self.dtype_name = name_of(array.dtype)
        self.plans = backend_of(array.device).value_plans()
        self._casts: dict[DType, Owned] = {}

    def operand(self) -> Self:
        """The values as an operation takes them: this object."""
        return self

    def for_caller(self) -> Any:
        """What `matrix.data` shows."""
        for tracker in TRACKERS:
            if (traced := tracker.trace_values(self)) is not None:
                return traced
        return read_only(self.array, self.library)

    def is_trainable(self) -> bool:
        return False

    def cast(self, dtype: DType) -> "Owned":
        """The values in that dtype, converted once."""
        if self.array.dtype != dtype and dtype not in self._casts:
            self._casts[dtype] = Owned(copy_of(self.array, dtype), self.library, self.pattern_plans)
        return self._casts.get(dtype, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Shared:
    """The caller's array, or a `selection` of its elements, read afresh on each call.

    Values that stay in something other than one array override `fetch`, `is_trainable` and `__deepcopy__`.
    """

    __slots__ = ("array", "plans", "selection")

    def __init__(self, array: Any, selection: Selection | None = None) -> None:
        self.array, self.selection = array, selection
        # Plans need the values to stay in one place, and any library but NumPy may give an array new memory.
        self.plans = HOST.value_plans() if type(array) is np.ndarray and selection is None else None

    def fetch(self) -> Any:
        """The whole array as it is now, before any selection."""
        return self.array

    def operand(self) -> Any:
        """The values as an operation takes them: this object if it has plans, and otherwise their current array."""
        if self.plans is not None:
            return self
        return self.fetch() if self.selection is None else self.selection.of(self.fetch())

    def for_caller(self) -> Any:
        """What `matrix.data` shows. A write to selected values could be lost, so NumPy's are then read-only."""
        return self.fetch() if self.selection is None else unwritable(self.operand())

    def is_trainable(self) -> bool:
        """Whether a copy would lose a derivative."""
        return library_of(self.array).is_trainable(self.array)

    def selecting(self, selection: Selection | None) -> Self:
        """Another selection from the same source. It serves another pattern, so it has plans of its own."""
        twin = copy(self)
        Shared.__init__(twin, self.array, selection)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Shared":
        """Copy the array through `memo`, so that a copied model's matrix follows the copied parameter."""
        return Shared(library_of(self.array).deepcopy(self.fetch(), memo), self.selection)


# One value for each entry of a pattern. A matrix and its transpose have the same object.
Values: TypeAlias = Owned | Shared


def require_values(data: Described, nnz: int, name: str, items: Shape = ()) -> None:
    """Raise unless `data` has a value for each entry. `items` is its leading axes, of which a batch may have one."""
    if data.shape != (*items, nnz):
        raise ValueError(f"{name} must have shape {(*items, nnz)}, a value for each entry, but has {tuple(data.shape)}")


def values_from(data: Any, pattern: AnyPattern, *, copy: bool, name: str = "data", items: Shape = ()) -> Values | None:
    """The values that a caller's array gives a pattern. One that requires a gradient is never copied."""
    if data is None:
        return None
    library = library_of(data)
    if library.is_traced(data):  # The rest is checked when an operator reads it.
        require_values(data, pattern.nnz, name, items)
        return Shared(data.clone() if copy and not library.is_trainable(data) else data)
    return _checked_values(data, library, pattern, copy, name, items)


@opaque
def _checked_values(data: Any, library: Library, pattern: AnyPattern, copy: bool, name: str, items: Shape) -> Values:
    dense = _view(data, pattern, name, items)
    if copy and not library.is_trainable(data):
        return Owned(copy_of(dense, native(dense.dtype)), library, pattern.plans)
    return Shared(dense if library is NUMPY else data)


def _view(data: object, pattern: AnyPattern, name: str, items: Shape) -> Dense:
    dense = as_dense(data, name)
    require_values(dense, pattern.nnz, name, items)
    require_device(dense, name, pattern.device, "the matrix's pattern")
    return dense


def array_of(operand: Any) -> Any:
    """The caller's array behind a result of `Values.operand()`; None for values that the matrix owns."""
    return None if isinstance(operand, Owned) else operand.array if isinstance(operand, Shared) else operand


def operand_library(operand: Any) -> Library:
    """The library of a result of `Values.operand()`; NumPy for the None of a pattern."""
    return (
        NUMPY if operand is None else operand.library if isinstance(operand, Owned) else library_of(array_of(operand))
    )


def dtype_of(operand: Any) -> DType:
    """The dtype of a result of `Values.operand()`, in native byte order."""
    shared = array_of(operand)
    return native(operand.array.dtype if shared is None else library_of(shared).dtype_of(shared, "data"))


def read(operand: Any, pattern: AnyPattern, items: Shape = ()) -> Dense:
    """View a result of `Values.operand()`. A shared array is checked again, since its owner may have resized it."""
    return operand.array if isinstance(operand, Owned) else _view(array_of(operand), pattern, "data", items)


def host_values(operand: Any, pattern: AnyPattern, items: Shape = ()) -> HostArray | None:
    """A result of `Values.operand()` as a NumPy array. Raise if a gradient would be lost."""
    if (shared := array_of(operand)) is not None and library_of(shared).needs_gradient(shared):
        raise ValueError(
            "the matrix's values require a gradient, which a SciPy or NumPy copy would lose. "
            "Convert matrix.with_data(matrix.data.detach()), or do it under torch.no_grad()."
        )
    require_untraced(shared, "the matrix's data")
    return None if operand is None else to_host(read(operand, pattern, items))


def reordered(values: Values | None, pattern: AnyPattern, order: Dense | None) -> Values | None:
    """The values for a new `pattern`, which has the old entries in `order`. Shared values stay shared."""
    if values is None:
        return None
    if isinstance(values, Owned):
        dense = values.array if order is None else take(values.array, order)
        return Owned(dense, values.library, pattern.plans)
    if order is None:
        return values.selecting(values.selection)
    selection = Selection((pattern.nnz,)) if values.selection is None else values.selection
    return values.selecting(selection.reordered(order, library_of(values.fetch())))


def moved(operand: Any, old: AnyPattern, new: AnyPattern, items: Shape = ()) -> Values | None:
    """Copy a result of `Values.operand()` to the device of the pattern `new`. The copy keeps a gradient."""
    if operand is None:
        return None
    shared = array_of(operand)
    if shared is not None and library_of(shared).records_history:
        return values_from(shared.to(new.device), new, copy=True, items=items)
    return values_from(export(move(read(operand, old, items), new.device)), new, copy=True, items=items)


def unwritable(gathered: Any) -> Any:
    """An array gathered from shared values, made read-only if it is NumPy's, since a write to it would be lost."""
    return read_only(np.ascontiguousarray(gathered)) if isinstance(gathered, np.ndarray) else gathered


@opaque
def read_only(dense: Dense, library: Library | None = None) -> Any:
    """Show a private array to the caller. Only NumPy can forbid writes, so other libraries get a copy."""
    if isinstance(dense, np.ndarray) and library in (None, NUMPY):
        # On a read-only buffer, so that the flag cannot be set again.
        return np.frombuffer(dense.reshape(-1).view(np.uint8).data.toreadonly(), dense.dtype).reshape(dense.shape)
    copy = copy_of(dense, dense.dtype)
    return library.wrap(copy) if library else export(copy)
