"""A matrix's values: a private copy that kernels may repack, or the caller's, read afresh on each call."""

from copy import deepcopy
from typing import Any, Protocol, Self

import numpy as np

from sparseops._adapters.dense import as_dense, export, library_of, require_untraced
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import Library
from sparseops._backends.interface import Plans
from sparseops._backends.layout import contiguous, copy_of, move, take, to_host
from sparseops._core.arrays import Dense, Described, HostArray, require_device
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import DType, name_of, native
from sparseops._core.tracking import TRACKERS, Mirrored, opaque
from sparseops._sparse.pattern import AnyPattern


class Values(Protocol):
    """One value for each entry of a pattern. A matrix and its transpose share them."""

    @property
    def plans(self) -> Plans | None:
        """Not None if every call finds the values in the same memory."""

    def operand(self) -> Any:
        """What an operation is given: this object if it has plans, and otherwise the caller's array as it is now."""

    def for_caller(self) -> Any:
        """What `matrix.data` shows."""

    def is_trainable(self) -> bool:
        """Whether a copy would lose a derivative."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Shared arrays go through `memo`, so that a copied model's matrix follows the copied parameter."""


class Owned(Mirrored):
    """A private copy, which came from an array of `library`. Its plans are for the pattern that has `pattern_plans`."""

    def __init__(self, array: Dense, library: Library, pattern_plans: Plans | None) -> None:
        self.array, self.library, self.pattern_plans = array, library, pattern_plans
        self.dtype_name = name_of(array.dtype)
        self.plans: Plans = {}
        self._casts: dict[DType, Owned] = {}

    def operand(self) -> Self:
        return self

    def for_caller(self) -> Any:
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
    """The caller's array. Only NumPy's stay in one place: another library may give an array new memory."""

    __slots__ = ("array", "plans")

    def __init__(self, array: Any) -> None:
        self.array = array
        self.plans: Plans | None = {} if type(array) is np.ndarray else None

    def operand(self) -> Any:
        return self.array if self.plans is None else self

    def for_caller(self) -> Any:
        return self.array

    def is_trainable(self) -> bool:
        return library_of(self.array).is_trainable(self.array)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Shared":
        return Shared(library_of(self.array).deepcopy(self.for_caller(), memo))


class Reordered:
    """Some of `length` shared values, in any order, taken by their library's own indexing, which keeps the gradient."""

    __slots__ = ("length", "order", "source")
    plans = None

    def __init__(self, source: Values, order: Any, length: int) -> None:
        self.source, self.order, self.length = source, order, length

    def operand(self) -> Any:
        array = self.source.operand()
        require_values(array, self.length, "data")
        return array[self.order]

    def for_caller(self) -> Any:
        return unwritable(self.operand())

    def is_trainable(self) -> bool:
        return self.source.is_trainable()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Reordered":
        return Reordered(deepcopy(self.source, memo), self.order, self.length)


class Picked:
    """Some items of the caller's array, by their places in C order. Its library takes them, as for `Reordered`."""

    __slots__ = ("array", "order", "shape")
    plans = None

    def __init__(self, array: Any, shape: Shape, order: Any) -> None:
        self.array, self.shape, self.order = array, shape, order

    def operand(self) -> Any:
        if self.array.shape != self.shape:
            raise ValueError(
                f"the array whose items this matrix shares had shape {self.shape}, but now has "
                f"{tuple(self.array.shape)}. Call asparse() again, or take the item from its batch again."
            )
        return self.array.reshape(-1)[self.order]

    def for_caller(self) -> Any:
        return unwritable(self.operand())

    def is_trainable(self) -> bool:
        return library_of(self.array).is_trainable(self.array)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Picked":
        return Picked(deepcopy(self.array, memo), self.shape, self.order)


def require_values(data: Described, nnz: int, name: str, items: Shape = ()) -> None:
    """Here and below, `items` is the shape of the axes before that of the entries: a batch may have one."""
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
    """The caller's array behind what `Values.operand` gave; None for values that the matrix owns."""
    return None if isinstance(operand, Owned) else operand.array if isinstance(operand, Shared) else operand


def library_behind(operand: Any) -> Library:
    """That of what `Values.operand` gave. A pattern's is NumPy."""
    return (
        NUMPY if operand is None else operand.library if isinstance(operand, Owned) else library_of(array_of(operand))
    )


def dtype_of(operand: Any) -> DType:
    """That of what `Values.operand` gave, in native byte order."""
    shared = array_of(operand)
    return native(operand.array.dtype if shared is None else library_of(shared).dtype_of(shared, "data"))


def read(operand: Any, pattern: AnyPattern, items: Shape = ()) -> Dense:
    """View what `Values.operand` gave. A shared array is checked again, since its owner may have resized it."""
    return operand.array if isinstance(operand, Owned) else _view(array_of(operand), pattern, "data", items)


def host_values(operand: Any, pattern: AnyPattern, items: Shape = ()) -> HostArray | None:
    """What `Values.operand` gave, for a NumPy or SciPy result, which cannot pass on a gradient."""
    if (shared := array_of(operand)) is not None and library_of(shared).needs_gradient(shared):
        raise ValueError(
            "the matrix's values require a gradient, which a SciPy or NumPy copy would lose. "
            "Convert matrix.with_data(matrix.data.detach()), or do it under torch.no_grad()."
        )
    require_untraced(shared, "the matrix's data")
    return None if operand is None else to_host(read(operand, pattern, items))


def reordered(values: Values | None, pattern: AnyPattern, order: Dense | None) -> Values | None:
    """The values of a new pattern, which has the old one's entries in that order."""
    if values is None:
        return None
    if order is None and not isinstance(values, Owned):
        return Shared(values.array) if isinstance(values, Shared) else values
    if isinstance(values, Picked):
        return Picked(values.array, values.shape, values.order[library_of(values.array).wrap(order)])
    operand = values.operand()
    library = library_behind(operand)
    if order is not None and library.records_history and not isinstance(values, Owned):
        if isinstance(values, Reordered):
            return Reordered(values.source, values.order[library.wrap(order)], values.length)
        return Reordered(values, library.wrap(order), pattern.nnz)
    dense = read(operand, pattern)
    return Owned(
        dense if order is None else take(contiguous(dense, native(dense.dtype)), order), library, pattern.plans
    )


def moved(operand: Any, old: AnyPattern, new: AnyPattern, items: Shape = ()) -> Values | None:
    """What `Values.operand` gave, copied for the same pattern on another device. The copy keeps a gradient."""
    if operand is None:
        return None
    shared = array_of(operand)
    if shared is not None and library_of(shared).records_history:
        return values_from(shared.to(new.device), new, copy=True, items=items)
    return values_from(export(move(read(operand, old, items), new.device)), new, copy=True, items=items)


def unwritable(gathered: Any) -> Any:
    """Values that were gathered from shared ones. A write to them would be lost, so NumPy's are read-only."""
    return read_only(gathered) if isinstance(gathered, np.ndarray) else gathered


@opaque
def read_only(dense: Dense, library: Library | None = None) -> Any:
    """Show a private array to the caller. Only NumPy can forbid writes, so other libraries get a copy."""
    if isinstance(dense, np.ndarray) and library in (None, NUMPY):
        # On a read-only buffer, so that the flag cannot be set again.
        return np.frombuffer(dense.reshape(-1).view(np.uint8).data.toreadonly(), dense.dtype).reshape(dense.shape)
    copy = copy_of(dense, dense.dtype)
    return library.wrap(copy) if library else export(copy)
