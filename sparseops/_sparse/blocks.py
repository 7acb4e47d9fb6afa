"""The patterns of several matrices as one block-diagonal pattern, which is built on the host.

In a `Batch`, each item's entries follow the last's. A pattern of no items has one empty block, to keep its shape.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sparseops._adapters.registry import Parts
from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import move, to_host
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT64, index_dtype
from sparseops._sparse.pattern import FORMATS, AnyPattern, Entries, Pattern

_Key = TypeVar("_Key")
_Form = TypeVar("_Form")


def block_shape(pattern: AnyPattern, count: int) -> tuple[int, int]:
    """The shape of each item of a block-diagonal pattern with `count` items."""
    (rows, columns), blocks = pattern.shape, count or 1
    return rows // blocks, columns // blocks


def block_diagonal(parts: Any, device: str, *, kept: bool = True) -> Pattern:
    """The block-diagonal pattern, on `device`, of a batch's `Parts`. They must be checked, and on the host."""
    (count, rows, columns), is_csc = parts.shape, parts.format == "csc"
    if is_csc:
        rows, columns = columns, rows
    shape = (max(count, 1) * rows, max(count, 1) * columns)
    if max(shape) >= 2**63 - 1:
        raise ValueError(f"a batch of shape {parts.shape} has more rows or columns in all than int64 can number")
    dtype = index_dtype(*shape, parts.second.size)
    first, second = parts.first.astype(dtype, copy=False), parts.second.astype(dtype, copy=False)
    if parts.format == "coo":
        arrays = first[0] * rows + first[1], first[0] * columns + second
    else:
        lengths, indptr = first[:, -1], np.zeros(shape[0] + 1, dtype)
        indptr[1 : count * rows + 1] = (first[:, 1:] + (lengths.cumsum() - lengths)[:, None]).ravel()
        arrays = indptr, np.repeat(np.arange(count, dtype=dtype) * columns, lengths) + second
    return Pattern(_entries(arrays, shape, device, parts.format != "coo", kept), is_csc)


def _entries(arrays: Sequence[HostArray], shape: tuple[int, int], device: str, compressed: bool, kept: bool) -> Entries:
    dtype = index_dtype(*shape, arrays[1].size)
    first, second = (move(each.astype(dtype, copy=False), device) for each in arrays)
    return Entries((first, second), shape, compressed=compressed, kept=kept)


def parts_of(pattern: Pattern, count: int) -> Any:
    """The `Parts` of a block-diagonal pattern with `count` items, in new arrays: the inverse of `block_diagonal`."""
    (first, second), axis = map(to_host, pattern.arrays), pattern.compressed_axis
    sizes = block_shape(pattern, count)
    if axis is None:
        first, second = np.stack(np.divmod(first, sizes[0])), second % sizes[1]
    else:
        first = first[np.add.outer(np.arange(count) * sizes[axis], np.arange(sizes[axis] + 1))]
        first, second = first - first[:, :1], second % sizes[1 - axis]
    return Parts(FORMATS[axis], first, second, None, (count, *sizes))


def joined(patterns: Sequence[Pattern]) -> Pattern:
    """The block-diagonal pattern of patterns that have one shape and device. It is COO if their formats differ."""
    axis, shape = patterns[0].compressed_axis, (len(patterns), *patterns[0].shape)
    if axis is not None and all(each.compressed_axis == axis for each in patterns):
        first = np.stack([to_host(each.arrays[0]) for each in patterns])
        second = np.concatenate([to_host(each.arrays[1]) for each in patterns])
    else:
        rows, second = (np.concatenate([to_host(each.ids(side)) for each in patterns]) for side in (0, 1))
        axis, first = None, np.stack([np.repeat(np.arange(shape[0]), [each.nnz for each in patterns]), rows])
    return block_diagonal(Parts(FORMATS[axis], first, second, None, shape), patterns[0].device)


def _cached(pattern: Pattern, forms: dict[_Key, _Form], key: _Key, make: Callable[[Entries], _Form]) -> _Form:
    """Return `forms[key]`, made on first use. It is made from the stored entries, so it serves the transpose too."""
    if pattern.plans is None:
        return make(pattern.entries)
    if key not in forms:
        forms[key] = backend_of(pattern.device).memory.once(pattern.arrays[1], make, pattern.entries)
    return forms[key]


def repeated(pattern: Pattern, count: int) -> Pattern:
    """The block-diagonal pattern of `count` copies of `pattern`."""

    def make(entries: Entries) -> Entries:
        first, second = map(to_host, entries.arrays)
        if entries.compressed:
            format, first = "csr", np.broadcast_to(first, (count, first.size))
        else:
            format, first = "coo", np.stack([np.repeat(np.arange(count), first.size), np.tile(first, count)])
        parts = Parts(format, first, np.tile(second, count), None, (count, *entries.shape))
        return block_diagonal(parts, entries.device, kept=entries.plans is not None).entries

    if count == 1:
        return pattern
    return Pattern(_cached(pattern, pattern.entries.block_forms.repeated, count, make), pattern.transposed)


def overlaid(pattern: Pattern, count: int, *, rows: bool = False, columns: bool = False) -> Pattern:
    """A block-diagonal pattern with all its items moved into the same `rows` or `columns`.

    One dense matrix can then be multiplied with every item.
    """
    if count == 1 or not (rows or columns):
        return pattern
    overlays = (columns, rows) if pattern.transposed else (rows, columns)

    def make(entries: Entries) -> Entries:
        compressed, sizes = entries.compressed and not overlays[0], list(entries.shape)
        arrays = [to_host(entries.arrays[0] if compressed else entries.ids(0)), to_host(entries.arrays[1])]
        for axis in (0, 1):
            if overlays[axis]:
                sizes[axis] //= max(count, 1)
                arrays[axis] = arrays[axis] % sizes[axis]
        return _entries(arrays, (sizes[0], sizes[1]), entries.device, compressed, entries.plans is not None)

    return Pattern(_cached(pattern, pattern.entries.block_forms.overlaid, (count, overlays), make), pattern.transposed)


def block_at(pattern: Pattern, count: int, position: int) -> tuple[Pattern, slice]:
    """The pattern of the item at `position` of a block-diagonal pattern, and the slice of the entries that it has."""
    entries, (rows, columns) = pattern.entries, block_shape(Pattern(pattern.entries), count)

    def find_starts(entries: Entries) -> HostArray:
        first, edges = to_host(entries.arrays[0]), np.arange(count + 1, dtype=INT64)
        return first[edges * rows] if entries.compressed else np.searchsorted(first // rows, edges)

    starts = _cached(pattern, entries.block_forms.starts, count, find_starts)
    span, top = slice(*starts[position : position + 2].tolist()), position * rows
    if entries.compressed:
        first = to_host(entries.arrays[0][top : top + rows + 1]) - span.start
    else:
        first = to_host(entries.arrays[0][span]) - top
    second = to_host(entries.arrays[1][span]) - position * columns
    block = _entries((first, second), (rows, columns), entries.device, entries.compressed, True)
    return Pattern(block, pattern.transposed), span
