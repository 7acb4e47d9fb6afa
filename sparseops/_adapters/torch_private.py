"""All that is asked of PyTorch's private modules, because it has no public way."""

import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# Releases differ in which of these holds the table of reflected operators.
_TABLE_HOLDERS = ("torch._dynamo.variables.builtin", "torch._dynamo.variables.torch_function")


def is_transforming() -> bool:
    """Whether a transform of `torch.func` is at work. It wraps even the tensors that it does not follow."""
    return sys.modules["torch"]._C._are_functorch_transforms_active()


def may_be_recording() -> bool:
    """Whether `torch.jit.trace` or any mode intercepts operators. It is far quicker than the public checks."""
    core = sys.modules["torch"]._C
    return core._is_tracing() or core._len_torch_dispatch_stack() > 0 or core._is_torch_function_mode_enabled()


def is_in_forward_mode() -> bool:
    """Whether tensors may have tangents. A compiler does not show those of its inputs."""
    torch = sys.modules["torch"]
    is_open = torch.autograd.forward_ad._current_level >= 0
    return is_open and (torch.compiler.is_dynamo_compiling() or torch._C._is_fwd_grad_enabled())


def are_unwatched(tensors: Sequence[Any], autocast: bool) -> bool:
    """Whether PyTorch plainly has no need to see a call on these: the usual case, told in one quick pass."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling() or torch.autograd.forward_ad._current_level >= 0:
        return False
    core = torch._C
    if core._are_functorch_transforms_active() or core._is_tracing() or core._len_torch_dispatch_stack():
        return False
    if core._is_torch_function_mode_enabled() or (autocast and core._is_any_autocast_enabled()):
        return False
    try:
        for tensor in tensors:
            if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                return False
            if tensor.requires_grad and core.is_grad_enabled():
                return False
            tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def current_stream(ordinal: int) -> int:
    """The handle of a CUDA device's current stream. The public way makes a `Stream`, in ten times as long."""
    torch = sys.modules["torch"]
    quick = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return quick(ordinal) if quick else torch.cuda.current_stream(ordinal).cuda_stream


def has_own_hooks(module: Any) -> bool:
    """Whether a module has hooks on its calls, other than those with which `torch.nn.utils.prune` masks weights."""
    pruning = getattr(sys.modules.get("torch.nn.utils.prune"), "BasePruningMethod", ())
    others = module._forward_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(others) or not all(isinstance(hook, pruning) for hook in module._forward_pre_hooks.values())


def teach_compiler_matmul() -> bool:
    """Whether `torch.compile` is the caller, and can now tell ``matrix @ tensor`` from ``tensor @ matrix``.

    It moves the tensor to the left, and reflects the operator by a table from which ``@`` is missing, so that is
    added. Where the table is not found, ``@`` breaks the graph.
    """
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    if context is None or context.try_get() is None:
        return False
    # Releases that have this look for `__torch_function__` on every run, when it is hidden.
    if hasattr(sys.modules.get(_TABLE_HOLDERS[1]), "build_torch_function_fn"):
        return False
    for holder in _TABLE_HOLDERS:
        if (table := getattr(sys.modules.get(holder), "BUILTIN_TO_TENSOR_RFN_MAP", None)) is not None:
            for operation in (operator.matmul, operator.imatmul):
                table.setdefault(operation, sys.modules["torch"].Tensor.__rmatmul__)
            return True
    return False


@contextmanager
def outside_tracers() -> Iterator[None]:
    """Within this, new tensors are plain ones, which no tracer or transform records or wraps."""
    core = sys.modules["torch"]._C
    tracing = core._get_tracing_state()
    with ExitStack() as stack:
        if tracing is not None:
            core._set_tracing_state(None)
            stack.callback(core._set_tracing_state, tracing)
        for guard in (core.DisableTorchFunction, core._DisableTorchDispatch, core._DisableFuncTorch):
            stack.enter_context(guard())
        yield


def following_tangents() -> AbstractContextManager[None]:
    """PyTorch turns forward mode off in a `jvp` rule, so an outer `jvp` would silently get zeros from it."""
    return sys.modules["torch"].autograd.forward_ad._set_fwd_grad_enabled(True)
