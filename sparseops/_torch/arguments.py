"""How matrices and dtypes cross the boundary of an operator."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparseops._backend import Dense
from sparseops._dtypes import DType, bfloat16, name_of, promote
from sparseops._handles import target_of
from sparseops._libraries import library_of
from sparseops._matrix import Matrix, matrix_on


class Graph(NamedTuple):
    """The first three arguments of every operator that takes a matrix."""

    handle: Tensor  # Of the matrix's `Values`. It stays on the CPU, so reading it never waits for a GPU.
    sizes: Sequence[int]  # Rows, columns and entries.
    flip: bool

    def transposed(self) -> "Graph":
        rows, columns, entries = self.sizes
        return Graph(self.handle, (columns, rows, entries), not self.flip)


# What a backward function returns for those three.
NO_GRADIENTS = (None, None, None)


def matrix_of(handle: Tensor, sizes: Sequence[int], flip: bool, stored: torch.dtype | None = None) -> Matrix:
    """The matrix behind a handle, with its own values read as `stored`."""
    values = target_of(int(handle))
    matrix = matrix_on(values if stored is None else values.cast(numpy_dtype(stored)), flip)
    if (*matrix.shape, matrix.nnz) != tuple(sizes):
        raise ValueError(f"sizes must be the rows, columns and entries of {matrix}, but they are {tuple(sizes)}")
    return matrix


def tensor_on(dense: Dense) -> Tensor:
    """A tensor on the memory of an array, on either device."""
    return library_of(torch.empty(0, device=dense.device)).wrap(dense)


def numpy_dtype(dtype: torch.dtype) -> DType:
    return bfloat16() if dtype == torch.bfloat16 else np.dtype(str(dtype).removeprefix("torch."))


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, name_of(dtype))


def promoted(*tensors: Tensor | None) -> torch.dtype:
    """The dtype of a result, by NumPy's rule and not PyTorch's."""
    return torch_dtype(reduce(promote, (numpy_dtype(each.dtype) for each in tensors if each is not None)))


def widened(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a gradient of several steps is computed."""
    return torch.promote_types(dtype, torch.float32)
