"""The calls that run on our kernels. The functions at the end give None for a call that they leave to PyTorch.

Each takes the tensor, its index or indptr, and the axis, which is never negative.
"""

import operator
from math import isnan, prod
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from sparseops._adapters.torch_private import assume_size
from sparseops._backends.interface import EXTREMES
from sparseops._integrations.decision import UNLISTED, Small, settings
from sparseops._integrations.reasons import too_small
from sparseops._integrations.torch_scatter.layout import broadcast
from sparseops._integrations.torch_scatter.routing import (
    BOUNDS,
    as_tensor,
    check_mode,
    expects_backward,
    routed,
    run_operation,
)
from sparseops._integrations.torch_scatter.rows import Rows, is_by_row, varying_axes
from sparseops._ops.groups import GATHER, SCATTER, SCATTER_SOFTMAX, SEGMENT
from sparseops._ops.operation import Operation

# The extremes of the groups, their argmax, and whether all of them are known to beat the dtype's limit.
ExtremesAndArgmax: TypeAlias = tuple[Tensor, Tensor, bool]

# With fewer elements, PyTorch has finished a sum before our kernel would have begun. A smaller softmax takes the same
# steps as in a scripted program, and so gives the same bits, which torch_scatter's own tests ask for.
FEWEST_ELEMENTS = 4096
# This multiple of `FEWEST_ELEMENTS` repays a backward pass in Python, or beats PyTorch's loop over single numbers.
_STRICT_MULTIPLE = 32
# An index that varies beyond its axis must be flattened. For a sum that pays only if a key serves this many elements.
NARROWEST_ROW = 8
# Up to this many elements, NumPy finds the least sooner than PyTorch can start.
_FEW_RESULTS = 1 << 15


def _check_size(elements: int, fewest: int) -> Small | None:
    return too_small(fewest or 1, "elements") if elements < fewest or not elements else None


def _takes_every_size() -> bool:
    return settings.is_on and not settings.threshold


def _as_size(size: Any) -> int | None:
    """`dim_size` as an int or None. Programs often pass ``index.max() + 1``, which is a tensor."""
    return size if size is None or isinstance(size, int) else operator.index(size)


def _worst(values: Any, reduce: str) -> float:
    """The worst of the groups' extremes, which is NaN if any of them is."""
    if not isinstance(values, Tensor) and values.size <= _FEW_RESULTS and values.itemsize >= 4:
        return values.item(values.argmin() if reduce == "max" else values.argmax())
    tensor = as_tensor(values).detach()
    return (tensor.min() if reduce == "max" else tensor.max()).item()


def _beats_limit(worst: float, src: Tensor, reduce: str) -> bool:
    lowest, highest = BOUNDS[src.dtype]
    return worst > lowest if reduce == "max" else worst < highest


def _reduced(operation: Operation, src: Tensor, index: Tensor, *options: Any) -> Tensor | None:
    """The reduced groups. None if an extreme is NaN or the dtype's limit, for which torch_scatter has other rules."""
    if (reduce := options[-1]) not in EXTREMES:
        return as_tensor(run_operation(operation, src, index, *options, "none")[0])
    values = run_operation(operation, src, index, *options, "narrow" if expects_backward(src) else "none")[0]
    return as_tensor(values) if _beats_limit(_worst(values, reduce), src, reduce) else None


def _extremes_and_argmax(operation: Operation, src: Tensor, index: Tensor, *options: Any) -> ExtremesAndArgmax | None:
    """The extremes, and the rows of `src` that attain them: ``len(src)`` for an empty group. None if a NaN has won.

    Compiled code cannot check that, and has replaced each NaN beforehand.
    """
    (values, rows), reduce, beat_limit = run_operation(operation, src, index, *options, "int64"), options[-1], False
    if not is_dynamo_compiling():
        if isnan(worst := _worst(values, reduce)):
            return None
        beat_limit = _beats_limit(worst, src, reduce)
    rows = as_tensor(rows)
    return as_tensor(values), torch.where(rows < 0, src.shape[0], rows), beat_limit


def _check_scatter(src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str) -> str | None:
    if reduce in EXTREMES or _takes_every_size():
        return _check_size(src.numel(), 1)
    needs_more = src.ndim == 1 or expects_backward(src)
    if reason := _check_size(src.numel(), FEWEST_ELEMENTS * _STRICT_MULTIPLE if needs_more else FEWEST_ELEMENTS):
        return reason
    if not is_by_row(src, index, dim):
        axes = varying_axes(broadcast(index, src, dim), dim)
        if prod(src.shape[axes:]) < NARROWEST_ROW and prod(src.shape[:axes]) > src.shape[dim]:
            return f"PyTorch is as fast where under {NARROWEST_ROW} adjacent elements share an index"
    return None


def _compiles_scatter(src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str) -> bool:
    return reduce not in EXTREMES and _compiles_with_argmax(src, index, dim, size, reduce)


def _compiles_with_argmax(src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str) -> bool:
    """Whether compiled code calls our operator. Without a size the graph breaks, which must not be inside that call."""
    if not (isinstance(size, int) and is_by_row(src, index, dim)):
        return False
    assume_size(size)
    return True


def _scatter(src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str) -> Tensor | None:
    if is_by_row(src, index, dim):
        return _reduced(SCATTER, src, index, _as_size(size), reduce)
    rows = Rows(src, index, dim, _as_size(size))
    values = _reduced(SCATTER, rows.src, rows.keys, rows.groups, reduce)
    return None if values is None else values.view(rows.result_shape)


def _scatter_with_argmax(
    src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str
) -> ExtremesAndArgmax | None:
    if is_by_row(src, index, dim):
        return _extremes_and_argmax(SCATTER, src, index, _as_size(size), reduce)
    rows = Rows(src, index, dim, _as_size(size))
    if (found := _extremes_and_argmax(SCATTER, rows.src, rows.keys, rows.groups, reduce)) is None:
        return None
    return found[0].view(rows.result_shape), rows.places(found[1]).view(rows.result_shape), found[2]


def _check_segment(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> str | None:
    if dim:
        return UNLISTED  # The caller turns the call into a scatter.
    return _check_size(src.numel() if len(indptr) > 1 else 0, 1)


def _compiles_segment(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> bool:
    return reduce not in EXTREMES and dim == 0 and len(indptr) > 0


def _segment(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> Tensor | None:
    return _reduced(SEGMENT, src, indptr, reduce)


def _segment_with_argmax(src: Tensor, indptr: Tensor, dim: int, reduce: str) -> ExtremesAndArgmax | None:
    return _extremes_and_argmax(SEGMENT, src, indptr, reduce)


def _check_gather(groups: Tensor, index: Tensor, dim: int) -> str | None:
    if dim or index.ndim != 1 or not expects_backward(groups):
        return UNLISTED  # A gather only copies. Our gain is in its backward pass.
    fewest = 1 if _takes_every_size() else FEWEST_ELEMENTS * _STRICT_MULTIPLE
    return _check_size(groups.numel() and len(index) * prod(groups.shape[1:]), fewest)


def _gather(groups: Tensor, index: Tensor, dim: int) -> Tensor:
    return as_tensor(run_operation(GATHER, groups, index))


def _check_softmax(src: Tensor, index: Tensor, dim: int, size: int | None) -> str | None:
    if reason := _check_size(src.numel(), FEWEST_ELEMENTS):
        return reason
    (low, high), (lowest, highest) = src.detach().aminmax(), BOUNDS[src.dtype]
    return None if low > lowest and high <= highest else UNLISTED  # torch_scatter has its own rules for the rest.


def _softmax(src: Tensor, index: Tensor, dim: int, size: int | None) -> Tensor:
    if is_by_row(src, index, dim):
        weights = as_tensor(run_operation(SCATTER_SOFTMAX, src, index, _as_size(size)))
    else:
        rows = Rows(src, index, dim, _as_size(size))
        weights = as_tensor(run_operation(SCATTER_SOFTMAX, rows.src, rows.keys, rows.groups)).view(src.shape)
    # Our backward pass reads the result, which torch_scatter lets a program edit in place.
    return weights.clone() if weights.requires_grad else weights


def require_rising(indptr: Tensor) -> None:
    """Refuse an indptr that falls, if that can be seen without waiting for a device or breaking a trace."""
    if not is_dynamo_compiling() and indptr.is_cpu and not check_mode(indptr) and (indptr.diff() < 0).any():
        raise RuntimeError("indptr must never decrease along its last axis")


scatter = routed("scatter", _check_scatter, _scatter, _compiles_scatter)
scatter_with_argmax = routed("scatter", _check_scatter, _scatter_with_argmax, _compiles_with_argmax)
segment = routed("segment_csr", _check_segment, _segment, _compiles_segment)
segment_with_argmax = routed("segment_csr", _check_segment, _segment_with_argmax)
gather = routed("gather", _check_gather, _gather)
softmax = routed("scatter_softmax", _check_softmax, _softmax)
