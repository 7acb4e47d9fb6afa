"""Launches of the kernels in src_cuda/attention."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from typing import TypeAlias

from sparseops._backends.cuda.launch import STEP, Field, divisor, indices, launch, variant
from sparseops._backends.cuda.masks import distinct_entries, prepared_mask
from sparseops._backends.cuda.memory import copy_of, fill
from sparseops._backends.cuda.rows import log2_chunk_for, log2_columns_for, reduce_rows
from sparseops._backends.interface import CheckedPattern, MaskedAttention, RowGroups
from sparseops._core.dtypes import FLOAT64, accumulator
from sparseops._cuda.array import DeviceArray, empty

__all__ = [
    "attention",
    "attention_gradients",
    "distinct_entries",
    "dropout_survivors",
    "masked_attention",
    "masked_attention_gradients",
]

_Groups: TypeAlias = RowGroups[DeviceArray]
_Arrays: TypeAlias = Sequence[DeviceArray]

# A launch takes as many heads as leave this much scratch for the pieces of long rows. Less means more launches.
SCRATCH_BYTES = 1 << 27
# The items that a lane moves at once, as in src_cuda/attention/fused_attention.cu.
PACK = 4

_MODULE = "fused_attention"


def _dropout(share: float, seed: DeviceArray | None) -> Field:
    """The fields of the kernels' `Dropout` struct, for dropping that share of the weights."""
    return seed if share else None, int(share * 2**32) % 2**32, 1 / (1 - share) if share < 1 else 0.0


class _Call:
    """The launches of one attention call. Arrays are (*batch, heads, length, width), as in `MaskedAttention`."""

    def __init__(self, operands: _Arrays, scale: float, bias: DeviceArray | None, dropout: Field) -> None:
        query, key, value = operands
        (*_, self._heads, self._queries, depth), width = query.shape, value.shape[-1]
        self._items, self._key_heads, self._dtype = prod(query.shape[:-3]), key.shape[-3], query.dtype
        # The pack size depends on the widths alone, so that both passes agree whatever the arrays' alignment.
        self._pack = 1 if depth % PACK or width % PACK or query.dtype == FLOAT64 else PACK
        self._depth, self._width, self._log2_columns = depth, width, log2_columns_for(max(depth, width) // self._pack)
        self._query, self._keys = self._packs(query), (self._packs(key), self._packs(value))
        bias_strides = (0, 0) if bias is None else (bias.strides[0] // bias.itemsize, bias.shape[1] > 1)
        self._options = divisor(self._heads // self._key_heads), depth, width, float(scale), bias, bias_strides, dropout

    def _planes(self, array: DeviceArray, alignment: int = 1) -> Field:
        """The fields of the kernels' `Planes` struct.

        The array is copied if its batch axes do not merge, or its rows are not aligned.
        """
        shape = (self._items, *array.shape[-3:])
        with suppress(ValueError):
            if (view := array.reshape(shape)).is_aligned(alignment, -1):
                return view, *(stride // array.itemsize for stride in view.strides[:3])
        return self._planes(copy_of(array, array.dtype))

    def _packs(self, array: DeviceArray) -> Field:
        return self._planes(array, self._pack * array.itemsize)

    def _run(
        self, name: str, rows: _Groups, sides: Field, heads: int, features: int, state: int, *fields: Field
    ) -> None:
        """Launch one pass over `rows`, with that many heads and features. Its `State` struct holds `state` numbers."""
        slices_per_head = max(-(-features // self._pack >> self._log2_columns), 1)
        slices, state_bytes = self._items * heads * slices_per_head, state * accumulator(self._dtype).itemsize
        chunks = (rows.indices.size >> log2_chunk_for(rows.indices.size)) + 1
        at_once = max(SCRATCH_BYTES // (chunks * state_bytes << self._log2_columns), 1)
        common = indices(rows.indices), indices(rows.order), sides, divisor(slices_per_head), divisor(heads)
        kernel = variant(f"attention_{name}", self._dtype, self._pack)
        for first in range(0, slices, at_once):
            shape = self._log2_columns, min(at_once, slices - first), state_bytes
            reduce_rows(_MODULE, kernel, rows, *shape, first, common, self._options, *fields)

    def forward(self, by_query: _Groups, out: DeviceArray, softmax: DeviceArray) -> None:
        sides, state = (self._query, self._planes(out), self._keys), 2 + max(self._pack, 2)
        fields = self._planes(softmax), out.dtype != self._dtype
        self._run("forward", by_query, sides, self._heads, self._width, state, fields)

    def unrounded_forward(self, by_query: _Groups, grad: DeviceArray) -> _Arrays:
        """Run the forward pass in the accumulator's dtype, and return the result and the softmax for `backward`.

        A score's gradient is a small difference from a mean, which a result in half precision would spoil.
        """
        saved = [empty((*grad.shape[:-1], width), accumulator(self._dtype), grad) for width in (self._width, 2)]
        self.forward(by_query, *saved)
        return saved

    def backward(
        self,
        groups: tuple[_Groups, _Groups],
        saved: _Arrays,
        grad: DeviceArray,
        gradients: _Arrays,
        to_scores: DeviceArray | None = None,
    ) -> None:
        """Write `gradients`. `groups` are the entries by query and by key, and `saved` is from `unrounded_forward`."""
        (out, softmax), (to_query, to_key, to_value) = map(self._planes, saved), map(self._planes, gradients)
        to_out, size = self._packs(grad), self._items * self._heads * self._queries
        terms, log2_group = empty((size, 4), accumulator(self._dtype), grad), log2_columns_for(self._width // STEP)
        sizes = size, self._width, log2_group, divisor(self._heads), divisor(self._queries)
        launch(_MODULE, variant("attention_terms", self._dtype), size << log2_group, out, to_out, softmax, terms, sizes)
        queries, common = (self._query, to_out), (terms, self._heads, self._queries)
        by_query = self._heads, self._depth, 2 * self._pack, False, common, to_query, to_query, to_scores
        self._run("backward", groups[0], (queries, self._keys), *by_query)
        if groups[1].indptr.size > 1:
            features = max(self._depth, self._width)
            by_key = self._key_heads, features, 2 * self._pack, True, common, to_key, to_value, None
            self._run("backward", groups[1], (self._keys, queries), *by_key)


def _masked_call(call: MaskedAttention[DeviceArray]) -> _Call:
    return _Call((call.query, call.key, call.value), call.scale, None, _dropout(call.dropout, call.seed))


def masked_attention(call: MaskedAttention[DeviceArray]) -> None:
    if call.softmax.size:
        _masked_call(call).forward(prepared_mask(call.mask).by_query, call.out, call.softmax)


def masked_attention_gradients(call: MaskedAttention[DeviceArray], grad: DeviceArray, gradients: _Arrays) -> None:
    if not grad.size:
        _clear(gradients)
        return
    mask, passes = prepared_mask(call.mask), _masked_call(call)
    is_rounded = call.out.dtype != call.softmax.dtype
    saved = passes.unrounded_forward(mask.by_query, grad) if is_rounded else (call.out, call.softmax)
    passes.backward((mask.by_query, mask.by_key), saved, grad, gradients)


def attention(
    graph: CheckedPattern[DeviceArray],
    query: DeviceArray,
    key: DeviceArray,
    value: DeviceArray,
    scale: float,
    bias: DeviceArray | None,
    out: DeviceArray,
) -> None:
    saved = _heads_first(out, empty((*out.shape[:2], 2), accumulator(out.dtype), out))
    _graph_call((query, key, value), scale, bias).forward(graph.groups(1), *saved)


def _graph_call(operands: _Arrays, scale: float, bias: DeviceArray | None) -> _Call:
    return _Call(_heads_first(*operands), scale, bias, _dropout(0, None))


def attention_gradients(
    graph: CheckedPattern[DeviceArray],
    operands: _Arrays,
    scale: float,
    bias: DeviceArray | None,
    grad: DeviceArray,
    gradients: _Arrays,
    to_scores: DeviceArray | None,
) -> None:
    """Write the gradients of `attention`. They need its result and softmax, so the forward pass runs again."""
    if not grad.size:
        _clear(gradients if to_scores is None else [*gradients, to_scores])
        return
    call, groups, (to_out,) = _graph_call(operands, scale, bias), (graph.groups(1), graph.groups(0)), _heads_first(grad)
    call.backward(groups, call.unrounded_forward(groups[0], to_out), to_out, _heads_first(*gradients), to_scores)


def dropout_survivors(mask: CheckedPattern[DeviceArray], dropout: float, seed: DeviceArray, out: DeviceArray) -> None:
    fields = indices(mask.ids(0)), indices(mask.ids(1)), _dropout(dropout, seed), out, out.size, divisor(out.shape[1])
    launch(_MODULE, "dropout_survivors", out.size, fields)


def _heads_first(*arrays: DeviceArray) -> _Arrays:
    return [each.transpose((1, 0, 2)) for each in arrays]


def _clear(arrays: _Arrays) -> None:
    for array in arrays:
        fill(array, 0)
