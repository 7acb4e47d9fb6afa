"""The max or min of weighted messages. Ties share the gradient, as in PyG, and no pass stores all the messages."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from sparseops._adapters.torch import TORCH
from sparseops._ops.call import call
from sparseops._ops.messages import GSPMM
from sparseops._sparse.pattern import Pattern

# The backward pass forms as many messages at a time as there are destinations, and at least this many numbers.
_LEAST_CHUNK = 1 << 13


class WeightedExtreme(torch.autograd.Function):  # type: ignore[misc]
    """The max or min of x[source] * weights[edge] at each destination.

    `x` and `weights` have the same rank and the same dtype, float32 or float64.
    """

    @staticmethod
    def forward(ctx: Any, pattern: Pattern, reduction: str, x: Tensor, weights: Tensor) -> Tensor:
        out = call(GSPMM, (pattern,), (x, weights), ("mul", reduction)).clone()  # The user may resize it.
        ctx.pattern = pattern
        ctx.save_for_backward(x, weights, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weights, out = ctx.saved_tensors
        ties = (out == 0).to(out.dtype)  # PyTorch counts the zero that its result starts from.
        for _, destinations, _, _, attains in _chunks(ctx.pattern, x, weights, out):
            ties.index_add_(0, destinations, attains.to(ties.dtype))
        shares, to_x, to_weights = grad / ties, grad.new_zeros(x.shape), []
        for sources, destinations, rows, factors, attains in _chunks(ctx.pattern, x, weights, out):
            to_messages = shares.index_select(0, destinations) * attains
            if ctx.needs_input_grad[2]:
                to_x.index_add_(0, sources, (to_messages * factors).sum_to_size(rows.shape))
            if ctx.needs_input_grad[3]:
                to_weights.append((to_messages * rows).sum_to_size(factors.shape))
        return None, None, to_x if ctx.needs_input_grad[2] else None, torch.cat(to_weights) if to_weights else None


def _chunks(pattern: Pattern, x: Tensor, weights: Tensor, out: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """For each run of edges: sources, destinations, rows of `x`, weights, and where their product equals `out`."""
    length = max(len(out), _LEAST_CHUNK // out[0].numel())
    ends = (TORCH.wrap(pattern.ids(axis)).long().split(length) for axis in (0, 1))
    for sources, destinations, factors in zip(*ends, weights.split(length), strict=True):
        rows = x.index_select(0, sources)
        yield sources, destinations, rows, factors, rows * factors == out.index_select(0, destinations)
