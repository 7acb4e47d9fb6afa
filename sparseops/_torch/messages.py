"""The operators `gsddmm` and `gspmm`, each of which computes the other's gradient."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparseops import _graph
from sparseops._torch.arguments import NO_GRADIENTS, Graph, matrix_of, promoted, tensor_on, widened
from sparseops._torch.extremes import extreme_gradients


@torch.library.custom_op("sparseops::gsddmm", mutates_args=())
def gsddmm(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    op: str,
    lhs: Tensor | None,
    rhs: Tensor | None,
    lhs_target: str,
    rhs_target: str,
) -> Tensor:
    """The operand that a copy ignores is None."""
    return tensor_on(_graph.compute_messages(matrix_of(handle, sizes, flip), op, lhs, rhs, lhs_target, rhs_target))


@gsddmm.register_fake
def _(
    handle: Tensor,
    sizes: Sequence[int],
    flip: bool,
    op: str,
    lhs: Tensor | None,
    rhs: Tensor | None,
    lhs_target: str,
    rhs_target: str,
) -> Tensor:
    return _empty_result(sizes[2], op, lhs, rhs)


@torch.library.custom_op("sparseops::gspmm", mutates_args=())
def gspmm(
    handle: Tensor, sizes: Sequence[int], flip: bool, op: str, lhs: Tensor | None, rhs: Tensor | None, reduce_op: str
) -> Tensor:
    """The operand that a copy ignores is None."""
    return tensor_on(_graph.reduce_messages(matrix_of(handle, sizes, flip), op, reduce_op, lhs, rhs)[0])


@gspmm.register_fake
def _(
    handle: Tensor, sizes: Sequence[int], flip: bool, op: str, lhs: Tensor | None, rhs: Tensor | None, reduce_op: str
) -> Tensor:
    return _empty_result(sizes[1], op, lhs, rhs)


@torch.library.custom_op("sparseops::degrees", mutates_args=())
def degrees(handle: Tensor, sizes: Sequence[int], flip: bool, device: torch.device) -> Tensor:
    """The number of edges of each destination. `device` is the graph's."""
    return tensor_on(matrix_of(handle, sizes, flip)._view(1).indptr).diff().long()


@degrees.register_fake
def _(handle: Tensor, sizes: Sequence[int], flip: bool, device: torch.device) -> Tensor:
    return torch.empty(sizes[1], dtype=torch.int64, device=device)


def _empty_result(length: int, op: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    operands = [each for each in (lhs, rhs) if each is not None]
    features = torch.broadcast_shapes(*(each.shape[1:] for each in operands))
    if op == "dot" and features:
        features = (*features[:-1], 1)
    return operands[0].new_empty((length, *features), dtype=promoted(lhs, rhs))


class _Side(NamedTuple):
    """Data on the sources, the destinations or the edges."""

    data: Tensor
    target: str


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.graph, (ctx.op, lhs, rhs), ctx.options = Graph(*inputs[:3]), inputs[3:6], inputs[6:]
    ctx.shapes = [None if each is None else each.shape for each in (lhs, rhs)]
    to_lhs, to_rhs = ctx.needs_input_grad[4:6]
    is_extreme, is_product = ctx.options[0] in ("max", "min"), ctx.op in ("mul", "dot", "div")
    ctx.save_for_backward(
        lhs if is_extreme or (is_product and to_rhs) else None,
        rhs if is_extreme or (is_product and to_lhs) or ctx.op == "div" else None,
    )


def _gsddmm_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *NO_GRADIENTS, None, *_gradients(ctx, _Side(grad, "e"), ctx.options), None, None


def _gspmm_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (reduce_op,) = ctx.options
    if reduce_op in ("max", "min"):
        gradients = extreme_gradients(ctx.graph, ctx.op, reduce_op, ctx.saved_tensors, ctx.needs_input_grad[4:6], grad)
        return *NO_GRADIENTS, None, *gradients, None
    if reduce_op == "mean":
        counts = _with_rank(degrees(*ctx.graph, grad.device).clamp(min=1), grad.ndim)
        grad = (grad / counts.to(widened(grad.dtype))).to(grad.dtype)
    return *NO_GRADIENTS, None, *_gradients(ctx, _Side(grad.contiguous(), "v"), ("u", "e")), None


gsddmm.register_autograd(_gsddmm_backward, setup_context=_save)
gspmm.register_autograd(_gspmm_backward, setup_context=_save)


def _gradients(ctx: Any, grad: _Side, targets: Sequence[str]) -> list[Tensor | None]:
    """The gradients of both operands, from that of each edge's message."""
    graph, op, rank = ctx.graph, ctx.op, grad.data.ndim
    lhs, rhs = (
        _Side(None if each is None else _with_rank(each, rank), target)
        for each, target in zip(ctx.saved_tensors, targets, strict=True)
    )
    gradients: list[Tensor | None] = [None, None]
    for which, (shape, target, other) in enumerate(zip(ctx.shapes, targets, (rhs, lhs), strict=True)):
        if not ctx.needs_input_grad[4 + which]:
            continue
        features = (1,) * (rank - len(shape)) + tuple(shape[1:])
        if op in ("mul", "dot"):
            total = _sum_products(graph, "mul", grad, other, target, features)
        elif op != "div":
            total = _sum(graph, grad, target, features)
        elif which == 0:
            total = _sum_products(graph, "div", grad, rhs, target, features)
        elif target == "e":
            total = _sum_products(graph, "mul", grad, lhs, target, features) / rhs.data / rhs.data
        else:  # Divided edge by edge, as a node with no edge may well hold a zero.
            quotients = _combine(graph, "div", _combine(graph, "div", lhs, rhs), rhs)
            total = _sum_products(graph, "mul", grad, quotients, target, features)
        gradients[which] = (-total if which and op in ("sub", "div") else total).reshape(shape)
    return gradients


def _with_rank(data: Tensor, rank: int) -> Tensor:
    return data.reshape(data.shape[0], *(1,) * (rank - data.ndim), *data.shape[1:])


def _combine(graph: Graph, op: str, lhs: _Side, rhs: _Side) -> _Side:
    return _Side(gsddmm(*graph, op, lhs.data, rhs.data, lhs.target, rhs.target), "e")


def _toward(graph: Graph, target: str) -> Graph:
    return graph if target == "v" else graph.transposed()


def _sum_features(data: Tensor, features: Sequence[int]) -> Tensor:
    return data.sum_to_size(data.shape[0], *features)


def _sum(graph: Graph, side: _Side, target: str, features: Sequence[int]) -> Tensor:
    """Sum what each edge sees of `side` into an operand on `target` with those features."""
    data = _sum_features(side.data, features)
    if target == "e":
        return data if side.target == "e" else gsddmm(*graph, "copy_lhs", data, None, side.target, "e")
    if side.target == "e":
        return gspmm(*_toward(graph, target), "copy_rhs", None, data, "sum")
    return gspmm(*_toward(graph, target), "copy_lhs", data, None, "sum")


def _sum_products(graph: Graph, op: str, lhs: _Side, rhs: _Side, target: str, features: Sequence[int]) -> Tensor:
    """`_sum` of lhs op rhs, without storing all features of each edge where a kernel can sum them as it goes."""
    if op == "mul" and lhs.target == "e":
        lhs, rhs = rhs, lhs
    if {lhs.target, target} == {"u", "v"} and rhs.target == "e":
        return _sum_features(gspmm(*_toward(graph, target), op, lhs.data, rhs.data, "sum"), features)
    kept = len(features)
    while kept and features[kept - 1] == 1 and lhs.data.shape[kept] == rhs.data.shape[kept]:
        kept -= 1
    if op == "mul" and prod(lhs.data.shape[kept + 1 :]) > 1:
        dots = gsddmm(*graph, "dot", lhs.data.flatten(kept + 1), rhs.data.flatten(kept + 1), lhs.target, rhs.target)
        return _sum(graph, _Side(dots.reshape(*dots.shape[:-1], *features[kept:]), "e"), target, features)
    return _sum(graph, _combine(graph, op, lhs, rhs), target, features)
