"""The gradient of `attention`, and that of its gradient."""

from collections.abc import Sequence

from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, merged, widened, with_last_axes
from sparseops._ops.gradients.softmax import centred, to_logits


def scale_for(scale: float | None, depth: int) -> float:
    """The factor of attention's scores, for queries of that width."""
    return max(depth, 1) ** -0.5 if scale is None else scale


class SecondDerivatives:
    """Attention's second derivatives, from operations that store a number for each edge, with a last axis of length 1.

    `dropout` holds what multiplies each weight after the softmax.
    """

    def __init__(
        self,
        graph: Graph,
        operands: Sequence[Tensor],
        grad: Tensor,
        scale: float | None,
        bias: Tensor | None = None,
        dropout: Tensor | None = None,
    ) -> None:
        self.graph, self.grad, self.dropout = graph, widened(grad).contiguous(), dropout
        query, self.key, self.value = (each.to(self.grad.dtype) for each in operands)
        self.scale = scale_for(scale, query.shape[-1])
        self.scaled_query = query * self.scale
        self.weights = graph.edge_softmax(_plus(self._dot(self.key, self.scaled_query), bias))
        self.to_weights = self._dropped(self._dot(self.value, self.grad))
        self.to_scores = to_logits(graph, self.weights, self.to_weights)

    def _dot(self, on_keys: Tensor, on_queries: Tensor) -> Tensor:
        return self.graph.gsddmm("dot", on_keys, on_queries, "u", "v")

    def _at_queries(self, factors: Tensor, on_keys: Tensor) -> Tensor:
        return self.graph.sum("mul", on_keys, factors)

    def _at_keys(self, factors: Tensor, on_queries: Tensor) -> Tensor:
        return self.graph.T.sum("mul", on_queries, factors)

    def _dropped(self, on_edges: Tensor) -> Tensor:
        return on_edges if self.dropout is None else on_edges * self.dropout

    def second_gradients(self, along: Sequence[Tensor], along_scores: Tensor | None = None) -> list[Tensor]:
        """The gradients of query, key, value, the scores and `grad`.

        `along` and `along_scores` are the incoming gradients of the first derivative's results.
        """
        along_query, along_key, along_value = (each.to(self.grad.dtype) for each in along)
        along_query = along_query * self.scale
        # How the scores, and then the weights, would change if the operands moved in the direction `along`.
        shifts = self._dot(self.key, along_query) + self._dot(along_key, self.scaled_query)
        shifts = centred(self.graph, self.weights, _plus(shifts, along_scores))
        changes = self._dropped(self.weights * shifts)
        to_weights = shifts * centred(self.graph, self.weights, self.to_weights)
        to_weights = to_weights + self._dropped(self._dot(along_value, self.grad))
        to_scores = to_logits(self.graph, self.weights, to_weights)
        return [
            (self._at_queries(to_scores, self.key) + self._at_queries(self.to_scores, along_key)) * self.scale,
            self._at_keys(to_scores, self.scaled_query) + self._at_keys(self.to_scores, along_query),
            self._at_keys(changes, self.grad),
            to_scores,
            self._at_queries(changes, self.value) + self._at_queries(self._dropped(self.weights), along_value),
        ]


def _plus(scores: Tensor, terms: Tensor | None) -> Tensor:
    """Add `terms`, if any, which have the leading axes of `scores`."""
    return scores if terms is None else scores + with_last_axes(terms, scores.ndim)


def _to_bias(to_scores: Tensor, bias: Tensor) -> Tensor:
    to_heads = merged(to_scores, 1)
    return to_heads.sum(1) if bias.ndim == 1 else to_heads


def _attention(back: Backward, grad: Tensor) -> Gradients:
    """The backward pass of `attention`. It reads only the operands, so the caller may change the result in place."""
    (*operands, bias), (scale,), wants_bias = back.operands, back.options, back.needed[3]
    # Widened, as a kernel may work from a result that it would otherwise round.
    arrays = *map(widened, operands), bias, widened(grad)
    found = back.run("attention_gradients", back.patterns, arrays, (scale, wants_bias))
    return *found[:3], _to_bias(found[3], bias) if wants_bias else None


def _attention_gradients(back: Backward, *along: Tensor) -> Gradients:
    (*operands, bias, grad), (scale, has_scores) = back.operands, back.options
    edges = SecondDerivatives(Graph(back.run, back.patterns[0]), operands, grad, scale, bias)
    *found, to_scores, to_grad = edges.second_gradients(along[:3], along[3] if has_scores else None)
    return *found, _to_bias(to_scores, bias) if back.needed[3] else None, to_grad


ATTENTION = Gradient(_attention)
ATTENTION_GRADIENTS = Gradient(_attention_gradients)
