"""`torch.sparse.mm` with `reduce`: `gspmm` on the graph whose edges run from a CSR tensor's columns to its rows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import sparseops._ops.argmax  # This and the next register operations that the gradient rules run.
import sparseops._ops.entries  # noqa: F401
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.torch import TORCH
from sparseops._backends.interface import EXTREMES
from sparseops._integrations.torch.sparse_tensors import speed
from sparseops._integrations.torch.sparse_tensors.operands import (
    CSR,
    DENSE,
    FLOATS,
    MISMATCHED,
    Original,
    check_operands,
    check_support,
    compressed_pattern,
    compressed_tensor,
    index_tensors,
    view,
)
from sparseops._ops.call import execute
from sparseops._ops.gradients.rule import Backward
from sparseops._ops.messages import GSPMM, GSPMM_ARGMAX
from sparseops._ops.operation import OPERATIONS
from sparseops._ops.products import MATMUL
from sparseops._sparse.pattern import AnyPattern

_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "max": "max", "amin": "min", "min": "min"}


def _check_operands(sparse: Tensor, dense: Tensor, reduce: str) -> str | None:
    if sparse.layout is not CSR or dense.layout is not DENSE or dense.ndim != 2:
        return "reduce needs a CSR tensor and a dense matrix"
    if reason := check_operands(sparse, dense):
        return reason
    if sparse.shape[1] != dense.shape[0]:
        return MISMATCHED
    if sparse.dtype not in FLOATS:
        return f"the dtype is {sparse.dtype}; reduce takes floats"
    return None if reduce in _REDUCTIONS else "reduce is not sum, mean, amax or amin"


def check_forward(original: Original, sparse: Tensor, dense: Tensor, reduce: str) -> str | None:
    if reason := _check_operands(sparse, dense, reduce):
        return reason
    check_speed = speed.check_rows
    if _REDUCTIONS[reduce] in EXTREMES:
        check_speed = speed.check_reduce_gradient if _expects_backward(sparse, dense) else speed.check_extreme
    return check_speed(sparse, dense.shape[1]) or check_support(original, sparse, dense, reduce)


def _expects_backward(sparse: Tensor, dense: Tensor) -> bool:
    return torch.is_grad_enabled() and (sparse.requires_grad or dense.requires_grad)


def forward(original: Original, sparse: Tensor, dense: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """The result, and for an extreme that a backward pass will follow, the entry that gave each element."""
    graph, operands = compressed_pattern(sparse).T, (view(dense), view(sparse.values()))
    options, indices = ("mul", _REDUCTIONS[reduce]), sparse.col_indices()
    if not (options[1] in EXTREMES and _expects_backward(sparse, dense)):
        out = dense.new_empty((sparse.shape[0], dense.shape[1]))
        if reduce == "sum":
            execute(MATMUL, (graph.T,), operands[::-1], (), view(out), NUMPY)
        else:
            execute(GSPMM, (graph,), operands, options, view(out), NUMPY)
        return out, indices.new_empty(0)
    extremes, entries = execute(GSPMM_ARGMAX, (graph,), operands, options, None, TORCH)
    if not all(bound.isfinite() for bound in extremes.aminmax()):  # PyTorch names another entry for these than we do.
        return original(sparse, dense, reduce)
    return extremes.clone(), entries.to(indices.dtype, copy=True).masked_fill_(entries < 0, graph.nnz)


def check_backward(
    original: Original, sparse: Tensor, grad: Tensor, dense: Tensor, reduce: str, entries: Tensor, needed: list[bool]
) -> str | None:
    if reason := _check_operands(sparse, dense, reduce) or speed.check_reduce_gradient(sparse, dense.shape[1]):
        return reason
    shape = sparse.shape[0], dense.shape[1]
    if grad.layout is not DENSE or grad.dtype is not dense.dtype or grad.shape != shape:
        return "the gradient is not a dense tensor like the result"
    return "the forward pass kept no argmax" if _REDUCTIONS[reduce] in EXTREMES and entries.shape != shape else None


def backward(
    original: Original, sparse: Tensor, grad: Tensor, dense: Tensor, reduce: str, entries: Tensor, needed: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of the sparse and the dense operand, by the rule of `gspmm`."""
    graph, operands, options = compressed_pattern(sparse).T, (dense, sparse.values()), ("mul", _REDUCTIONS[reduce])
    operation, results, grads = GSPMM, [], [grad]
    if options[1] in EXTREMES:
        operation, results, grads = GSPMM_ARGMAX, [None, entries.masked_fill(entries == graph.nnz, -1)], [grad, None]
    assert operation.gradient is not None
    call = Backward(_run, (graph,), operands, options, [tuple(each.shape) for each in operands], needed[::-1], results)
    to_dense, to_values = (
        None if each is None else each.to(dense.dtype, copy=True) for each in operation.gradient.rule(call, *grads)
    )
    if to_values is None:
        return None, to_dense
    indptr, indices = index_tensors(sparse)
    return compressed_tensor(indptr.clone(), indices.clone(), to_values, sparse.shape), to_dense


def _run(name: str, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any] = ()) -> Any:
    return execute(OPERATIONS[name], patterns, operands, options, None, TORCH)
