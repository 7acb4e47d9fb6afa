"""The form of a gradient rule. A rule is made of other operations, so it can be compiled, and differentiated again."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, Protocol, TypeAlias

from sparseops._core.broadcast import Shape
from sparseops._sparse.pattern import AnyPattern

# A differentiable array of the library that runs a rule. Rules use its methods and operators, and name no library.
# The rules of the products keep to what both PyTorch and Paddle have.
Tensor: TypeAlias = Any
Gradients: TypeAlias = Sequence[Tensor | None]


class Run(Protocol):
    def __call__(
        self, name: str, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any] = (), /
    ) -> Any:
        """Call the operation of that name."""


class Backward(NamedTuple):
    """A call, as its backward pass remembers it. Sequences run over the operands, a matrix's values included."""

    run: Run
    patterns: Sequence[AnyPattern]
    operands: Sequence[Any]  # A tensor that was not saved is None. Scalars and a matrix's own values are always here.
    options: Sequence[Any]
    shapes: Sequence[Shape]  # Of the operands that are tensors.
    needed: Sequence[bool]
    results: Sequence[Tensor]  # Integers, such as an argmax, are always saved. The others are None unless asked for.


def _all_operands(needed: Sequence[bool], *options: Any) -> Sequence[bool]:
    return [True] * len(needed)


class Gradient(NamedTuple):
    """How an operation is differentiated."""

    # Takes a `Backward` and the results' gradients, in which it must be linear, and gives the operands' gradients
    # where they are needed. A gradient may have any dtype: a real operand takes its real part.
    rule: Callable[..., Gradients]
    # Takes `Backward.needed` and the options, and says which operands the rule will read.
    saves: Callable[..., Sequence[bool]] = _all_operands
    saves_results: bool = False
    is_real_only: bool = False


def saves_other_factor(needed: Sequence[bool], *options: Any) -> Sequence[bool]:
    """Which operands a product of two saves: each one, if the other needs a gradient."""
    return needed[1], needed[0]


def widened(tensor: Tensor) -> Tensor:
    """The tensor in float32 if it has half precision, for a gradient that takes several steps."""
    return tensor.float() if tensor.element_size() == 2 else tensor


def conjugate(tensor: Tensor) -> Tensor:
    """The complex conjugate.

    Only a complex tensor is copied, since a compiler cannot return PyTorch's lazy conjugate.
    """
    return tensor.conj().clone() if tensor.is_complex() else tensor


def summed_to(grad: Tensor, shape: Shape) -> Tensor:
    """The gradient of an operand of that shape, from that of what it was broadcast to."""
    extra = grad.ndim - len(shape)
    axes = [axis for axis in range(grad.ndim) if axis < extra or grad.shape[axis] != shape[axis - extra]]
    return grad.sum(axes).reshape(shape) if axes else grad


def merged(tensor: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
    """The tensor with the axes from `start` up to `stop` as one, which has length 1 if there are none.

    Rules use this in place of `flatten`, which batched gradients, as in ``jacobian(vectorize=True)``, do not have.
    """
    shape = tuple(tensor.shape)
    after = () if stop is None else shape[stop:]
    return tensor.reshape((*shape[:start], prod(shape[start:stop]), *after))


def with_last_axes(tensor: Tensor, rank: int) -> Tensor:
    """The tensor with axes of length 1 appended, up to `rank`."""
    return tensor if tensor.ndim == rank else tensor.reshape(*tensor.shape, *(1,) * (rank - tensor.ndim))


def through_mean(grad: Tensor, counts: Tensor) -> Tensor:
    """The gradient of each row's sum, from that of its mean over `counts` terms."""
    wide = widened(grad)
    return (wide / with_last_axes(counts.clamp(min=1), grad.ndim).to(wide.dtype)).to(grad.dtype)
