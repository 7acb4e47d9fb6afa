"""The way that a call with tensors takes. `torch.compile` traces this module.

- Nothing follows it: straight down, like any other call.
- Autograd alone follows it: an `autograd.Function`, which costs far less than an operator.
- It is traced, or a tensor has no memory: the operator.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._adapters.dense import as_dense
from sparseops._adapters.torch import TORCH, has_no_memory, has_tangent, is_recording, numpy_dtype, require_strided
from sparseops._adapters.torch_private import is_transforming
from sparseops._backends.layout import copy_of
from sparseops._core.dtypes import PYTHON_SCALARS, native
from sparseops._integrations.torch.backward import gradients, to_save
from sparseops._integrations.torch.operators import call_operator, describe, register, run_on_tensors
from sparseops._integrations.torch.patterns import TensorPattern
from sparseops._ops.operation import OPERATIONS, Operation, Result
from sparseops._ops.output import require_room
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.values import Owned, array_of

_NARROWED_BY_AUTOCAST = (torch.float16, torch.bfloat16, torch.float32)


def follow(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Any,
    tensors: Sequence[Tensor],
) -> Any:
    """`Tracker.follow`, for a call that has those tensors among its operands and `out`."""
    is_traced, is_differentiated = _is_traced(tensors), _needs_gradient(tensors)
    if is_differentiated and out is not None:
        raise ValueError(
            "out= cannot be differentiated, but an argument requires a gradient. "
            "Leave out= away, or call this under torch.no_grad()."
        )
    narrow = _autocast_dtype(tensors[0]) if operation.autocast and out is None else None
    if not (is_traced or is_differentiated) and (
        narrow is None or not any(isinstance(each, Tensor) for each in operands[operation.matrices :])
    ):
        return None
    names = ("data",) * operation.matrices + operation.operands
    operands = [_as_operand(operation, each, name, tensors[0]) for each, name in zip(operands, names, strict=True)]
    if narrow is not None:
        operands = [_narrowed(each, narrow, is_traced) for each in operands]
    result = _route(operation, patterns, operands, options, is_traced, is_differentiated)
    return result if out is None else _deliver(result, out)


def run(name: str, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any] = ()) -> Any:
    """A call that a gradient rule makes."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    is_traced = TensorPattern in map(type, patterns) or _is_traced(tensors)
    return _route(OPERATIONS[name], patterns, operands, options, is_traced, _needs_gradient(tensors))


def _route(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    is_traced: bool,
    is_differentiated: bool,
) -> Any:
    if is_differentiated and any(isinstance(each, Tensor) and has_tangent(each) for each in operands):
        raise NotImplementedError("an operand has a forward-mode tangent, but only backward gradients are supported")
    if is_traced:
        return call_operator(operation, patterns, operands, options)
    if is_differentiated:
        return _Differentiated.apply((operation, [each.resolve().kept() for each in patterns], options), *operands)
    return run_on_tensors(operation, patterns, operands, options)


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Sequence[AnyPattern], Sequence[Any]], *operands: Any) -> Any:
        operation, ctx.patterns, options = call
        results = run_on_tensors(operation, ctx.patterns, operands, options)
        ctx.save_for_backward(*to_save(ctx, operation, operands, options, results, ctx.needs_input_grad[1:]))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients(ctx, run, ctx.patterns, ctx.saved_tensors, grads)


def _is_traced(tensors: Sequence[Tensor]) -> bool:
    return is_recording() or is_transforming() or any(map(has_no_memory, tensors))


def _needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return any(map(TORCH.needs_gradient, tensors))


def _as_operand(operation: Operation, operand: Any, name: str, like: Tensor) -> Any:
    """Another library's array is copied, as PyTorch could not tell if it changed before the backward pass."""
    if isinstance(operand, Tensor):
        require_strided(operand, name)
        return operand
    if isinstance(operand, Owned) or (operand is None and (name == "data" or name in operation.optional)):
        return operand
    if operation.takes_scalars and type(operand) in PYTHON_SCALARS:
        return operand
    operand = array_of(operand)
    if torch.compiler.is_dynamo_compiling():
        tensor = torch.from_numpy(np.asarray(operand)).clone()
    else:
        dense = as_dense(operand, name)
        tensor = TORCH.wrap(copy_of(dense, native(dense.dtype)))
    return tensor.to(like.device) if isinstance(operand, np.generic) else tensor


def _autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """`register_autocast` would fix one dtype, where a product must take whichever the caller chose."""
    kind = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _narrowed(operand: Any, dtype: torch.dtype, is_traced: bool) -> Any:
    if isinstance(operand, Owned) and getattr(torch, operand.dtype_name) in _NARROWED_BY_AUTOCAST:
        return operand.mirror.to(dtype) if is_traced else operand.cast(numpy_dtype(dtype, "autocast"))
    return operand.to(dtype) if isinstance(operand, Tensor) and operand.dtype in _NARROWED_BY_AUTOCAST else operand


def _deliver(result: Tensor, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor while PyTorch traces the call, but it is a {type(out).__name__}")
    if out.device != result.device:
        raise ValueError(f"out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape or out.dtype != result.dtype:
        require_room(describe(out, "out"), Result(*describe(result, "the result")))
    return out.copy_(result)


register(run)
