"""Paddle's tensors as arrays and patterns, and back. Nothing here records a gradient."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import Tensor
from paddle.base.core import eager

from sparseops._adapters.registry import Parts
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import HostArray
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import INT64, name_of
from sparseops._sparse.checks import checked_blocks, checked_pattern
from sparseops._sparse.pattern import Pattern


def require_tensor(tensor: Any, name: str, *, sparse: bool | None = None) -> None:
    """Raise unless `tensor` is a Paddle tensor on the CPU that is `sparse` or not. With None, it may be either."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a Paddle tensor in dynamic mode, but it is a {type(tensor).__name__}")
    if sparse is not None and tensor.is_sparse() != sparse:
        wanted, given = ("sparse", "dense") if sparse else ("dense", "sparse")
        raise TypeError(f"{name} must be a {wanted} tensor, but it is {given}")
    if not tensor.place.is_cpu_place():
        raise ValueError(f"{name} must be on the CPU, but it is on {tensor.place}. There, use paddle.sparse.")


def tensor_on(array: Any) -> Tensor:
    """An array as a Paddle tensor, which shares its memory if that is contiguous."""
    array = contiguous(array, array.dtype)
    if name_of(array.dtype) == "bfloat16":
        return paddle.from_dlpack(array.view(np.int16)).view("bfloat16")
    return paddle.from_dlpack(array)


class Layout(NamedTuple):
    """Where a sparse tensor has its entries, in copies of its indices: (crows, cols) for CSR, or (indices,) for COO."""

    indices: tuple[HostArray, ...]
    shape: Shape

    @classmethod
    def of(cls, a: Tensor, name: str) -> "Layout":
        if not a.is_sparse_csr():
            if (dense_axes := a.ndim - len(indices := a.indices().numpy())) or a.ndim < 2:
                raise ValueError(
                    f"{name} must have at least two axes, all sparse, but it has {a.ndim}, of which {dense_axes} dense"
                )
            return cls((indices,), tuple(a.shape))
        crows, cols = a.crows().numpy(), a.cols().numpy()
        # `to_sparse_csr` leaves the crows of an all-zero tensor uninitialised.
        return cls((crows if cols.size else np.zeros_like(crows), cols), tuple(a.shape))

    @property
    def is_csr(self) -> bool:
        return len(self.indices) == 2

    @property
    def matrices(self) -> int:
        return prod(self.shape[:-2])

    def equals(self, other: "Layout") -> bool:
        return self.shape == other.shape and all(map(np.array_equal, self.indices, other.indices))

    def pattern(self, name: str) -> Pattern:
        """The checked pattern, for use in one call. That of a batch is block-diagonal."""
        (*leading, rows, columns), first = self.shape, self.indices[0]
        format, second = ("csr", self.indices[1]) if self.is_csr else ("coo", first[-1])
        if not leading:
            parts = Parts(format, first if self.is_csr else first[0], second, None, self.shape)
            return checked_pattern(parts, f"{name}.", kept=False)
        if self.is_csr:
            first = first.reshape(-1, rows + 1)
        elif len(leading) == 1:
            first = first[:2]
        else:
            first = np.stack([np.ravel_multi_index(tuple(first[:-2]), leading), first[-2]])
        parts = Parts(format, first, second, None, (self.matrices, rows, columns))
        return checked_blocks(parts, f"{name}.", kept=False)[0]

    def repeated(self, count: int) -> "Layout":
        """The layout of a batch of `count` copies of this matrix."""
        indices = tuple(np.tile(each, count) for each in self.indices)
        if not self.is_csr:
            items = np.arange(count, dtype=indices[0].dtype).repeat(self.indices[0].shape[1])
            indices = (np.vstack([items, *indices]),)
        return Layout(indices, (count, *self.shape))

    def with_places(self, places: HostArray, shape: Shape) -> "Layout":
        """A layout in this format with entries at `places`, which are sorted flat indices into `shape`."""
        if not self.is_csr:
            return Layout((np.stack(np.unravel_index(places, shape)),), shape)
        (rows, columns), count = shape[-2:], prod(shape[:-2])
        crows = places.searchsorted(np.add.outer(np.arange(count) * rows, np.arange(rows + 1)) * columns)
        return Layout(((crows - crows[:, :1]).ravel(), places % columns), shape)

    def filled(self, values: Tensor) -> Tensor:
        """A sparse tensor with this layout. Paddle's public constructors modify `values`, and COO's fails on none."""
        construct: Any = eager.sparse_csr_tensor if self.is_csr else eager.sparse_coo_tensor
        return construct(*map(tensor_on, self.indices), values.detach().contiguous(), list(self.shape), True)


def places_of(pattern: Pattern, shape: Shape) -> HostArray:
    """Each entry's flat index, in C order, into the tensor of that `shape` which has this pattern."""
    if prod(shape) >= 2**63:
        raise ValueError(f"a sparse result of shape {shape} has more places than int64 can number")
    rows, columns = (np.asarray(pattern.ids(axis), INT64) for axis in (0, 1))
    return rows * shape[-1] + columns % shape[-1]
