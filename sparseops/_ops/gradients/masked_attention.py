"""The gradient of attention under a mask, and that of its gradient. A dense mask is the first operand."""

from collections.abc import Sequence
from math import prod
from typing import Any

from sparseops._adapters.registry import Parts
from sparseops._core.broadcast import Shape
from sparseops._ops.gradients.attention import SecondDerivatives
from sparseops._ops.gradients.graph import Graph
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, merged, widened
from sparseops._sparse.matrix import pattern_from

# Ends the name of an operation's record for a dense mask.
DENSE = "_dense"


def _run_with_mask(back: Backward, name: str, operands: Sequence[Any] = (), options: Sequence[Any] = ()) -> Any:
    if back.patterns:
        return back.run(name, back.patterns, operands, options)
    return back.run(name + DENSE, (), (back.operands[0], *operands), options)


def _after_mask(back: Backward, gradients: Gradients) -> Gradients:
    """The gradients, after a None for the mask if that is a dense operand."""
    return gradients if back.patterns else (None, *gradients)


def _masked_attention(back: Backward, grad: Tensor, _: Tensor) -> Gradients:
    operands = *back.operands[-4:], *(each.detach() for each in back.results), grad
    return _after_mask(back, (*_run_with_mask(back, "masked_attention_gradients", operands, back.options), None))


def _masked_attention_gradients(back: Backward, *along: Tensor) -> Gradients:
    """The second derivative, computed on the mask as a graph whose heads are those of all the items."""
    (*operands, seed, _, _, grad), (scale, dropout_p) = back.operands[-7:], back.options
    query, key, value = operands
    queries, keys = _run_with_mask(back, "mask_entries")
    mask = pattern_from(Parts("coo", queries, keys, None, (query.shape[-2], key.shape[-2])))
    planes, dropout = prod(query.shape[:-2]), None
    grad = _on_nodes(widened(grad), planes)
    if seed is not None:
        survivors = back.run("dropout_survivors", (mask,), (seed,), (planes, dropout_p))
        dropout = survivors.unsqueeze(-1).to(grad.dtype) * (1 / (1 - dropout_p) if dropout_p < 1 else 0)
    on_nodes = [_on_nodes(each, planes) for each in operands]
    edges = SecondDerivatives(Graph(back.run, mask.T), on_nodes, grad, scale, dropout=dropout)
    *found, _, to_grad = edges.second_gradients([_on_nodes(each, planes) for each in along])
    found = [_in_planes(each, operand.shape) for each, operand in zip(found, operands, strict=True)]
    return _after_mask(back, (*found, None, None, None, _in_planes(to_grad, (*query.shape[:-1], value.shape[-1]))))


def _on_nodes(tensor: Tensor, planes: int) -> Tensor:
    """From (..., heads, length, width) to (length, planes, width), with shared heads repeated."""
    own = merged(tensor, 0, -2).transpose(0, 1)
    return own.repeat_interleave(planes // max(own.shape[1], 1), 1)


def _in_planes(gradient: Tensor, shape: Shape) -> Tensor:
    """The gradient of the argument of `_on_nodes`, which had that shape."""
    own, (length, planes, width) = prod(shape[:-2]), gradient.shape
    return gradient.reshape(length, own, planes // max(own, 1), width).sum(2).transpose(0, 1).reshape(shape)


MASKED_ATTENTION = Gradient(_masked_attention, saves_results=True)
MASKED_ATTENTION_GRADIENTS = Gradient(_masked_attention_gradients)
