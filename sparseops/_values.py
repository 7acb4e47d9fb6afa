"""A matrix's values: a private copy that kernels may repack, or the caller's array, read afresh on each call."""

from typing import Any

import numpy as np

from sparseops._arrays import as_dense, copy_of, packed, require_device
from sparseops._backend import Dense, Factor
from sparseops._devices import export
from sparseops._dispatch import backend
from sparseops._dtypes import DType, native
from sparseops._libraries import NUMPY, Array, Library, is_tensor, library_of
from sparseops._pattern import Pattern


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
    """One value for each entry of a pattern, or none at all. A matrix and its transpose share one."""

    __slots__ = ("_factors", "_library", "_own", "_pattern", "ready", "shared")

    def __init__(self, pattern: Pattern, data: Array | None, *, copy: bool, name: str = "data") -> None:
        self._pattern = pattern
        self._factors: dict[tuple[int, DType], Factor] = {}
        self._own: Dense | None = None
        self._library: Library | None = None
        self.shared: Array | None = None
        self.ready: list[Any] = [None, None]  # For each axis, the latest product that `quick_product` can repeat.
        if data is None:
            return
        dense = self._checked(data, name)
        if copy and not (is_tensor(data) and data.requires_grad):
            self._own, self._library = copy_of(dense, native(dense.dtype)), library_of(data)
        else:
            self.shared = dense if library_of(data) is NUMPY else data

    def _checked(self, data: Array, name: str) -> Dense:
        dense, pattern = as_dense(data, name), self._pattern
        if dense.shape != (pattern.nnz,):
            raise ValueError(f"{name} must have shape ({pattern.nnz},), a value for each entry, but has {dense.shape}")
        require_device(dense, name, pattern.arrays[1].device, "the matrix's pattern")
        return dense

    def read(self) -> Dense | None:
        """The values as they are now. A shared array is checked again, since its owner may have resized it."""
        return self._own if self.shared is None else self._checked(self.shared, "data")

    def for_caller(self) -> Array | None:
        """What `matrix.data` shows."""
        return self.shared if self._own is None else read_only(self._own, self._library)

    def reordered(self, pattern: Pattern, order: Dense | None) -> "Values":
        """The values of a pattern that has the same entries in that order."""
        if order is None and self._own is None:
            return Values(pattern, self.shared, copy=False)
        if is_tensor(self.shared):  # PyTorch's own indexing keeps the gradient.
            return Values(pattern, self.shared[library_of(self.shared).wrap(order)], copy=False)
        values, dense = Values(pattern, None, copy=True), self.read()
        if dense is not None:
            values._own = dense if order is None else take(packed(dense, native(dense.dtype)), order)
            values._library = self._library or library_of(self.shared)
        return values

    def factor(self, axis: int, dtype: DType) -> Factor:
        """The matrix as a product reads it: grouped by an axis of the pattern, in the product's dtype."""
        factor = self._factors.get((axis, dtype))
        if factor is None:
            view, dense = self._pattern.view(axis), self.read()
            if dense is not None:
                dense = packed(dense, dtype) if view.order is None else take(packed(dense, dtype), view.order)
            factor = Factor(view, dense, lasting=self.shared is None and self._pattern.lasting)
            if factor.lasting:
                self._factors[axis, dtype] = factor
        return factor
