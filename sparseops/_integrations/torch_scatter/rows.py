"""A scatter along any axis, with any index, as the scatter of rows that our kernels do."""

from math import prod

import torch
from torch import Tensor

from sparseops._integrations.torch_scatter.layout import broadcast, group_count, resized


def is_by_row(src: Tensor, index: Tensor, dim: int) -> bool:
    """Whether a scatter already is the one that our kernels do: along axis 0, with one index for each row."""
    return dim == 0 and index.ndim == 1 and index.shape[0] == src.shape[0]


def varying_axes(index: Tensor, dim: int) -> int:
    """The number of leading axes, `dim` among them, after which a broadcast index stays the same."""
    return 1 + max(axis for axis in range(index.ndim) if axis == dim or (index.stride(axis) and index.size(axis) > 1))


class Rows:
    """A scatter in the form that our kernels take: row i of the 2-D `src` goes to row `keys[i]` of `groups` rows.

    Each row is a run of elements that share their index.
    """

    def __init__(self, src: Tensor, index: Tensor, dim: int, size: int | None) -> None:
        size = group_count(index, size)
        index = broadcast(index, src, dim)
        axes = varying_axes(index, dim)
        before, self._length, self._after = prod(src.shape[:dim]), src.shape[dim], prod(src.shape[dim + 1 : axes])
        keys = index[(..., *[0] * (index.ndim - axes))].reshape(before, self._length, self._after)
        if before * self._after > 1:
            low, high = map(int, keys.aminmax())
            if low < 0 or high >= size:  # The key would name a row of another slice.
                raise RuntimeError(f"index must be from 0 to dim_size - 1, {size - 1}, but it is from {low} to {high}")
            outer, inner = torch.arange(before, device="cpu"), torch.arange(self._after, device="cpu")
            keys = (outer.view(-1, 1, 1) * (size * self._after) + inner).add(keys, alpha=self._after)
        self.keys, self.groups = keys.reshape(-1), before * size * self._after
        self.src, self.result_shape = src.reshape(len(self.keys), -1), resized(src, dim, size)

    def places(self, rows: Tensor) -> Tensor:
        """Convert row numbers of `src` to places along the scatter's axis. The number of rows becomes its length."""
        if self._length == len(self.keys):
            return rows
        return torch.where(rows == len(self.keys), self._length, rows // self._after % self._length)
