"""Less copying and reordering for the product with the transpose, which every backward pass takes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._backends.cpu.pattern import equals_copy
from sparseops._backends.layout import copy_of, take
from sparseops._integrations.torch.index_cache import Prepared
from sparseops._integrations.torch.sparse_tensors import speed
from sparseops._integrations.torch.sparse_tensors.operands import Original
from sparseops._sparse.pattern import Pattern


def transposed_coo(original: Original, sparse: Tensor) -> Tensor:
    """The kernel of `aten::t`. PyTorch's copies the indices, and then swaps their rows through a third."""
    if sparse._nnz() < speed.MANY_ELEMENTS or sparse.ndim != 2 or sparse.dense_dim():
        return original(sparse)
    indices, values, shape = sparse._indices().flip(0).contiguous(), sparse._values().clone(), sparse.shape[::-1]
    return torch.sparse_coo_tensor(indices, values, shape, device="cpu", check_invariants=False, is_coalesced=False)


def in_row_order(prepared: Prepared, pattern: Pattern, values: Any) -> tuple[Pattern, Any]:
    """The same matrix with its entries grouped by row, where that saves a product from reordering the values.

    The reordered values are kept beside a copy of the given ones, and serve for as long as every bit of that is equal.
    """
    if pattern.compressed_axis == 0 or pattern.nnz < speed.MANY_ELEMENTS or values.itemsize < 4:
        return pattern, values
    if not (values.flags.c_contiguous and values.flags.aligned) or (order := pattern.groups(0).order) is None:
        return pattern, values
    key = "in row order", pattern.transposed
    rows, copy, reordered = prepared.derived.get(key) or (pattern.by_rows()[0], None, None)
    if copy is None or copy.dtype != values.dtype or not equals_copy(values.view(np.int32), copy.view(np.int32)):
        copy = copy_of(values, values.dtype)
        reordered = take(copy, order)
        prepared.derived[key] = rows, copy, reordered
    return rows, reordered
