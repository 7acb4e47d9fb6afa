"""Whether PyTorch follows a call: to differentiate it, trace it or cast its operands.

Nothing here imports PyTorch, and `torch.compile` can trace all of it.
"""

import operator
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from sparseops._libraries import Array, is_tensor

# Public functions test for these first, so that a call with no tensor in it does not get as far as this module.
PLAIN = frozenset((np.ndarray, type(None), bool, int, float, complex))

_P = ParamSpec("_P")
_R = TypeVar("_R")


def operators() -> Any:
    """The PyTorch layer, which registers its operators when it is first needed."""
    import sparseops._torch as layer

    return layer


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`torch.compiler.disable`, once the compiler is loaded. It would trace NumPy code too, and move its arrays."""
    disabled: list[Callable[_P, _R]] = []

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if "torch._dynamo.eval_frame" not in sys.modules:
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call


def compiler_can_reach_matmul() -> bool:
    """Whether `torch.compile` is at work, and can tell ``matrix @ tensor`` from ``tensor @ matrix``.

    It reaches an object beside a tensor only through `__torch_function__`. It moves the tensor to the left, and
    reflects the operator by a table from which ``@`` is missing, so that is added. With no such table, it cannot.
    """
    if is_compiling():  # This is being traced, having just run for real.
        return True
    reflected = getattr(sys.modules.get("torch._dynamo.variables.builtin"), "BUILTIN_TO_TENSOR_RFN_MAP", None)
    if reflected is None or not sys.modules["torch"].compiler.is_compiling():
        return False
    for operation in (operator.matmul, operator.imatmul):
        reflected.setdefault(operation, sys.modules["torch"].Tensor.__rmatmul__)
    return True


def is_symbolic(array: Array) -> bool:
    """Whether it is a tensor that only operators can read: one that is being traced, or mapped by `torch.vmap`."""
    if not is_tensor(array):
        return False
    torch = sys.modules["torch"]
    if is_compiling() or type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return True
    try:
        return array.layout == torch.strided and array.data_ptr() is None
    except RuntimeError:
        return True


def has_tangent(tensor: Array) -> bool:
    """Whether forward-mode differentiation follows a tensor."""
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def is_trainable(array: Array) -> bool:
    """Whether it is a tensor whose derivative a copy of its memory would lose."""
    return is_tensor(array) and (array.requires_grad or has_tangent(array))


def needs_gradient(array: Array) -> bool:
    """Whether what is computed from it now must be differentiable."""
    return is_tensor(array) and ((array.requires_grad and sys.modules["torch"].is_grad_enabled()) or has_tangent(array))


def is_tracked(*operands: Array, values: Array | None = None, out: Array | None = None) -> bool:
    """Whether a call with those dense operands and sparse values must go through the operators of `_torch`.

    If not, the caller goes on to write `out` unseen by PyTorch, which is told here that it changes.
    """
    if "torch" not in sys.modules:
        return False
    tensors = [each for each in (*operands, values, out) if type(each) not in PLAIN and is_tensor(each)]
    if not tensors:
        return False
    if any(needs_gradient(each) for each in tensors):
        if out is not None:
            raise ValueError(
                "out= cannot be differentiated, but an argument requires a gradient. "
                "Leave out= away, or call this under torch.no_grad()."
            )
        return True
    if any(is_symbolic(each) for each in tensors):
        return True
    torch = sys.modules["torch"]
    if is_tensor(out):
        torch.autograd.graph.increment_version(out)
    return out is None and any(each is not values and _is_intercepted(torch, each) for each in tensors)


def _is_intercepted(torch: Any, tensor: Array) -> bool:
    """Whether autocast is on, or a tracer that works on real tensors."""
    return (
        torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")
        or torch.jit.is_tracing()
        or (type(tensor) is torch.Tensor and torch.overrides.has_torch_function((tensor,)))
    )
