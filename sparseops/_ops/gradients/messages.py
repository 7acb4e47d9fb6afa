"""The gradients of `gsddmm` and `gspmm`, each of which computes the other's."""

from collections.abc import Sequence
from math import prod

from sparseops._backends.interface import EXTREMES
from sparseops._core.broadcast import Shape
from sparseops._ops.gradients.extremes import extreme_gradients
from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, through_mean, with_last_axes

_PRODUCTS = ("mul", "dot", "div")


class _Side:
    """Data on the sources, the destinations or the edges."""

    __slots__ = ("data", "target")

    def __init__(self, data: Tensor, target: str) -> None:
        self.data, self.target = data, target


def _saves_for_reduction(needed: Sequence[bool], op: str, reduce_op: str) -> Sequence[bool]:
    """Which operands `gspmm` saves. An extreme needs both, to find its argmax again."""
    return (True, True) if reduce_op in EXTREMES else _saves_factors(needed, op)


def _saves_factors(needed: Sequence[bool], op: str, *_: str) -> Sequence[bool]:
    return op in _PRODUCTS and needed[1], (op in _PRODUCTS and needed[0]) or op == "div"


def _gsddmm(back: Backward, grad: Tensor) -> Gradients:
    return _gradients(back, _Side(grad, "e"), back.options[1:])


def _gspmm(back: Backward, grad: Tensor) -> Gradients:
    reduce_op = back.options[1]
    if reduce_op in EXTREMES:  # The call did not expect a backward pass, or it would have been `gspmm_argmax`.
        detached = [None if each is None else each.detach() for each in back.operands]
        return extreme_gradients(back, grad, back.run("gspmm_argmax", back.patterns, detached, back.options)[1])
    if reduce_op == "mean":
        grad = through_mean(grad, back.run("row_starts", (back.patterns[0].T,), ()).diff())
    return _gradients(back, _Side(grad.contiguous(), "v"), "ue")


def _gspmm_argmax(back: Backward, grad: Tensor, _: Tensor) -> Gradients:
    return extreme_gradients(back, grad, back.results[1])


def _gradients(back: Backward, grad: _Side, targets: Sequence[str]) -> Gradients:
    """The gradients of both operands, from that of each edge's message."""
    graph, op, rank = Graph(back.run, back.patterns[0]), back.options[0], grad.data.ndim
    sides = _sides(back, targets, rank) if op in _PRODUCTS else None
    gradients: list[Tensor | None] = [None, None]
    for which in (0, 1):
        if not back.needed[which]:
            continue
        shape, target = back.shapes[which], targets[which]
        features = (1,) * (rank - len(shape)) + shape[1:]
        if sides:
            total = _through_product(graph, op, which, grad, sides, features)
        else:
            total = _sum(graph, grad, target, features)
        total = -total if which and op in ("sub", "div") else total
        gradients[which] = total if len(shape) == rank else total.reshape(shape)
    return gradients


def _sides(back: Backward, targets: Sequence[str], rank: int) -> list[_Side]:
    pairs = zip(back.operands, targets, strict=True)
    return [_Side(None if each is None else _with_rank(each, rank), target) for each, target in pairs]


def _through_product(graph: Graph, op: str, which: int, grad: _Side, sides: Sequence[_Side], features: Shape) -> Tensor:
    """The gradient of one side, apart from the sign of a divisor's."""
    (lhs, rhs), target = sides, sides[which].target
    if op != "div":
        return _sum_products(graph, "mul", grad, sides[1 - which], target, features)
    if which == 0:
        return _sum_products(graph, "div", grad, rhs, target, features)
    if target == "e":
        return _sum_products(graph, "mul", grad, lhs, target, features) / rhs.data / rhs.data
    # Divided edge by edge, as a node with no edge may well hold a zero.
    quotients = _combine(graph, "div", _combine(graph, "div", lhs, rhs), rhs)
    return _sum_products(graph, "mul", grad, quotients, target, features)


def _with_rank(data: Tensor, rank: int) -> Tensor:
    return data if data.ndim == rank else data.reshape(data.shape[0], *(1,) * (rank - data.ndim), *data.shape[1:])


def _combine(graph: Graph, op: str, lhs: _Side, rhs: _Side) -> _Side:
    return _Side(graph.gsddmm(op, lhs.data, rhs.data, lhs.target, rhs.target), "e")


def _toward(graph: Graph, target: str) -> Graph:
    """The graph oriented so that its destinations are the nodes of `target`."""
    return graph if target == "v" else graph.T


def _sum_features(data: Tensor, features: Shape) -> Tensor:
    shape = data.shape
    return data if shape[1:] == features else data.sum_to_size(shape[0], *features)


def _sum(graph: Graph, side: _Side, target: str, features: Shape) -> Tensor:
    """Sum what each edge sees of `side` into an operand on `target` with those features."""
    data = _sum_features(side.data, features)
    if target == "e":
        return data if side.target == "e" else graph.gsddmm("copy_lhs", data, None, side.target, "e")
    if side.target == "e":
        return _toward(graph, target).sum("copy_rhs", None, data)
    return _toward(graph, target).sum("copy_lhs", data, None)


def _sum_products(graph: Graph, op: str, lhs: _Side, rhs: _Side, target: str, features: Shape) -> Tensor:
    """`_sum` of lhs op rhs, without storing all features of each edge where a kernel can sum them as it goes."""
    if op == "mul" and lhs.target == "e":
        lhs, rhs = rhs, lhs
    if {lhs.target, target} == {"u", "v"} and rhs.target == "e":
        return _sum_features(_toward(graph, target).sum(op, lhs.data, rhs.data), features)
    kept = len(features)
    while kept and features[kept - 1] == 1 and lhs.data.shape[kept] == rhs.data.shape[kept]:
        kept -= 1
    if op == "mul" and prod(lhs.data.shape[kept + 1 :]) > 1:
        left, right = lhs.data, rhs.data
        if kept + 1 < len(features):
            left, right = (
                each.reshape(*each.shape[: kept + 1], prod(each.shape[kept + 1 :])) for each in (left, right)
            )
        dots = graph.gsddmm("dot", left, right, lhs.target, rhs.target)
        return _sum(graph, _Side(with_last_axes(dots, len(features) + 1), "e"), target, features)
    return _sum(graph, _combine(graph, op, lhs, rhs), target, features)


GSDDMM = Gradient(_gsddmm, _saves_factors)
GSPMM = Gradient(_gspmm, _saves_for_reduction)
GSPMM_ARGMAX = Gradient(_gspmm_argmax, _saves_factors)
