"""The operator of all elementwise functions, and the gradients of the real floating ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparseops import _binary
from sparseops._broadcast import align
from sparseops._torch.arguments import numpy_dtype, torch_dtype, widened


@torch.library.custom_op(
    "sparseops::elementwise",
    mutates_args=(),
    schema="(str operation, Tensor? x, Tensor? y, Scalar? scalar, int axis) -> Tensor",
)
def elementwise(operation: str, x: Tensor | None, y: Tensor | None, scalar: complex | None, axis: int) -> Tensor:
    """A Python scalar stands in for the operand that is None."""
    return _binary.apply(operation, scalar if x is None else x, scalar if y is None else y, axis, None).contiguous()


@elementwise.register_fake
def _(operation: str, x: Tensor | None, y: Tensor | None, scalar: complex | None, axis: int) -> Tensor:
    kind = {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}.get(type(scalar), type(scalar))
    dtype = _binary._result_dtype(operation, *(kind if each is None else numpy_dtype(each.dtype) for each in (x, y)))
    tensors = [each for each in (x, y) if each is not None]
    rank = max(each.ndim for each in tensors)
    shape = torch.broadcast_shapes(*(align(tuple(each.shape), rank, axis, 1) for each in tensors))
    return tensors[0].new_empty(shape, dtype=torch_dtype(dtype))


def _apply(operation: str, x: Tensor, y: Tensor) -> Tensor:
    return elementwise(operation, x, y, None, -1)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    """As in PyTorch, a tie is split evenly."""
    return torch.where(ties, grad / 2, grad).masked_fill(loses, 0)


def _to_base(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # x ** 0 is constant, also at 0, where x ** -1 is infinite.
    return grad * (y * _apply("pow", x, torch.where((y == 0) & ~x.reciprocal().isfinite(), 0, y - 1)))


def _to_exponent(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # 0 ** y is constant for a positive y, where log(0) is infinite.
    return grad * (_apply("pow", x, y) * x.where((x != 0) | (y < 0), 1).log())


_Rule = Callable[[Tensor, Tensor, Tensor], Tensor]

# From the gradient of the result, x and y: those of x and of y, before they are summed over broadcast axes.
_RULES: dict[str, tuple[_Rule, _Rule]] = {
    "maximum": (lambda grad, x, y: _share(grad, x < y, x == y), lambda grad, x, y: _share(grad, y < x, x == y)),
    "minimum": (lambda grad, x, y: _share(grad, x > y, x == y), lambda grad, x, y: _share(grad, y > x, x == y)),
    "remainder": (lambda grad, x, y: grad, lambda grad, x, y: -grad * _apply("floor_divide", x, y)),
    "floor_divide": (lambda grad, x, y: torch.zeros_like(grad), lambda grad, x, y: torch.zeros_like(grad)),
    "pow": (_to_base, _to_exponent),
}


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.operation, x, y, ctx.scalar, ctx.axis = inputs
    if output.is_complex():
        raise TypeError(
            f"{ctx.operation} has a gradient for real numbers only, but x and y give {output.dtype}. "
            "Detach them, or call it under torch.no_grad()."
        )
    ctx.save_for_backward(x, y)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dtype = grad.dtype if ctx.operation in ("maximum", "minimum") else widened(grad.dtype)
    given = [grad.new_full((), ctx.scalar) if each is None else each for each in ctx.saved_tensors]
    operands = [each.reshape(align(tuple(each.shape), grad.ndim, ctx.axis, 1)).to(dtype) for each in given]
    gradients = [
        rule(grad.to(dtype), *operands).sum_to_size(operand.shape).reshape(own.shape) if needed else None
        for rule, operand, own, needed in zip(
            _RULES[ctx.operation], operands, given, ctx.needs_input_grad[1:3], strict=True
        )
    ]
    return None, *gradients, None, None


elementwise.register_autograd(_backward, setup_context=_save)
