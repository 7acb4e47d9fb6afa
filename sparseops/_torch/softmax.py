"""The operators `edge_softmax` and `attention`, and their gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparseops import _graph
from sparseops._torch.arguments import NO_GRADIENTS, Graph, matrix_of, promoted, tensor_on, widened
from sparseops._torch.messages import gsddmm, gspmm


@torch.library.custom_op("sparseops::edge_softmax", mutates_args=())
def edge_softmax(handle: Tensor, sizes: Sequence[int], flip: bool, logits: Tensor) -> Tensor:
    """Normalised by destination."""
    return tensor_on(_graph.normalise(matrix_of(handle, sizes, flip), logits, 1))


@edge_softmax.register_fake
def _(handle: Tensor, sizes: Sequence[int], flip: bool, logits: Tensor) -> Tensor:
    return logits.new_empty(logits.shape)


def _save_weights(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.graph = Graph(*inputs[:3])
    ctx.save_for_backward(output)


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dtype = widened(grad.dtype)
    return *NO_GRADIENTS, _to_logits(ctx.graph, ctx.saved_tensors[0].to(dtype), grad.to(dtype))


edge_softmax.register_autograd(_softmax_backward, setup_context=_save_weights)


def _to_logits(graph: Graph, weights: Tensor, grad: Tensor) -> Tensor:
    means = gspmm(*graph, "copy_rhs", None, weights * grad, "sum")
    return gsddmm(*graph, "sub", grad, means, "e", "v").mul_(weights)


@torch.library.custom_op("sparseops::attention", mutates_args=())
def attention(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
) -> Tensor:
    """Nothing is saved for each edge: the backward pass scores them again."""
    return tensor_on(_graph.attend(matrix_of(handle, sizes, flip), query, key, value, scale, bias))


@attention.register_fake
def _(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    scale: float | None,
) -> Tensor:
    return query.new_empty((sizes[1], *value.shape[1:]), dtype=promoted(query, key, value, bias))


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.graph, ctx.scale = Graph(*inputs[:3]), inputs[7]
    ctx.save_for_backward(*inputs[3:7])


def _attention_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    graph, dtype, needed = ctx.graph, widened(grad.dtype), ctx.needs_input_grad[3:7]
    *operands, bias = ctx.saved_tensors
    query, key, value = (each.to(dtype) for each in operands)
    grad, scale = grad.to(dtype).contiguous(), _graph.scale_for(ctx.scale, query.shape[-1])
    query = query * scale
    weights = _weights(graph, query, key, bias)
    to_query = to_key = to_value = to_bias = None
    if needed[2]:
        to_value = gspmm(*graph.transposed(), "mul", grad, weights, "sum")
    if needed[0] or needed[1] or needed[3]:
        to_scores = _to_logits(graph, weights, gsddmm(*graph, "dot", value, grad, "u", "v"))
        if needed[0]:
            to_query = gspmm(*graph, "mul", key, to_scores, "sum").mul_(scale)
        if needed[1]:
            to_key = gspmm(*graph.transposed(), "mul", query, to_scores, "sum")
        if needed[3]:
            to_bias = to_scores.flatten(1).sum(1) if bias.ndim == 1 else to_scores.flatten(1)
    return *NO_GRADIENTS, to_query, to_key, to_value, to_bias, None


attention.register_autograd(_attention_backward, setup_context=_save_operands)


def _weights(graph: Graph, scaled_query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
    """The softmax, with a last axis of length 1 that broadcasts over a head's features."""
    scores = gsddmm(*graph, "dot", key, scaled_query, "u", "v")
    if bias is not None:
        scores += bias.reshape(*bias.shape, *(1,) * (scores.ndim - bias.ndim))
    return edge_softmax(*graph, scores)
