"""The gradients of max and min. Each element of the result passes its own to the edge or row that it came from."""

from collections.abc import Sequence
from math import prod

from sparseops._core.broadcast import Shape
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Run, Tensor

EXTREMES = ("max", "min")


def _places(shape: Shape, rows: Tensor) -> Tensor:
    """Where in a flattened operand of that shape each element of the result was read. Row -1 stands for row 0."""
    width, rows = prod(shape[1:]), rows.clamp(min=0).long()
    return rows.new_ones(width).cumsum(0).sub(1).reshape(shape[1:]).add(rows, alpha=width)


def _taken(operand: Tensor, rows: Tensor, otherwise: int) -> Tensor:
    """What each element of the result read of the operand."""
    if operand.shape[0] == 0:
        return operand.new_full(rows.shape, otherwise)
    return operand.flatten()[_places(operand.shape, rows)].masked_fill(rows < 0, otherwise)


def _summed_at(run: Run, terms: Tensor, rows: Tensor, shape: Shape) -> Tensor:
    """The transpose of `_taken`, for any broadcast."""
    if shape[0] == 0:
        return terms.new_zeros(shape)
    operands = terms.masked_fill(rows < 0, 0).flatten(), _places(shape, rows).flatten()
    return run("collect", (), operands, (prod(shape),)).reshape(shape)


def _sources(back: Backward, edges: Tensor) -> Tensor:
    """The source of each edge, or -1 for none."""
    return _taken(back.run("row_ids", back.patterns, ()), edges, -1)


def extreme_gradients(back: Backward, grad: Tensor, edges: Tensor) -> Gradients:
    """Those of `gspmm`, given its argmax."""
    (graph,), op, terms = back.patterns, back.options[0], [grad, grad]
    wants_lhs, wants_rhs = back.needed
    if op in ("mul", "div"):
        rhs = _taken(back.operands[1], edges, 1) if wants_lhs or op == "div" else None
        if wants_lhs:
            terms[0] = grad * rhs if op == "mul" else grad / rhs
        if wants_rhs:
            lhs = _taken(back.operands[0], _sources(back, edges), 1)
            terms[1] = grad * lhs if op == "mul" else -grad * (lhs / rhs / rhs)
    elif op == "sub" and wants_rhs:
        terms[1] = -grad

    def gradient(which: int) -> Tensor:
        shape, term = back.shapes[which], terms[which]
        if prod(shape[1:]) != prod(grad.shape[1:]):
            return _summed_at(back.run, term, edges if which else _sources(back, edges), shape)
        if which == 0:
            return back.run("sum_from_argmax", (graph,), (term, edges)).reshape(shape)
        return back.run("spread_to_argmax", (), (term, back.run("row_ids", (graph.T,), ()), edges)).reshape(shape)

    return gradient(0) if wants_lhs else None, gradient(1) if wants_rhs else None


def _spread_to_argmax(back: Backward, grad: Tensor) -> Gradients:
    return _taken(grad, back.operands[2], 0), None, None


def _sum_from_argmax(back: Backward, grad: Tensor) -> Gradients:
    return _taken(grad, _sources(back, back.operands[1]), 0), None


def _saves_argmax(needed: Sequence[bool]) -> Sequence[bool]:
    return [*(False for _ in needed[1:]), True]


SPREAD_TO_ARGMAX = Gradient(_spread_to_argmax, _saves_argmax)
SUM_FROM_ARGMAX = Gradient(_sum_from_argmax, _saves_argmax)
