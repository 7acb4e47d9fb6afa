"""A matrix's values: a private copy that kernels may repack, or the caller's array, read afresh on each call."""

from typing import Any

import numpy as np

from sparseops._arrays import as_dense, copy_of, packed, require_device
from sparseops._backend import Dense, Factor
from sparseops._devices import export
from sparseops._dispatch import backend
from sparseops._dtypes import DType, name_of, native
from sparseops._foreign import parts_of
from sparseops._handles import Handle, new_handle
from sparseops._libraries import NUMPY, Array, Library, is_tensor, library_of
from sparseops._pattern import Pattern
from sparseops._tracking import is_compiling, is_symbolic, is_trainable, operators, untraced


@untraced
def read_only(dense: Dense, library: Library | None = None) -> Array:
    """Show a private array to the caller. Only NumPy can forbid writes, so other libraries get a copy."""
    if isinstance(dense, np.ndarray) and library in (None, NUMPY):
        # On a read-only buffer, so that the flag cannot be set again.
        return np.frombuffer(dense.view(np.uint8).data.toreadonly(), dense.dtype)
    copy = copy_of(dense, dense.dtype)
    return library.wrap(copy) if library else export(copy)


def take(dense: Dense, order: Dense) -> Dense:
    """dense[order], for a contiguous array."""
    device = backend(dense.device)
    result = device.empty(order.shape, dense.dtype, dense)
    device.take(dense, order, result)
    return result


class Values:
    """One value for each entry of a pattern, or none at all. A matrix and its transpose share one.

    PyTorch's operators find the pattern through `pattern_handle`, and private values through `own_handle`.
    """

    __slots__ = (
        "_casts",
        "_factors",
        "_library",
        "_own",
        "own_dtype",
        "own_handle",
        "pattern",
        "pattern_handle",
        "ready",
        "shared",
    )

    def __init__(self, pattern: Pattern, handle: Handle | None = None) -> None:
        self.pattern, self.pattern_handle = pattern, handle
        self.own_handle: Handle | None = None
        self.own_dtype: str | None = None
        self._casts: dict[DType, Values] = {}
        self._factors: dict[tuple[int, DType], Factor] = {}
        self._own: Dense | None = None
        self._library: Library | None = None
        self.shared: Array | None = None
        self.ready: list[Any] = [None, None]  # For each axis, the latest product that `quick_product` can repeat.

    def replaced(self, data: Array | None, *, copy: bool, name: str = "data") -> "Values":
        """Other values for the same pattern."""
        values = Values(self.pattern, self.pattern_handle)
        if is_symbolic(data):  # The rest is checked when an operator reads it.
            self._require_shape(data, name)
            values.shared = data
        elif data is not None:
            dense = self._checked(data, name)
            if copy and not is_trainable(data):
                values._take_over(copy_of(dense, native(dense.dtype)), library_of(data))
            else:
                values.shared = dense if library_of(data) is NUMPY else data
        return values

    def _take_over(self, dense: Dense, library: Library) -> None:
        """The handle gets a twin with the same caches, since it must not refer back to its holder."""
        twin = Values(self.pattern)
        twin._own, twin._factors = dense, self._factors
        self._own, self._library = dense, library
        self.own_handle, self.own_dtype = new_handle(twin), name_of(dense.dtype)

    def cast(self, dtype: DType) -> "Values":
        """The private values in that dtype, converted once."""
        if self._own is None:
            raise ValueError(f"the matrix has no values of its own to read as {dtype}")
        if self._own.dtype != dtype and dtype not in self._casts:
            values = Values(self.pattern)
            values._own = copy_of(self._own, dtype)
            self._casts[dtype] = values
        return self._casts.get(dtype, self)

    def _require_shape(self, data: Array, name: str) -> None:
        if data.shape != (nnz := self.pattern.nnz,):
            raise ValueError(f"{name} must have shape ({nnz},), a value for each entry, but has {tuple(data.shape)}")

    @untraced
    def _checked(self, data: Array, name: str) -> Dense:
        dense = as_dense(data, name)
        self._require_shape(dense, name)
        require_device(dense, name, self.pattern.arrays[1].device, "the matrix's pattern")
        return dense

    def read(self) -> Dense | None:
        """The values as they are now. A shared array is checked again, since its owner may have resized it."""
        return self._own if self.shared is None else self._checked(self.shared, "data")

    def for_caller(self, device: str) -> Array | None:
        """What `matrix.data` shows."""
        if self.own_dtype is None:
            return self.shared
        if is_compiling():
            tensor = operators().own_values(self, device)
            return tensor.numpy() if self._library is NUMPY else tensor
        return read_only(self._own, self._library)

    def reordered(self, pattern: Pattern, order: Dense | None) -> "Values":
        """The values of a pattern that has the same entries in that order."""
        values = no_values(pattern)
        if order is None and self._own is None:
            return values.replaced(self.shared, copy=False)
        if is_tensor(self.shared):  # PyTorch's own indexing keeps the gradient.
            return values.replaced(self.shared[library_of(self.shared).wrap(order)], copy=False)
        if (dense := self.read()) is not None:
            dense = dense if order is None else take(packed(dense, native(dense.dtype)), order)
            values._take_over(dense, self._library or library_of(self.shared))
        return values

    def factor(self, axis: int, dtype: DType) -> Factor:
        """The matrix as a product reads it: grouped by an axis of the pattern, in the product's dtype."""
        factor = self._factors.get((axis, dtype))
        if factor is None:
            view, dense = self.pattern.view(axis), self.read()
            if dense is not None:
                dense = packed(dense, dtype) if view.order is None else take(packed(dense, dtype), view.order)
            factor = Factor(view, dense, lasting=self.shared is None and self.pattern.lasting)
            if factor.lasting:
                self._factors[axis, dtype] = factor
        return factor


class SparseTensorValues(Values):
    """Those of a trainable sparse tensor, fetched for each call, since an optimizer's step may replace them."""

    __slots__ = ("_indices", "_tensor")

    def __init__(self, present: Values, tensor: Array) -> None:
        super().__init__(present.pattern, present.pattern_handle)
        self._tensor, self._indices = tensor, [each.clone() for each in parts_of(tensor, "a")[1:3]]

    @property
    @untraced
    def shared(self) -> Array:
        parts = parts_of(self._tensor.coalesce() if self._tensor.is_sparse else self._tensor, "a")
        if not all(then.equal(now) for then, now in zip(self._indices, parts[1:3], strict=True)):
            raise ValueError(
                "the sparse tensor that this matrix was made from has other entries now. "
                "Call asparse() again, or train a vector of values through matrix.with_data()."
            )
        return parts.data

    @shared.setter
    def shared(self, _: Array) -> None:
        """The tensor holds them."""


def no_values(pattern: Pattern) -> Values:
    """Where the values of a new pattern start from."""
    return Values(pattern, new_handle(Values(pattern)) if pattern.lasting else None)
