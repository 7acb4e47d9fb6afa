"""Attention's masks, prepared as dense tiles where neighbouring queries share their keys, and scattered entries."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparseops._backends.cpu import attention as kernels
from sparseops._backends.cpu.attention import BLOCK, TILED_BLOCK_COST, TILED_KEY_COST
from sparseops._backends.cpu.pattern import expand, group
from sparseops._backends.interface import CheckedPattern, Mask, Plans, RowGroups
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import INT64, DType, index_dtype

# With fewer entries, preparing tiles takes longer than many calls would save.
_WORTH_TILING = 1 << 12
# Beside tiles, a scattered entry is taken one head at a time, which costs about this much more than all at once.
_LEFT_OVER_COST = 2
# Rows take narrow heads together, for less than the costs assume. So tiles must promise to be this much faster.
_LEAST_GAIN = 1.5


class Tiles(NamedTuple):
    """For each block of queries, a rising list of keys."""

    indptr: HostArray
    keys: HostArray
    holders: HostArray  # For each key, a bit for each query of the block that attends to it.


class TiledMask:
    """A mask as the attention kernels read it. Each distinct entry is in `tiles`, or else scattered, in `by_query`."""

    def __init__(self, whole: Tiles, shape: tuple[int, int]) -> None:
        dtype, self._keys = whole.indptr.dtype, shape[1]
        starts, indptr = np.empty_like(whole.indptr), np.empty(shape[0] + 1, dtype)
        kernels.split_tiles(whole, (starts, None, None), indptr, None)
        self.tiles, self.by_query = _tiles_for(starts), RowGroups(indptr, np.empty(indptr[-1], dtype), None)
        kernels.split_tiles(whole, self.tiles, indptr, self.by_query.indices)
        self._by_key: RowGroups[HostArray] | None = None

    def by_key(self) -> RowGroups[HostArray]:
        """The scattered entries grouped by key, which only a backward pass needs."""
        if self._by_key is None:
            queries = np.empty_like(self.by_query.indices)
            expand(self.by_query.indptr, queries)
            groups = group(self.by_query.indices, queries, self._keys, True)
            self._by_key = RowGroups(groups.indptr, groups.indices, None)
        return self._by_key


class MaskPlans(Plans):
    """The tiled masks that attention keeps with a pattern, keyed by whether the pattern is transposed."""

    def __init__(self) -> None:
        Plans.__init__(self)
        self.tiled_masks: dict[bool, TiledMask] = {}
        self.tiled_graphs: dict[bool, TiledMask | None] = {}


def tiled_mask(mask: Mask[HostArray]) -> TiledMask:
    """A mask in tiled form, which is cached with a kept pattern.

    A dense mask is read afresh on each call, as nothing could prove that it has not changed.
    """
    if isinstance(mask, np.ndarray) or mask.plans is None:
        return TiledMask(_whole_tiles(mask), mask.shape)
    plans: MaskPlans = mask.plans
    if mask.transposed not in plans.tiled_masks:
        plans.tiled_masks[mask.transposed] = TiledMask(_whole_tiles(mask), mask.shape)
    return plans.tiled_masks[mask.transposed]


def tiled_graph(graph: CheckedPattern[HostArray]) -> TiledMask | None:
    """A graph as a tiled mask whose queries are its destinations, or None if tiles would not be faster."""
    plans: MaskPlans = graph.plans or MaskPlans()
    if graph.transposed not in plans.tiled_graphs:
        plans.tiled_graphs[graph.transposed] = _tile_graph(graph)
    return plans.tiled_graphs[graph.transposed]


def _tile_graph(graph: CheckedPattern[HostArray]) -> TiledMask | None:
    if graph.nnz < _WORTH_TILING or not kernels.shares_keys(graph.groups(1)):
        return None
    sources, destinations = graph.shape
    whole = _tile_entries(graph.groups(0), destinations)
    if np.bitwise_count(whole.holders).sum() < graph.nnz:  # A bit cannot stand for parallel edges.
        return None
    tiled = TiledMask(whole, (destinations, sources))
    blocks, left_over = np.count_nonzero(np.diff(tiled.tiles.indptr)), tiled.by_query.indices.size
    cost = tiled.tiles.keys.size * TILED_KEY_COST + blocks * TILED_BLOCK_COST + left_over * _LEFT_OVER_COST
    return tiled if cost * _LEAST_GAIN < graph.nnz else None


def distinct_entries(mask: Mask[HostArray]) -> tuple[HostArray, HostArray]:
    whole = _whole_tiles(mask)
    blocks = np.empty_like(whole.keys)
    expand(whole.indptr, blocks)
    places, bits = np.nonzero(whole.holders[:, None] & (1 << np.arange(BLOCK, dtype=np.uint32)))
    return blocks[places].astype(INT64) * BLOCK + bits, whole.keys[places].astype(INT64)


def _whole_tiles(mask: Mask[HostArray]) -> Tiles:
    """Tiles that hold every entry of `mask`, before any is split off as scattered."""
    if isinstance(mask, np.ndarray):
        return _count_and_fill(partial(kernels.tile_dense, mask), len(mask), index_dtype(mask.size, *mask.shape))
    return _tile_entries(mask.groups(1), mask.shape[0])


def _tile_entries(by_key: RowGroups[HostArray], queries: int) -> Tiles:
    return _count_and_fill(partial(kernels.tile_entries, by_key, queries), queries, by_key.indptr.dtype)


def _count_and_fill(kernel: Callable[..., None], queries: int, dtype: DType) -> Tiles:
    indptr = np.empty(-(-queries // BLOCK) + 1, dtype)
    kernel((indptr, None, None))
    tiles = _tiles_for(indptr)
    kernel(tiles)
    count = indptr[-1]  # Lower than before, if another thread has cleared some of a dense mask.
    return Tiles(indptr, tiles.keys[:count], tiles.holders[:count])


def _tiles_for(indptr: HostArray) -> Tiles:
    return Tiles(indptr, np.empty(indptr[-1], indptr.dtype), np.empty(indptr[-1], np.uint32))
