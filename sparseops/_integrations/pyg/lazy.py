"""A tensor whose contents are computed only if something reads them, and which then becomes an ordinary tensor.

- A function that has a rule in `RULES` may work from the tensor's description, and never read it.
- Any other function that `__torch_function__` shows first turns the object into the real tensor, history and all.
- `autograd.Function`, TorchScript and `torch.func` hand on the tensor without showing it. For them it has a gradient
  function of its own, and `__torch_dispatch__` supplies its contents.

Operands are private copies, so the contents are the same whenever they are computed.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparseops._adapters.torch_private import (
    exchange_tensors,
    has_dispatch_mode,
    ignoring_subclasses,
    is_in_forward_mode,
    is_transforming,
    outside_tracers,
    saved_tensor_hooks,
    storageless_tensor,
)
from sparseops._adapters.torch_tracing import is_recording
from sparseops._integrations.pyg import scope

# For a function of PyTorch's, one that takes its arguments, and gives its result or else None.
RULES: dict[Any, Callable[..., Any]] = {}

_ATTRIBUTES = ("shape", "ndim", "dtype", "device", "layout", "requires_grad", "is_cpu", "is_cuda", "is_sparse")
_QUERIES = {
    *(getattr(Tensor, name).__get__ for name in (*_ATTRIBUTES, "is_nested", "is_meta")),
    *(getattr(Tensor, name) for name in ("size", "dim", "numel", "element_size", "is_floating_point", "__len__")),
    torch.is_floating_point,
    Tensor._backward_hooks.__set__,  # Autograd resets them in the middle of an in-place operator.
}
_GRADIENT_WATCHERS = (Tensor.retain_grad, Tensor.register_hook, torch.autograd.grad)


def is_followed() -> bool:
    """Whether a tracer, a transform or a mode follows each operator, and so must see each one when it is called."""
    return is_recording() or has_dispatch_mode() or is_transforming() or is_in_forward_mode()


def bare_apply(function: Any) -> Callable[..., Any]:
    """An `autograd.Function`'s `apply` without its layer of Python, which only serves `torch.func`."""
    return super(torch.autograd.Function, function).apply


class Formula(NamedTuple):
    """How to compute a lazy tensor: a function, and operands that are formulas or tensors which nobody else holds."""

    function: Callable[..., Tensor]
    operands: Sequence["Formula | Tensor"]

    def leaves(self) -> Iterator[Tensor]:
        for each in self.operands:
            yield from each.leaves() if isinstance(each, Formula) else (each,)

    def evaluate(self, leaves: Iterator[Tensor]) -> Tensor:
        """Compute the formula with `leaves` in place of its own tensors, in the order of `Formula.leaves`."""
        return self.function(
            *[each.evaluate(leaves) if isinstance(each, Formula) else next(leaves) for each in self.operands]
        )


class Deferred:
    """The state of a lazy tensor. `description` is for the rules, and is None once the contents exist."""

    def __init__(
        self, layer: Any, description: Any, function: Callable[..., Tensor], operands: Sequence["Deferred | Tensor"]
    ) -> None:
        self.layer, self.description, self.operands = layer, description, operands
        formulas = [each.formula if isinstance(each, Deferred) else each for each in operands]
        self.formula: Formula = Formula(function, formulas)
        self.autograd_state = _autograd_state()
        self.is_bypassed = False  # Whether a rule has made a result whose gradient does not pass through the tensor.
        self._children: list[weakref.ref[Deferred]] = []
        self._tensor: Callable[[], Any] = type(None)
        self._value: Tensor | None = None
        self._contents: Tensor | None = None
        # If the lazy tensor could not turn into the real one, the version of that. A write would part their histories.
        self._version_apart: int | None = None
        for parent in self._parents():
            parent._children.append(weakref.ref(self))

    def as_tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Make the lazy tensor that has this state. Call it only once."""
        leaves = list(self.formula.leaves())
        if self.autograd_state[0] and any(each.requires_grad for each in leaves):
            tensor = _with_gradient((self.formula, shape, dtype), *leaves)
        else:
            tensor = storageless_tensor(LazyTensor, shape, dtype)
        tensor.deferred, self._tensor = self, weakref.ref(tensor)
        return tensor

    def bypass(self) -> None:
        """Note that a rule has made a result from the description, so that its gradient will miss the lazy tensor."""
        self.is_bypassed = True
        for parent in self._parents():
            parent.bypass()

    def depends_on(self, other: "Deferred") -> bool:
        """Whether the lazy tensor is that of `other`, or was made from that of `other`."""
        return self is other or any(parent.depends_on(other) for parent in self._parents())

    def value(self) -> Tensor:
        """Compute the real tensor, with its history, and turn the lazy one into it.

        Lazy tensors that were made from it are computed too, before anything can write to it.
        """
        if self._value is None and self._contents is None:
            operands = [each.value() if isinstance(each, Deferred) else each for each in self.operands]
        if self._value is None:
            tensor = self._tensor()
            with self._as_when_made():
                if self._contents is None:
                    value = self.formula.function(*operands)
                else:
                    value = _Attached.apply(tensor, [self._contents])
                if tensor is not None:
                    if exchange_tensors(tensor, value) or exchange_tensors(tensor, value.view(value.shape)):
                        value = tensor
                    elif value.requires_grad:
                        self._version_apart = value._version
            self._value, self.description = value, None
            for child in self._live_children():
                if child._contents is None:
                    child.value()
        self._require_one_history()
        return self._value

    def contents(self) -> Tensor:
        """The tensor's numbers with no history, for an operator that autograd has recorded on the lazy tensor."""
        if self._value is None and self._contents is None:
            operands = [each.contents() if isinstance(each, Deferred) else each for each in self.operands]
        if self._value is None and self._contents is None:
            with torch.no_grad(), outside_tracers():
                self._contents, self.description = self.formula.function(*operands).contiguous(), None
            for child in self._live_children():
                child.contents()
        self._require_one_history()
        return self._value if self._contents is None else self._contents

    def _require_one_history(self) -> None:
        if self._version_apart is not None and self._value is not None and self._value._version != self._version_apart:
            raise RuntimeError(
                f"{type(self.layer).__name__} writes to gathered features that it has passed to an autograd.Function "
                "or to TorchScript, which cannot be followed while a profiler records shapes. Clone them first."
            )

    def _parents(self) -> list["Deferred"]:
        return [each for each in self.operands if isinstance(each, Deferred)]

    def _live_children(self) -> list["Deferred"]:
        return [child for each in self._children if (child := each()) is not None]

    def _as_when_made(self) -> ExitStack:
        """A context with autograd's state of when the lazy tensor was made.

        A checkpoint must not count the tensors that are saved within it, as its second run would not.
        """
        stack, (is_grad_enabled, is_inference, _) = ExitStack(), self.autograd_state
        if is_followed():
            stack.enter_context(outside_tracers())
        if is_inference != torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(is_inference))
        if is_grad_enabled != torch.is_grad_enabled():
            stack.enter_context(torch.set_grad_enabled(is_grad_enabled))
        if saved_tensor_hooks():
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_pack, _unpack))
        return stack


class LazyTensor(Tensor):  # type: ignore[misc]
    """A CPU tensor with no memory, whose `deferred` computes its contents when something first reads them."""

    deferred: Deferred

    @classmethod
    @torch.compiler.disable
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _QUERIES:
            with ignoring_subclasses():
                return function(*args, **kwargs)
        if (rule := RULES.get(function)) and len(types) == 1 and (result := rule(*args, **kwargs)) is not None:
            return result

        def real(deferred: Deferred) -> Tensor:
            if deferred.is_bypassed and function in _GRADIENT_WATCHERS:
                raise RuntimeError(
                    f"{type(deferred.layer).__name__}'s messages were never formed, so they have no gradient. To keep "
                    "them, register a hook on the layer with register_message_forward_hook."
                )
            if deferred.description is not None:
                name = getattr(function, "__name__", "a function")
                reason = f"formed for each edge, since `{name}` is applied to gathered features"
                scope.count(f"{type(deferred.layer).__name__} message", reason)
            return deferred.value()

        return function(*_replaced(args, real), **{key: _replaced(each, real) for key, each in kwargs.items()})

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        keywords = {key: _replaced(each, Deferred.contents) for key, each in (kwargs or {}).items()}
        return operator(*_replaced(args, Deferred.contents), **keywords)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.deferred.value().__reduce_ex__(protocol)


def pending(value: Any) -> Deferred | None:
    """The state of a lazy tensor that a rule may work from: it has no contents, and autograd is as when it was made."""
    if type(value) is not LazyTensor or (deferred := value.deferred).description is None:
        return None
    return deferred if deferred.autograd_state == _autograd_state() and not is_followed() else None


def is_held_by(layer: Any, deferred: Deferred) -> bool:
    """Whether `layer` keeps the lazy tensor of `deferred`, or one it was made from, and so may want its gradient."""
    kept: list[Any] = []
    for value in vars(layer).values():
        kept += value[-8:] if type(value) in (list, tuple) else value.values() if type(value) is dict else (value,)
    return any(type(each) is LazyTensor and deferred.depends_on(each.deferred) for each in kept)


def _autograd_state() -> tuple[bool, bool, Any]:
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), saved_tensor_hooks()


def _replaced(value: Any, replacement: Callable[[Deferred], Tensor]) -> Any:
    """An argument, or a nested list or tuple of them, with each lazy tensor replaced by `replacement(its state)`."""
    if type(value) is LazyTensor:
        return replacement(value.deferred)
    if not isinstance(value, (tuple, list)):
        return value
    items = [_replaced(each, replacement) for each in value]
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return items if isinstance(value, list) else tuple(items)


def _pack(tensor: Tensor) -> tuple[Tensor, int]:
    return tensor.detach(), tensor._version


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    if packed[0]._version != packed[1]:  # Autograd leaves this check to the hooks.
        raise RuntimeError("a tensor that is needed for gradient computation has been modified by an inplace operation")
    return packed[0]


class _WithGradient(torch.autograd.Function):  # type: ignore[misc]
    """Makes a lazy tensor that has a gradient function, for its uses that `__torch_function__` does not show."""

    @staticmethod
    def forward(ctx: Any, described: tuple[Formula, Sequence[int], torch.dtype], *leaves: Tensor) -> Tensor:
        ctx.formula, shape, dtype = described
        return storageless_tensor(LazyTensor, shape, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        is_recorded, needed = torch.is_grad_enabled(), ctx.needs_input_grad[1:]
        with torch.enable_grad():
            # One leaf may have been computed from another. The gradient of an alias leaves that path out.
            aliases = [each.view_as(each) for each in ctx.formula.leaves()]
            out = ctx.formula.evaluate(iter(aliases))
        wanted = [each for each, is_needed in zip(aliases, needed, strict=True) if is_needed]
        found = iter(torch.autograd.grad(out, wanted, grad, create_graph=is_recorded))
        return None, *[next(found) if is_needed else None for is_needed in needed]


class _Attached(torch.autograd.Function):  # type: ignore[misc]
    """Joins a lazy tensor's contents, which an operator may have written, to the history recorded on that tensor."""

    @staticmethod
    def forward(ctx: Any, lazy: Tensor, contents: list[Tensor]) -> Tensor:
        return contents[0].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


_with_gradient = bare_apply(_WithGradient)
