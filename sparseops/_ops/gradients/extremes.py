"""The gradients of max and min. Each element of the result passes its gradient to the edge or row that it came from."""

from collections.abc import Sequence
from math import prod

from sparseops._backends.dispatch import backend_of
from sparseops._core.broadcast import Shape
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Run, Tensor, merged, widened


def _places(shape: Shape, rows: Tensor) -> Tensor:
    """Where in a flattened operand of that shape each element of the result was read. Row -1 stands for row 0."""
    width, rows = prod(shape[1:]), rows.clamp(min=0).long()
    return rows.new_ones(width).cumsum(0).sub(1).reshape(shape[1:]).add(rows, alpha=width)


def _taken(operand: Tensor, rows: Tensor, otherwise: int) -> Tensor:
    """The element of `operand` behind each element of the result, or `otherwise` where `rows` is -1."""
    if operand.shape[0] == 0:
        return operand.new_full(rows.shape, otherwise)
    return merged(operand)[_places(operand.shape, rows)].masked_fill(rows < 0, otherwise)


def _summed_at(run: Run, terms: Tensor, rows: Tensor, shape: Shape) -> Tensor:
    """Sum `terms` into an operand of `shape` at `rows`, over broadcast axes too: the transpose of `_taken`."""
    if shape[0] == 0:
        return terms.new_zeros(shape)
    operands = merged(terms.masked_fill(rows < 0, 0)), merged(_places(shape, rows))
    return run("collect", (), operands, (prod(shape),)).reshape(shape)


def _sources(back: Backward, edges: Tensor) -> Tensor:
    """The source of each edge, or -1 for none."""
    return _taken(back.run("row_ids", back.patterns, ()), edges, -1)


def _heads(back: Backward, features: Shape) -> int:
    """The number of heads, if lhs has all the features and rhs varies over only their leading axes. Otherwise 0."""
    lhs, rhs = ((1,) * (len(features) + 1 - len(shape)) + shape[1:] for shape in back.shapes)
    kept = len(rhs)
    while kept and rhs[kept - 1] == 1:
        kept -= 1
    if lhs != features or rhs[:kept] != features[:kept] or 0 in features:
        return 0
    return prod(rhs)


def _fused_gradients(back: Backward, grad: Tensor, edges: Tensor, heads: int) -> Gradients:
    """Both gradients from one kernel. A sum or a difference is taken as a product whose factors are all 1 or -1."""
    (graph,), op, grad = back.patterns, back.options[0], widened(grad)
    features = heads, prod(grad.shape[1:]) // heads
    shapes = (back.shapes[0][0], *features), (back.shapes[1][0], heads)

    def factor(which: int) -> Tensor:
        if op == "mul":
            return back.operands[which].reshape(shapes[which])
        return grad.new_full(shapes[which], -1 if op == "sub" and which == 0 else 1)

    factors = [factor(which) if back.needed[1 - which] else None for which in (0, 1)]
    terms = [each.reshape(grad.shape[0], *features) for each in (grad, edges)]
    found = back.run("argmax_products", (graph,), (*terms, *factors))
    return [found[which].reshape(back.shapes[which]) if back.needed[which] else None for which in (0, 1)]


def extreme_gradients(back: Backward, grad: Tensor, edges: Tensor) -> Gradients:
    """The gradients of both operands of `gspmm`, given its argmax."""
    (graph,), op, terms = back.patterns, back.options[0], [grad, grad]
    wants_lhs, wants_rhs = back.needed
    has_kernel = op in ("mul", "add", "sub") and backend_of(graph.device).fused_argmax is not None
    heads = _heads(back, tuple(grad.shape[1:])) if has_kernel else 0
    if heads and (op == "mul" or (wants_rhs and heads < prod(grad.shape[1:]))):
        return _fused_gradients(back, grad, edges, heads)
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


def _argmax_products(back: Backward, along_lhs: Tensor, along_rhs: Tensor) -> Gradients:
    grad, edges, lhs, rhs = back.operands
    # Each result is linear in `grad` and in the other factor, so its gradient takes the place of its own factor.
    along = None if rhs is None else along_lhs, None if lhs is None else along_rhs
    to_grad, sources = grad.new_zeros(grad.shape), _sources(back, edges)
    for left, right in ((along[0], rhs), (lhs, along[1])):
        if left is not None and right is not None:
            to_grad = to_grad + _taken(left, sources, 0) * _taken(right.unsqueeze(-1), edges, 0)
    to_lhs, to_rhs = back.run("argmax_products", back.patterns, (grad, edges, *along))
    return to_grad, None, None if lhs is None else to_lhs, None if rhs is None else to_rhs


def _saves_argmax(needed: Sequence[bool]) -> Sequence[bool]:
    return [*(False for _ in needed[1:]), True]


SPREAD_TO_ARGMAX = Gradient(_spread_to_argmax, _saves_argmax)
SUM_FROM_ARGMAX = Gradient(_sum_from_argmax, _saves_argmax)
ARGMAX_PRODUCTS = Gradient(_argmax_products)
