"""The calls in which PyTorch is as fast as we are. With a threshold of 0, only empty ones are left to it.

A taken call costs some 100 microseconds before its kernel starts, and compares all indices with the cache's. Each of
the constants is the size that repays that, as a multiple of the switch's threshold.
"""

import torch
from torch import Tensor

from sparseops._integrations.decision import Small, settings
from sparseops._integrations.reasons import too_small
from sparseops._integrations.torch.sparse_tensors.operands import COO, CSC, CSR

# The fewest entries, where PyTorch visits them one by one on one thread, or sorts them first.
_UNGROUPED = 0.1
# In that loop, a dense row of this many elements costs PyTorch as much again as the entry.
_ENTRY_WIDTH = 128
# The fewest entries in the gradient of `reduce`, where PyTorch is serial too, but we need several kernels.
_REDUCE_GRADIENT = 0.3
# The fewest entries or pairs of them, where PyTorch has a parallel kernel for compressed rows.
_GROUPED = 2
# The fewest multiplications, where PyTorch calls MKL. Below `_MKL_WIDTH` columns, comparing indices eats all our gain.
_MKL, _MKL_WIDTH = 50, 16
# The fewest multiplications in the dense product from which PyTorch picks a COO tensor's gradient.
_DENSE = 200
# Entries for each row or column, without which transposing the dense operand and the result costs more than it saves.
_WORTH_TRANSPOSING = 8

# Whatever the threshold: a copy or fill of fewer elements takes less time than the Python that would save it.
MANY_ELEMENTS = 1 << 15

_HAS_MKL = torch.backends.mkl.is_available()


def check_rows(sparse: Tensor, width: int) -> str | None:
    """A reason to leave a pass that PyTorch shares among its threads, by the rows of a CSR tensor."""
    return _check_size(width and sparse._nnz(), _GROUPED, "entries")


def check_reduce_gradient(sparse: Tensor, width: int) -> str | None:
    """A reason to leave the backward pass of `reduce`, or a forward pass that keeps an argmax for it."""
    return _check_size(width and sparse._nnz(), _REDUCE_GRADIENT, "entries")


def check_extreme(sparse: Tensor, width: int) -> str | None:
    """A reason to leave a maximum or minimum that no backward pass will follow."""
    is_slower = settings.threshold > 0
    return check_rows(sparse, width) or ("PyTorch is as fast at amax and amin with no gradient" if is_slower else None)


def check_left(sparse: Tensor, dense: Tensor) -> str | None:
    """A reason to leave sparse @ dense."""
    width = dense.shape[1] if dense.ndim == 2 else 1
    return _check_mkl(sparse, width) if _HAS_MKL and sparse.layout is CSR else _check_entries(sparse, width)


def check_right(dense: Tensor, sparse: Tensor) -> str | None:
    """A reason to leave dense @ sparse."""
    if not (_HAS_MKL and sparse.layout is CSC):
        return _check_entries(sparse, dense.shape[0])
    if reason := _check_mkl(sparse, dense.shape[0]):
        return reason
    is_slower = settings.threshold and dense.stride(0) != 1 and sparse._nnz() < _WORTH_TRANSPOSING * max(sparse.shape)
    return f"MKL is as fast on CSC with under {_WORTH_TRANSPOSING} entries a column" if is_slower else None


def check_both(left: Tensor, right: Tensor) -> str | None:
    """A reason to leave sparse @ sparse."""
    first, second = left._nnz(), right._nnz()
    pairs = first and second and max(first, second, first * second // max(left.shape[1], 1))
    return _check_size(pairs, _GROUPED if _HAS_MKL and left.layout is not COO else 4 * _UNGROUPED, "multiplications")


def check_dense_gradient(sparse: Tensor, dense: Tensor) -> str | None:
    """A reason to leave the gradient that PyTorch picks out of a dense product of the sparse tensor's whole shape."""
    return _check_size(sparse._nnz() and sparse.shape[0] * dense.numel(), _DENSE, "multiplications")


def _check_entries(sparse: Tensor, width: int) -> str | None:
    return _check_size(width and sparse._nnz() * (1 + width // _ENTRY_WIDTH), _UNGROUPED, "entries")


def _check_mkl(sparse: Tensor, width: int) -> str | None:
    if reason := _check_size(sparse._nnz() * width, _MKL, "multiplications"):
        return reason
    is_slower = width < _MKL_WIDTH and settings.threshold
    return f"MKL is as fast on compressed rows, with under {_MKL_WIDTH} dense columns" if is_slower else None


def _check_size(size: int, multiple: float, unit: str) -> Small | None:
    least = round(settings.threshold * multiple) or 1
    return too_small(least, unit) if size < least else None
