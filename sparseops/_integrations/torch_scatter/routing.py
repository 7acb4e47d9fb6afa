"""Whether a call on these tensors may run on our kernels now, and its row in the switch's report."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.tensor_memory import view_tensor
from sparseops._adapters.torch import TORCH
from sparseops._adapters.torch_private import are_unwatched, is_in_forward_mode, is_transforming
from sparseops._adapters.torch_tracing import exposes_constants, has_no_memory, is_recording
from sparseops._core.dtypes import has_bfloat16
from sparseops._core.tracking import opaque
from sparseops._integrations import decision
from sparseops._integrations.reasons import NEEDS_ML_DTYPES
from sparseops._ops.call import call, execute
from sparseops._ops.operation import Operation

LIBRARY = "torch_scatter"
# The dtypes that we take, with their lowest and highest finite numbers.
BOUNDS = {
    dtype: (info(dtype).min, info(dtype).max)
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64)
    for info in [torch.finfo if dtype.is_floating_point else torch.iinfo]
}
_HAS_BFLOAT16 = has_bfloat16()


def routed(
    operation: str,
    test: Callable[..., str | None],
    run: Callable[..., Any],
    compiles: Callable[..., bool] | None = None,
) -> Callable[..., Any]:
    """A function that gives `run`'s result, or None if the tensors or `test` give a reason to leave the call.

    Under `torch.compile` values are unknown and sizes may be, so `compiles` says which calls become our operators.
    """

    @opaque
    def eager(src: Tensor, index: Tensor, *options: Any) -> Any:
        reason = None
        if type(src) is not Tensor or type(index) is not Tensor:
            # The view of a parameter, or of a wrapper such as PyG's `Index`, is plain. Other subclasses are left.
            src, index = src.view_as(src), index.view_as(index)
            reason = None if type(src) is Tensor and type(index) is Tensor else "an operand is of a subclass of Tensor"
        reason = reason or _check_tensors(src, index) or check_mode(src, index) or test(src, index, *options)
        if not decision.settings.is_on or reason is decision.UNLISTED:
            return None if reason else run(src, index, *options)
        if reason is None:
            return decision.run(LIBRARY, operation, None, run, src, index, *options)
        decision.count(LIBRARY, operation, reason)
        return None

    def route(src: Tensor, index: Tensor, *options: Any) -> Any:
        if not is_dynamo_compiling():
            return eager(src, index, *options)
        if compiles is None or exposes_constants() or _check_tensors(src, index):
            return None
        return run(src, index, *options) if compiles(src, index, *options) else None

    return route


def _check_tensors(src: Tensor, index: Tensor) -> str | None:
    if not (src.is_cpu and index.is_cpu):
        return "a tensor is not on the CPU"
    if (dtype := src.dtype) not in BOUNDS:
        return f"the dtype is {dtype}; we take floats and int64"
    if index.dtype is not torch.int64 and index.dtype is not torch.int32:
        return f"the index has dtype {index.dtype}"
    return NEEDS_ML_DTYPES if dtype is torch.bfloat16 and not _HAS_BFLOAT16 else None


def check_mode(*tensors: Tensor) -> str | None:
    """A reason not to read these tensors' memory now, or None. Plain autograd is no such reason."""
    if are_unwatched(tensors, False):
        return None
    if is_transforming() or is_in_forward_mode() or is_recording() or any(map(has_no_memory, tensors)):
        return "it is under a tracer, torch.func or forward mode"
    return None


def expects_backward(src: Tensor) -> bool:
    return src.requires_grad and torch.is_grad_enabled()


def run_operation(operation: Operation, src: Tensor, index: Tensor, *options: Any) -> Any:
    """An operation's results, which are still NumPy's arrays unless PyTorch follows the call.

    A bad index is a RuntimeError, as it is from PyTorch's operations.
    """
    try:
        if is_dynamo_compiling() or expects_backward(src):
            return call(operation, (), (src, index), options)
        return _run_on_views(operation, src, index, options)
    except ValueError as error:
        raise RuntimeError(str(error).replace(" size,", " dim_size,")) from None


@opaque
def _run_on_views(operation: Operation, src: Tensor, index: Tensor, options: Any) -> Any:
    return execute(operation, (), (view_tensor(src, "src"), view_tensor(index, "index")), options, None, NUMPY)


def as_tensor(result: Any) -> Tensor:
    return result if isinstance(result, Tensor) else TORCH.wrap(result)
