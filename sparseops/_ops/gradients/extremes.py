"""The gradient of `gspmm` with max or min. Each element of the result passes its own to the edge that it came from."""

from collections.abc import Sequence
from math import prod

from sparseops._core.broadcast import Shape
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor


def extreme_gradients(back: Backward, grad: Tensor) -> Gradients:
    (graph,), operands, op = back.patterns, back.operands, back.options[0]
    if graph.nnz == 0:
        return [
            grad.new_zeros(shape) if wanted else None for shape, wanted in zip(back.shapes, back.needed, strict=True)
        ]
    detached = [None if each is None else each.detach() for each in operands]
    edges = back.run("gspmm_argmax", (graph,), detached, back.options)[1]
    no_edge, edges = edges < 0, edges.clamp(min=0)
    places: list[Tensor] = [
        None if op == "copy_rhs" else _places(back.shapes[0], back.run("row_ids", (graph,), ())[edges]),
        None if op == "copy_lhs" else _places(back.shapes[1], edges),
    ]
    grad = grad.masked_fill(no_edge, 0)
    terms = [grad, -grad if op == "sub" else grad]
    if op in ("mul", "div"):
        lhs, rhs = (each.flatten()[at].masked_fill(no_edge, 1) for each, at in zip(operands, places, strict=True))
        terms = [grad * rhs, grad * lhs] if op == "mul" else [grad / rhs, -grad * (lhs / rhs / rhs)]
    return [
        back.run("sum_at", (), (term.flatten(), at.flatten()), (prod(shape),)).reshape(shape) if wanted else None
        for shape, term, at, wanted in zip(back.shapes, terms, places, back.needed, strict=True)
    ]


def _places(shape: Shape, rows: Tensor) -> Tensor:
    """Where in a flattened operand of that shape each element of the result was read."""
    width = prod(shape[1:])
    return rows.new_ones(width).cumsum(0).sub(1).reshape(shape[1:]).add(rows, alpha=width)


def _sum_at(back: Backward, grad: Tensor) -> Gradients:
    return grad[back.operands[1]], None


def _saves_places(needed: Sequence[bool], size: int) -> Sequence[bool]:
    return False, True


SUM_AT = Gradient(_sum_at, _saves_places)
