"""Attention: whether it goes by tiles or by rows, and how its operands become the kernels' planes."""

from collections.abc import Iterable, Sequence

from sparseops._backends.cpu.attention import Call, survivors
from sparseops._backends.cpu.masks import TiledMask, distinct_entries, tiled_graph, tiled_mask
from sparseops._backends.cpu.runtime import empty
from sparseops._backends.interface import CheckedPattern, MaskedAttention
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import accumulator

__all__ = [
    "attention",
    "attention_gradients",
    "distinct_entries",
    "dropout_survivors",
    "masked_attention",
    "masked_attention_gradients",
]

Graph = CheckedPattern[HostArray]


def attention(
    graph: Graph,
    query: HostArray,
    key: HostArray,
    value: HostArray,
    scale: float,
    bias: HostArray | None,
    out: HostArray,
) -> None:
    tiled = _tiles_for(graph, bias)
    _graph_call(graph, tiled, (query, key, value), scale, bias, _as_planes(out, tiled)).forward()


def attention_gradients(
    graph: Graph,
    operands: Sequence[HostArray],
    scale: float,
    bias: HostArray | None,
    grad: HostArray,
    gradients: Sequence[HostArray],
    to_scores: HostArray | None,
) -> None:
    if not grad.size:
        _clear(gradients if to_scores is None else [*gradients, to_scores])
        return
    tiled = _tiles_for(graph, bias)
    to_out, to_query, to_key, to_value = (_as_planes(each, tiled) for each in (grad, *gradients))
    if tiled:  # Tiles work from the result and the softmax, so the forward pass runs again.
        out, softmax = empty(to_out.shape, grad.dtype), empty((*to_out.shape[:2], 2), accumulator(grad.dtype))
        call, by_key = _graph_call(graph, tiled, operands, scale, bias, out, softmax), tiled.by_key()
        call.forward()
    else:
        call, by_key = _graph_call(graph, tiled, operands, scale, bias), graph.groups(0)
    call.backward(by_key, to_out, to_query, to_key, to_value, to_scores)


def _tiles_for(graph: Graph, bias: HostArray | None) -> TiledMask | None:
    """The graph's tiles, or None if it goes by rows, as it must with a bias: tiles do not number their entries."""
    return tiled_graph(graph) if bias is None else None


def _graph_call(
    graph: Graph,
    tiled: TiledMask | None,
    operands: Sequence[HostArray],
    scale: float,
    bias: HostArray | None,
    out: HostArray | None = None,
    softmax: HostArray | None = None,
) -> Call:
    query, key, value = (_as_planes(each, tiled) for each in operands)
    if tiled:
        return Call(tiled.by_query, tiled.tiles, query, key, value, out, softmax, scale)
    return Call(graph.groups(1), None, query, key, value, out, softmax, scale, operands[0].shape[1], bias)


def _as_planes(array: HostArray, tiled: TiledMask | None) -> HostArray:
    """A (nodes, heads, width) operand as a plane for each head if `tiled`, or else as one with all the heads."""
    nodes, heads, width = array.shape
    return array.transpose(1, 0, 2) if tiled else array.reshape(nodes, heads * width)


def masked_attention(call: MaskedAttention[HostArray]) -> None:
    if call.softmax.size:
        _masked_call(call, tiled_mask(call.mask)).forward()


def masked_attention_gradients(
    call: MaskedAttention[HostArray], grad: HostArray, gradients: Sequence[HostArray]
) -> None:
    if not grad.size:
        _clear(gradients)
        return
    tiled, (to_query, to_key, to_value) = tiled_mask(call.mask), gradients
    _masked_call(call, tiled).backward(tiled.by_key(), grad, to_query, to_key, to_value, None)


def _masked_call(call: MaskedAttention[HostArray], tiled: TiledMask) -> Call:
    arrays = call.query, call.key, call.value, call.out, call.softmax
    return Call(tiled.by_query, tiled.tiles, *arrays, call.scale, dropout=call.dropout, seed=_unsigned(call.seed))


def dropout_survivors(mask: CheckedPattern[HostArray], dropout: float, seed: HostArray, out: HostArray) -> None:
    survivors(mask.ids(0), mask.ids(1), dropout, _unsigned(seed), out)


def _unsigned(seed: HostArray | None) -> int:
    return 0 if seed is None else int(seed) % 2**64


def _clear(arrays: Iterable[HostArray]) -> None:
    for array in arrays:
        array.fill(0)
