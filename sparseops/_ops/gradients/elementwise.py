"""The gradients of the elementwise functions of real floats."""

from collections.abc import Callable
from functools import partial

from sparseops._core.broadcast import align
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Run, Tensor, widened

# From the gradient of the result, x and y to that of an operand, before it is summed over broadcast axes.
_Part = Callable[[Run, Tensor, Tensor, Tensor], Tensor]


def _winner_share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    """One operand's share of the gradient of an extreme: none where it loses, half on a tie, and otherwise all."""
    return (grad / 2).where(ties, grad).masked_fill(loses, 0)


def _apply(run: Run, name: str, x: Tensor, y: Tensor) -> Tensor:
    return run(name, (), (x, y), (-1,))


def _to_base(run: Run, grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # x ** 0 is constant, also at 0, where x ** -1 is infinite.
    return grad * (y * _apply(run, "pow", x, (y - 1).where((y != 0) | x.reciprocal().isfinite(), 0)))


def _to_exponent(run: Run, grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    # 0 ** y is constant for a positive y, where log(0) is infinite.
    return grad * (_apply(run, "pow", x, y) * x.where((x != 0) | (y < 0), 1).log())


def _zero(run: Run, grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


_PARTS: dict[str, tuple[_Part, _Part]] = {
    "maximum": (
        lambda _, grad, x, y: _winner_share(grad, x < y, x == y),
        lambda _, grad, x, y: _winner_share(grad, y < x, x == y),
    ),
    "minimum": (
        lambda _, grad, x, y: _winner_share(grad, x > y, x == y),
        lambda _, grad, x, y: _winner_share(grad, y > x, x == y),
    ),
    "remainder": (lambda _, grad, x, y: grad, lambda run, grad, x, y: -grad * _apply(run, "floor_divide", x, y)),
    "floor_divide": (_zero, _zero),
    "pow": (_to_base, _to_exponent),
}


def _rule(name: str, back: Backward, grad: Tensor) -> Gradients:
    given = [each if hasattr(each, "shape") else grad.new_full((), each) for each in back.operands]
    grad = grad if name in ("maximum", "minimum") else widened(grad)
    operands = [each.reshape(align(tuple(each.shape), grad.ndim, back.options[0], 1)).to(grad.dtype) for each in given]
    return [
        part(back.run, grad, *operands).sum_to_size(operand.shape).reshape(own.shape) if needed else None
        for part, operand, own, needed in zip(_PARTS[name], operands, given, back.needed, strict=True)
    ]


GRADIENTS = {name: Gradient(partial(_rule, name), is_real_only=True) for name in _PARTS}
