"""The route that a call with tensors takes. `torch.compile` traces this module.

- If PyTorch need not see the call, the kernel runs directly.
- Under autograd alone, it runs in an `autograd.Function`, which costs far less than an operator.
- Under a tracer, or if a tensor has no memory, it runs as a `torch.library` operator.
- Under `torch.func` or forward mode, it runs in a slower `autograd.Function`, which takes one of the other routes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._adapters.dense import as_dense
from sparseops._adapters.torch import TORCH, numpy_dtype, require_strided
from sparseops._adapters.torch_private import is_in_forward_mode, is_transforming
from sparseops._adapters.torch_tracing import has_no_memory, is_recording
from sparseops._backends.layout import copy_of
from sparseops._core.dtypes import PYTHON_SCALARS, native
from sparseops._integrations.torch.backward import gradients, to_save
from sparseops._integrations.torch.operators import call_operator, describe, flattened, register, run_on_tensors, split
from sparseops._integrations.torch.patterns import TensorPattern
from sparseops._integrations.torch.transforms import transformed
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
    """`Tracker.follow`. `tensors` are the ones among the call's operands and `out`."""
    mode = _dispatch_mode(tensors)
    if out is not None and not is_transforming() and any(map(TORCH.needs_gradient, tensors)):
        raise ValueError(
            "out= cannot be differentiated, but an argument requires a gradient. "
            "Leave out= away, or call this under torch.no_grad()."
        )
    narrow = autocast_dtype(tensors[0]) if operation.autocast and out is None else None
    if mode is run_on_tensors and (
        narrow is None or not any(isinstance(each, Tensor) for each in operands[operation.matrices :])
    ):
        return None
    operands = list(operands)
    for position, name in enumerate(("data",) * operation.matrices + operation.operands):
        operand = operands[position]
        if isinstance(operand, Tensor):
            require_strided(operand, name)
        elif not (operand is None and (name == "data" or name in operation.optional)):
            operands[position] = _as_operand(operation, operand, name, tensors[0])
    if narrow is not None:
        operands = [_narrowed(each, narrow, mode is call_operator) for each in operands]
    result = mode(operation, patterns, operands, options)
    return result if out is None else _copy_into_out(result, out)


def run(
    name: str,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any] = (),
    new_result: Callable[[], Tensor] | None = None,
) -> Any:
    """Run the operation that a gradient rule or a layer asks for, by a route that PyTorch can follow.

    Unless the call is traced, `new_result` allocates the result on the CPU, so that PyTorch can resize its storage.
    """
    mode = _dispatch_mode([each for each in operands if isinstance(each, Tensor)])
    if mode is not _run_transformed and TensorPattern in [type(each) for each in patterns]:
        mode = call_operator
    if new_result is not None and mode in (run_on_tensors, _run_with_autograd):
        return mode(OPERATIONS[name], patterns, operands, options, new_result())
    return mode(OPERATIONS[name], patterns, operands, options)


def _dispatch_mode(tensors: Sequence[Tensor]) -> Callable[..., Any]:
    """The cheapest route that PyTorch can follow, as the function that runs a call on it."""
    if is_transforming() or is_in_forward_mode():
        return _run_transformed
    mode = call_operator if is_recording() else run_on_tensors
    for tensor in tensors:
        if mode is not call_operator and has_no_memory(tensor):
            mode = call_operator
        elif mode is run_on_tensors and tensor.requires_grad and torch.is_grad_enabled():
            mode = _run_with_autograd
    return mode


def _run_transformed(
    operation: Operation, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any]
) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return transformed_flat(operation.name, *flattened(operation, patterns, operands, options))
    return transformed(run, operation, patterns, operands, options)


def transformed_flat(name: str, *arguments: Any) -> Any:
    """`transformed` with an operator's arguments, so that `torch.compile` can put it in a graph without reading it."""
    return transformed(run, OPERATIONS[name], *split(OPERATIONS[name], arguments))


def _run_with_autograd(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Tensor | None = None,
) -> Any:
    return _apply((operation, [each.resolve().kept() for each in patterns], options, out), *operands)


class _Differentiated(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Sequence[AnyPattern], Sequence[Any], Any], *operands: Any) -> Any:
        operation, ctx.patterns, options, out = call
        results = run_on_tensors(operation, ctx.patterns, operands, options, out)
        ctx.save_for_backward(*to_save(ctx, operation, operands, options, results, ctx.needs_input_grad[1:]))
        if operation.results == 2 and results[1].dtype in (torch.int32, torch.int64):
            ctx.set_materialize_grads(False)  # Or autograd would fill an array with zeros for the argmax.
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return (None,) * len(ctx.needs_input_grad)
        given = [each for each in grads if each is not None]
        is_followed = torch.is_grad_enabled() or _dispatch_mode(given) is not run_on_tensors
        return None, *gradients(ctx, run if is_followed else _run_untracked, ctx.patterns, ctx.saved_tensors, grads)


def _run_untracked(
    name: str, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any] = ()
) -> Any:
    return run_on_tensors(OPERATIONS[name], patterns, operands, options)


# Without the Python layer of `Function.apply`, which only serves `torch.func`.
_apply = super(torch.autograd.Function, _Differentiated).apply


def _as_operand(operation: Operation, operand: Any, name: str, like: Tensor) -> Any:
    """A non-tensor operand as a route takes it. An array is copied, as autograd could not tell if it changed later."""
    if isinstance(operand, Owned) or (operation.takes_scalars and type(operand) in PYTHON_SCALARS):
        return operand
    operand = array_of(operand)
    if torch.compiler.is_dynamo_compiling():
        tensor = torch.from_numpy(np.asarray(operand)).clone()
    else:
        dense = as_dense(operand, name)
        tensor = TORCH.wrap(copy_of(dense, native(dense.dtype)))
    return tensor.to(like.device) if isinstance(operand, np.generic) else tensor


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The dtype of autocast on the tensor's device, if it is on. `register_autocast` would allow only one."""
    kind = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _narrowed(operand: Any, dtype: torch.dtype, is_traced: bool) -> Any:
    if isinstance(operand, Owned) and getattr(torch, operand.dtype_name) in _NARROWED_BY_AUTOCAST:
        return operand.mirror.to(dtype) if is_traced else operand.cast(numpy_dtype(dtype, "autocast"))
    return operand.to(dtype) if isinstance(operand, Tensor) and operand.dtype in _NARROWED_BY_AUTOCAST else operand


def _copy_into_out(result: Tensor, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor while PyTorch traces the call, but it is a {type(out).__name__}")
    if out.device != result.device:
        raise ValueError(f"out is on {out.device}, but the result is on {result.device}")
    if out.shape != result.shape or out.dtype != result.dtype:
        require_room(describe(out, "out"), Result(*describe(result, "the result")))
    return out.copy_(result)


register(run)
