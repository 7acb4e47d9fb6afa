"""The gradients of additive attention's weights, and of extremes that share their ties."""

from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor
from sparseops._ops.gradients.softmax import centred, to_logits


def _additive_weights(back: Backward, grad: Tensor) -> Gradients:
    found = back.run("additive_gradients", back.patterns, (*back.operands, *back.results, grad), back.options)
    return [each if wanted else None for each, wanted in zip(found, back.needed, strict=True)]


def _additive_gradients(back: Backward, *along: Tensor) -> Gradients:
    """The second derivative of additive attention. Unlike the first, it stores every feature of each edge."""
    (key, query, edge, vector, weights, grad), (slope,) = back.operands, back.options
    graph, (along_key, along_query, along_edge, along_vector) = Graph(back.run, back.patterns[0]), along
    sums, shifts = graph.gsddmm("add", key, query, "u", "v"), graph.gsddmm("add", along_key, along_query, "u", "v")
    if edge is not None:
        sums, shifts = sums + edge, shifts + along_edge
    slopes = sums.new_full((), slope).where(sums <= 0, 1)
    centred_grad = centred(graph, weights, grad)
    terms = (weights * centred_grad).unsqueeze(-1) * slopes
    # How the scores would change if the operands moved in the direction `along`.
    changes = (slopes * (vector * shifts + along_vector * sums)).sum(-1)
    mean_changes = graph.sum("copy_rhs", None, weights * changes)
    to_sums = terms * along_vector
    return (
        graph.T.sum("copy_rhs", None, to_sums),
        graph.sum("copy_rhs", None, to_sums),
        None if edge is None else to_sums,
        (terms * shifts).sum(0),
        changes * centred_grad - graph.gsddmm("mul", grad, mean_changes, "e", "v"),
        to_logits(graph, weights, changes),
    )


def _tied_extreme(back: Backward, grad: Tensor) -> Gradients:
    (graph,), sources, extremes = back.patterns, back.operands[0].detach(), back.results[0].detach()
    # PyTorch counts the zero that its result starts from among the ties.
    ties = back.run("sum_at_ties", (graph,), (sources, extremes, None)) + (extremes == 0)
    return (back.run("sum_at_ties", (graph.T,), (extremes, sources, grad / ties)),)


def _sum_at_ties(back: Backward, grad: Tensor) -> Gradients:
    (graph,), (sources, destinations, _) = back.patterns, back.operands
    return None, None, back.run("sum_at_ties", (graph.T,), (destinations, sources, grad)) if back.needed[2] else None


ADDITIVE_WEIGHTS = Gradient(_additive_weights, saves_results=True)
ADDITIVE_GRADIENTS = Gradient(_additive_gradients)
TIED_EXTREME = Gradient(_tied_extreme, saves_results=True)
SUM_AT_TIES = Gradient(_sum_at_ties)
