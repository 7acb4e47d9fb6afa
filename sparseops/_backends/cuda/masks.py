"""Attention's masks, as their distinct entries."""

from functools import cached_property

from sparseops._backends.cuda.memory import copy_of
from sparseops._backends.cuda.pattern import group, indptr_of, sorted_entries, taken, unravel
from sparseops._backends.cuda.scan import places_where, run_starts
from sparseops._backends.interface import CheckedPattern, Mask, Plans, RowGroups
from sparseops._core.dtypes import INT64, index_dtype
from sparseops._cuda.array import DeviceArray, empty


class PreparedMask:
    """A mask's distinct entries, sorted by query."""

    def __init__(self, queries: DeviceArray, keys: DeviceArray, shape: tuple[int, ...]) -> None:
        self.queries, self._shape = queries, shape
        self.by_query = RowGroups(indptr_of(queries, shape[0], keys.dtype), keys, None)

    @cached_property
    def by_key(self) -> RowGroups[DeviceArray]:
        """The entries grouped by key, which only a backward pass needs."""
        groups = group(self.by_query.indices, self.queries, self._shape[1], True)
        return RowGroups(groups.indptr, groups.indices, None)


class MaskPlans(Plans):
    """A pattern's prepared masks, by whether the pattern is transposed."""

    def __init__(self) -> None:
        super().__init__()
        self.prepared_masks: dict[bool, PreparedMask] = {}


def prepared_mask(mask: Mask[DeviceArray]) -> PreparedMask:
    """A mask's distinct entries.

    Counting them waits for the device: once for a pattern, and on each call for a dense mask.
    """
    if isinstance(mask, DeviceArray):
        return _from_dense(mask)
    plans: MaskPlans = mask.plans or MaskPlans()
    if mask.transposed not in plans.prepared_masks:
        plans.prepared_masks[mask.transposed] = _from_pattern(mask)
    return plans.prepared_masks[mask.transposed]


def distinct_entries(mask: Mask[DeviceArray]) -> tuple[DeviceArray, DeviceArray]:
    prepared = prepared_mask(mask)
    return copy_of(prepared.queries, INT64), copy_of(prepared.by_query.indices, INT64)


def _from_dense(mask: DeviceArray) -> PreparedMask:
    """Prepare a dense mask from a copy, which no other thread can change between counting and listing its entries."""
    places = places_where(copy_of(mask, mask.dtype), True)
    queries, keys = (empty(places.shape, index_dtype(*mask.shape, places.size), mask) for _ in range(2))
    unravel(places, mask.shape[1], queries, keys)
    return PreparedMask(queries, keys, mask.shape)


def _from_pattern(mask: CheckedPattern[DeviceArray]) -> PreparedMask:
    queries, keys, _ = sorted_entries(mask, 0)
    firsts = run_starts(queries, keys, keys.dtype)[:-1]
    if firsts.size < mask.nnz:
        queries, keys = taken(queries, firsts), taken(keys, firsts)
    return PreparedMask(queries, keys, mask.shape)
