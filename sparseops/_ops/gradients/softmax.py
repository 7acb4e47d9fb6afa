"""The gradient of `edge_softmax`."""

from collections.abc import Sequence

from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, widened


def _edge_softmax(back: Backward, grad: Tensor) -> Gradients:
    return (to_logits(Graph(back.run, back.patterns[0]), widened(back.results[0]), widened(grad)),)


def _saves_no_logits(needed: Sequence[bool]) -> Sequence[bool]:
    return (False,)


def centred(graph: Graph, weights: Tensor, on_edges: Tensor) -> Tensor:
    """Each edge's value, less the weighted mean over the edges of its destination."""
    means = graph.sum("copy_rhs", None, weights * on_edges)
    return graph.gsddmm("sub", on_edges, means, "e", "v")


def to_logits(graph: Graph, weights: Tensor, grad: Tensor) -> Tensor:
    """The gradient of a softmax's logits, from that of its weights."""
    return centred(graph, weights, grad) * weights


EDGE_SOFTMAX = Gradient(_edge_softmax, _saves_no_logits, saves_results=True)
