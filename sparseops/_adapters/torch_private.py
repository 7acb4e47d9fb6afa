"""Every use of PyTorch's private API, for what has no public one."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import CodeType
from typing import Any

# Releases differ in which of these holds the table of reflected operators.
_TABLE_HOLDERS = ("torch._dynamo.variables.builtin", "torch._dynamo.variables.torch_function")


def is_transforming() -> bool:
    """Whether a transform of `torch.func` is at work.

    It wraps even the tensors that it does not differentiate or map.
    """
    return sys.modules["torch"]._C._are_functorch_transforms_active()


def may_be_recording() -> bool:
    """Whether `torch.jit.trace` or any mode intercepts operators. This is far quicker than the public checks."""
    core = sys.modules["torch"]._C
    return core._is_tracing() or core._len_torch_dispatch_stack() > 0 or core._is_torch_function_mode_enabled()


def is_in_forward_mode() -> bool:
    """Whether tensors may have tangents. A compiler does not show those of its inputs."""
    torch = sys.modules["torch"]
    is_open = torch.autograd.forward_ad._current_level >= 0
    return is_open and (torch.compiler.is_dynamo_compiling() or torch._C._is_fwd_grad_enabled())


def are_unwatched(tensors: Sequence[Any], autocast: bool) -> bool:
    """Whether no compiler, transform, mode, autocast or autograd needs to see a call on `tensors`.

    This is a quick test for the usual case: False means only that the full checks must run.
    """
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


def is_lazily_zero(tensor: Any) -> bool:
    """Whether a tensor stands for zeros and has no memory, as some of autograd's do."""
    return tensor._is_zerotensor()


def is_gradient_requested(node: Any) -> bool:
    """Whether this backward pass wants an input's gradient. `needs_input_grad` ignores `autograd.grad`'s list."""
    try:
        return node is not None and sys.modules["torch"]._C._will_engine_execute_node(node)
    except RuntimeError:  # PyTorch refuses to answer for a leaf that `autograd.grad` has asked for.
        return True


def coo_indices(indptr: Any, indices: Any) -> Any:
    """The int64 rows and columns of a CSR pattern's entries, (2, nnz)."""
    return sys.modules["torch"]._convert_indices_from_csr_to_coo(indptr, indices)


def assert_on_device(condition: Any, message: str) -> None:
    """Have a GPU check a bool scalar. The host does not wait: a later call raises, before any result can be read."""
    sys.modules["torch"]._assert_async(condition, message)


def _is_pruning(hook: object) -> bool:
    return isinstance(hook, getattr(sys.modules.get("torch.nn.utils.prune"), "BasePruningMethod", ()))


def has_own_hooks(module: Any) -> bool:
    """Whether a module has hooks on its calls, other than those with which `torch.nn.utils.prune` masks weights."""
    others = module._forward_hooks or module._backward_hooks or module._backward_pre_hooks
    if others or not module._forward_pre_hooks:
        return bool(others)
    return not all(_is_pruning(hook) for hook in module._forward_pre_hooks.values())


def copy_call_hooks(source: Any, target: Any) -> None:
    """Give a new module the hooks on another's calls, other than those of `torch.nn.utils.prune`."""
    for name, hooks in vars(source).items():
        if name.startswith(("_forward_", "_backward_", "_is_full_backward_hook")):
            setattr(target, name, hooks)
    if any(_is_pruning(hook) for hook in source._forward_pre_hooks.values()):
        target._forward_pre_hooks = hooks = source._forward_pre_hooks.copy()
        for key in [key for key, hook in hooks.items() if _is_pruning(hook)]:
            del hooks[key]


def has_global_hooks() -> bool:
    """Whether any hook is registered on the calls of all modules."""
    hooks = sys.modules["torch"].nn.modules.module
    forward = hooks._global_forward_hooks or hooks._global_forward_pre_hooks
    return bool(forward or hooks._global_backward_hooks or hooks._global_backward_pre_hooks)


def has_dispatch_mode() -> bool:
    """Whether a mode sees each operator, as for selective checkpointing, fake tensors or a count of operations."""
    return sys.modules["torch"]._C._len_torch_dispatch_stack() > 0


def saved_tensor_hooks() -> tuple[Callable[..., Any], Callable[..., Any]] | None:
    """The hooks through which autograd now packs and unpacks what it saves. PyTorch shows them from 2.8."""
    innermost = getattr(sys.modules["torch"]._C._autograd, "_top_saved_tensors_default_hooks", None)
    return innermost and innermost(False)


def checkpoint_phase() -> tuple[bool, Any]:
    """Whether a non-reentrant checkpoint is running its function; and on the first run, the checkpoint's record.

    The record's `recompute_fn` is what the backward pass will call.
    """
    if not hasattr(sys.modules["torch"]._C._autograd, "_top_saved_tensors_default_hooks"):
        return _checkpoint_phase_by_callers()
    hooks = saved_tensor_hooks()
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return False, None
    captured = (cell.cell_contents for cell in hooks[0].__closure__ or ())
    return True, next((each for each in captured if hasattr(each, "recompute_fn")), None)


def _checkpoint_phase_by_callers() -> tuple[bool, Any]:
    """`checkpoint_phase` where PyTorch does not show the hooks."""
    frame: Any = sys._getframe()
    while (frame := frame.f_back) is not None:
        if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
            if frame.f_code.co_name == "recompute_fn":
                return True, None
            if frame.f_code.co_name == "checkpoint" and (steps := frame.f_locals.get("gen")) is not None:
                return True, steps.gi_frame.f_locals.get("new_frame")
    return False, None


def storageless_tensor(kind: type, shape: Sequence[int], dtype: Any) -> Any:
    """A CPU tensor of that subclass with no memory. Native code that asks for its memory gets an exception."""
    torch = sys.modules["torch"]
    tensor = torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device="cpu")
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def exchange_tensors(first: Any, second: Any) -> bool:
    """Make each object the other tensor. `torch.utils.swap_tensors` refuses one that a running call refers to.

    False if PyTorch holds a weak reference to either, as its profiler does to each input whose shape it records.
    """
    try:
        sys.modules["torch"]._C._swap_tensor_impl(first, second)
    except RuntimeError:
        return False
    first.__class__, second.__class__ = type(second), type(first)
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    return True


def ignoring_subclasses() -> AbstractContextManager[None]:
    """Within this, no tensor subclass's `__torch_function__` is called."""
    return sys.modules["torch"]._C.DisableTorchFunctionSubclass()


def assume_size(size: int) -> None:
    """Tell a compiler that a number which it may know only at run time is a valid size. It checks that then."""
    torch = sys.modules["torch"]
    torch._check(size >= 0)
    torch._check(size < 2**62)


def traceable_size_test() -> Callable[[Any], bool]:
    """The function that asks, in compiled code, whether a condition on sizes is known to hold.

    Early compilers cannot trace `statically_known_true`. They get an answer for the sizes at hand, and guard on it.
    """
    from torch._dynamo import trace_rules
    from torch.fx.experimental import symbolic_shapes

    rules, prefix = getattr(trace_rules, "manual_torch_name_rule_map", ()), symbolic_shapes.__name__
    is_early = f"{prefix}.guard_size_oblivious" in rules and f"{prefix}.statically_known_true" not in rules
    return symbolic_shapes.guard_size_oblivious if is_early else symbolic_shapes.statically_known_true


def compile_callers_only(code: CodeType) -> None:
    """Let `torch.compile` trace through this code, but never start a graph in it.

    It keeps only a few graphs for each code object, which a wrapper of many different functions would use up.
    """
    import torch._dynamo.eval_frame

    torch._dynamo.eval_frame.skip_code(code)


def hide_from_compiler(code: CodeType) -> bool:
    """Keep `torch.compile` out of this code and all that it calls, at no cost for each call. False if we cannot."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    try:
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    except (AttributeError, TypeError):
        return False
    return True


def is_compiler_exporting() -> bool:
    """Whether the compiler that traces the caller does so for `torch.export`. PyTorch has a public test from 2.7."""
    return sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx().export


# The mark of `torch.compiler.assume_constant_result`, with which the compiler calls a function and does not trace it.
is_compiler_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_compiled(function: object) -> bool:
    """Whether a function or a module came from `torch.compile`, or is a module whose `compile` has been called."""
    own = getattr(function, "__dict__", {})
    return "_torchdynamo_orig_callable" in own or "dynamo_ctx" in own or own.get("_compiled_call_impl") is not None


def is_compiler_calling() -> bool:
    """Whether `torch.compile` is at work on this thread, in code that it runs for real."""
    context = getattr(sys.modules.get("torch._guards"), "CompileContext", None)
    return context is not None and context.try_get() is not None


def teach_compiler_matmul() -> bool:
    """Whether `torch.compile` is the caller, and can now tell ``matrix @ tensor`` from ``tensor @ matrix``.

    It moves the tensor to the left, and reflects the operator by a table from which ``@`` is missing, so that is
    added. Where the table is not found, ``@`` breaks the graph.
    """
    if not is_compiler_calling():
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


def is_still_loading(tensor: Any) -> bool:
    """Whether a tensor is from `torch.load` of the format before zip files, which fills it only after unpickling."""
    return hasattr(tensor.untyped_storage(), "_torch_load_uninitialized")
