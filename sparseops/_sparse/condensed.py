"""Dropping the unused ids of an axis, for operations that would otherwise keep a table with a place for each id."""

from sparseops._backends.dispatch import backend_of
from sparseops._backends.layout import take
from sparseops._core.arrays import Dense
from sparseops._sparse.pattern import Pattern

# Renumbering an entry costs as much as this many places of a table.
_IDS_PER_ENTRY = 32
# Prepared patterns cache their tables, but a joint renumbering runs on every call. It pays only above this many ids.
_KEPT_IDS = 1 << 24


def condensed_index(index: Dense, size: int) -> tuple[Dense, int]:
    """Renumber an index into `size` groups if nearly all of them are empty. Return the index and its group count."""
    kernels = backend_of(index.device).entries
    if size <= kernels.FEW_IDS + _IDS_PER_ENTRY * index.size:
        return index, size
    found = kernels.renumbered([index])
    return found.ids[0], found.distinct.size


def _is_mostly_unused(*axes: tuple[Pattern, int]) -> bool:
    """Whether axes that hold the same ids are worth condensing. Each is given as a pattern, and 0 or 1."""
    size, few = axes[0][0].shape[axes[0][1]], backend_of(axes[0][0].device).entries.FEW_IDS
    if size <= few:
        return False
    entries, allowance = 0, _KEPT_IDS if len(axes) > 1 else few
    for pattern, axis in axes:
        if pattern.compressed_axis == axis:  # Its indptr is such a table.
            return False
        entries, allowance = entries + pattern.nnz, few if pattern.plans is None else allowance
    return size > allowance + _IDS_PER_ENTRY * entries


def condensed(*axes: tuple[Pattern, int]) -> list[Pattern]:
    """Drop the ids that no pattern uses on its given axis, if nearly all are unused. Entries keep their order."""
    patterns = [pattern for pattern, _ in axes]
    if not _is_mostly_unused(*axes):
        return patterns
    forms = [pattern.entries.condensed(axis ^ pattern.transposed) for pattern, axis in axes]
    parts = [entries for entries, _ in forms]
    if any(ids is not forms[0][1] for _, ids in forms):
        union = backend_of(patterns[0].device).entries.renumbered([ids for _, ids in forms])
        for i, (pattern, axis) in enumerate(axes):
            ids = take(union.ids[i], parts[i].ids(axis ^ pattern.transposed))
            parts[i] = parts[i].with_ids(axis ^ pattern.transposed, ids, union.distinct.size, kept=False)
    return [Pattern(entries, pattern.transposed) for entries, pattern in zip(parts, patterns, strict=True)]
