"""The gradient of `edge_softmax`."""

from collections.abc import Sequence

from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, widened


def _edge_softmax(back: Backward, grad: Tensor) -> Gradients:
    return (to_logits(Graph(back.run, back.patterns[0]), widened(back.results[0]), widened(grad)),)


def _saves_no_logits(needed: Sequence[bool]) -> Sequence[bool]:
    return (False,)


def to_logits(graph: Graph, weights: Tensor, grad: Tensor) -> Tensor:
    """From the gradient of a softmax's weights."""
    means = graph.sum("copy_rhs", None, weights * grad)
    return graph.gsddmm("sub", grad, means, "e", "v") * weights


EDGE_SOFTMAX = Gradient(_edge_softmax, _saves_no_logits, saves_results=True)
