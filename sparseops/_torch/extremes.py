"""The gradient of `gspmm` with max or min. Each element of the result passes its own to the edge that it came from."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from sparseops import _foreign, _graph, _products
from sparseops._matrix import borrow
from sparseops._torch.arguments import Graph, matrix_of, tensor_on


@torch.library.custom_op("sparseops::winners", mutates_args=())
def winners(
    handle: Tensor, sizes: Sequence[int], flip: bool, op: str, lhs: Tensor | None, rhs: Tensor | None, reduce_op: str
) -> tuple[Tensor, Tensor]:
    """For each element of `gspmm`'s result, the source and the number of the first edge that attains it, or -1."""
    graph = matrix_of(handle, sizes, flip)
    edges = tensor_on(_graph.reduce_messages(graph, op, reduce_op, lhs, rhs, winners=True)[1]).long()
    sources = tensor_on(graph._ids(0)).long()
    return torch.cat((sources, sources.new_full((1,), -1))).take(edges), edges


@winners.register_fake
def _(
    handle: Tensor, sizes: Sequence[int], flip: bool, op: str, lhs: Tensor | None, rhs: Tensor | None, reduce_op: str
) -> tuple[Tensor, Tensor]:
    operands = [each for each in (lhs, rhs) if each is not None]
    shape = (sizes[1], *torch.broadcast_shapes(*(each.shape[1:] for each in operands)))
    return operands[0].new_empty(shape, dtype=torch.int64), operands[0].new_empty(shape, dtype=torch.int64)


@torch.library.custom_op("sparseops::sum_at", mutates_args=())
def sum_at(terms: Tensor, places: Tensor, size: int) -> Tensor:
    """A vector of that size, with each term added at its place. Unlike PyTorch's, the order is fixed on a GPU too."""
    rows = places.flatten().to(torch.int32 if size < 2**31 else torch.int64)
    column = borrow(_foreign.Parts("coo", rows, torch.zeros_like(rows), terms.flatten(), (size, 1)), "places")
    return _products.multiply_vector(column, terms.new_ones(1), None)


@sum_at.register_fake
def _(terms: Tensor, places: Tensor, size: int) -> Tensor:
    return terms.new_empty(size)


def _save_places(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _sum_at_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return grad.take(ctx.saved_tensors[0]), None, None


sum_at.register_autograd(_sum_at_backward, setup_context=_save_places)


def extreme_gradients(
    graph: Graph, op: str, reduce_op: str, operands: Sequence[Any], needed: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """The gradients of lhs and rhs, where they are needed."""
    if graph.sizes[2] == 0:
        return [torch.zeros_like(each) if wanted else None for each, wanted in zip(operands, needed, strict=True)]
    rows = winners(*graph, op, *(None if each is None else each.detach() for each in operands), reduce_op)
    places: list[Any] = [None if each is None else _places(each, at) for each, at in zip(operands, rows, strict=True)]
    no_edge = rows[1] < 0
    grad = grad.masked_fill(no_edge, 0)
    terms = [grad, -grad if op == "sub" else grad]
    if op in ("mul", "div"):
        lhs, rhs = (each.take(at).masked_fill(no_edge, 1) for each, at in zip(operands, places, strict=True))
        terms = [grad * rhs, grad * lhs] if op == "mul" else [grad / rhs, -grad * (lhs / rhs / rhs)]
    return [
        sum_at(term, at, each.numel()).reshape(each.shape) if wanted else None
        for each, term, at, wanted in zip(operands, terms, places, needed, strict=True)
    ]


def _places(operand: Tensor, rows: Tensor) -> Tensor:
    """Where in the flattened operand each element of the result was read; in the first row if nowhere."""
    width = prod(operand.shape[1:])
    return torch.arange(width, device=rows.device).reshape(operand.shape[1:]).add(rows.clamp(min=0), alpha=width)
