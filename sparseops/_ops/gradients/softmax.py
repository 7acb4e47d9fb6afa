"""The gradients of `edge_softmax` and `attention`."""

from collections.abc import Sequence

from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, widened


def scale_for(scale: float | None, depth: int) -> float:
    """The factor of attention's scores, for queries of that width."""
    return max(depth, 1) ** -0.5 if scale is None else scale


def _edge_softmax(back: Backward, grad: Tensor) -> Gradients:
    return (_to_logits(Graph(back.run, back.patterns[0]), widened(back.results[0]), widened(grad)),)


def _saves_no_logits(needed: Sequence[bool]) -> Sequence[bool]:
    return (False,)


def _to_logits(graph: Graph, weights: Tensor, grad: Tensor) -> Tensor:
    means = graph.sum("copy_rhs", None, weights * grad)
    return graph.gsddmm("sub", grad, means, "e", "v") * weights


def _attention(back: Backward, grad: Tensor) -> Gradients:
    """Nothing was saved for each edge, so they are scored again."""
    graph, needed, grad = Graph(back.run, back.patterns[0]), back.needed, widened(grad).contiguous()
    *operands, bias = back.operands
    query, key, value = (each.to(grad.dtype) for each in operands)
    scale = scale_for(back.options[0], query.shape[-1])
    query = query * scale
    weights = _weights(graph, query, key, bias)
    to_query = to_key = to_value = to_bias = None
    if needed[2]:
        to_value = graph.T.sum("mul", grad, weights)
    if needed[0] or needed[1] or needed[3]:
        to_scores = _to_logits(graph, weights, graph.gsddmm("dot", value, grad, "u", "v"))
        if needed[0]:
            to_query = graph.sum("mul", key, to_scores).mul_(scale)
        if needed[1]:
            to_key = graph.T.sum("mul", query, to_scores)
        if needed[3]:
            to_bias = to_scores.flatten(1).sum(1) if bias.ndim == 1 else to_scores.flatten(1)
    return to_query, to_key, to_value, to_bias


def _weights(graph: Graph, scaled_query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    """The softmax, with a last axis of length 1 that broadcasts over a head's features."""
    scores = graph.gsddmm("dot", key, scaled_query, "u", "v")
    if bias is not None:
        scores = scores + bias.reshape(*bias.shape, *(1,) * (scores.ndim - bias.ndim))
    return graph.edge_softmax(scores)


EDGE_SOFTMAX = Gradient(_edge_softmax, _saves_no_logits, saves_results=True)
ATTENTION = Gradient(_attention)
