"""Sharing out a pattern's rows: the launch side of src_cuda/common/rows.cuh."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparseops._backends.cuda.launch import (
    STEP,
    WARP,
    Field,
    Prepacked,
    divisor,
    indices,
    launch_steps,
    log2_above,
    prepack,
)
from sparseops._backends.cuda.pattern import rows_ended
from sparseops._backends.interface import RowGroups
from sparseops._cuda.array import DeviceArray, empty
from sparseops._cuda.recording import once

# A long row is cut into chunks of entries. Short chunks even out the tasks; long ones leave fewer states to merge.
LOG2_SHORTEST_CHUNK, LOG2_LONGEST_CHUNK = 6, 9
# Between those limits, a pattern has about this many chunks: several for each warp that a large device can run.
LOG2_CHUNKS = 16
# A smaller group reads indices in pieces of less than a cache line.
LOG2_NARROW_GROUP = 3
# Setting up a task takes about as many instructions as this many steps, and each walker pays for it.
SETUP_STEPS = 4
LOG2_WARP = log2_above(WARP)
# A program that multiplies one pattern by more widths than this starts over.
KEPT_PLANS = 64

_BYTE = np.dtype(np.uint8)
_MERGING = struct.pack("qq", LOG2_WARP, True)


class _Rows(NamedTuple):
    chunks: int
    threads: int
    walking: bytes  # The first fields of a `Rows`, for the first launch.
    fields: Prepacked  # The rest, but for the states.


@dataclass(slots=True, eq=False)
class GroupPlans:
    """What a GPU keeps with a grouping of entries, as its `plan`."""

    tiles: tuple[int, Prepacked] | None = None  # `mv`'s number of tiles, and its first fields.
    rows: dict[tuple[int, int], _Rows] = field(default_factory=dict)  # By log2_columns and the number of slices.


def plans_of(groups: RowGroups[DeviceArray]) -> GroupPlans:
    if groups.plan is None:
        groups.plan = GroupPlans()
    return groups.plan


def log2_columns_for(packs: int) -> int:
    """The log2 of the lanes across a row of that many packs: enough to cover it, up to a warp."""
    return min(log2_above(packs), LOG2_WARP)


def log2_chunk_for(nnz: int) -> int:
    """The log2 of a chunk's length, for a pattern of `nnz` entries. Only a longer row is cut."""
    return min(max(log2_above(nnz) - LOG2_CHUNKS, LOG2_SHORTEST_CHUNK), LOG2_LONGEST_CHUNK)


def reduce_rows(
    module: str,
    kernel: str,
    groups: RowGroups[DeviceArray],
    log2_columns: int,
    slices: int,
    state_bytes: int,
    *fields: Field,
) -> None:
    """Launch a kernel whose first field is a `Rows`. `state_bytes` is at least the size of its `State`."""
    known, key = plans_of(groups).rows, (log2_columns, slices)
    if (plan := known.get(key)) is None:
        if len(known) >= KEPT_PLANS:
            known.clear()
        plan = known[key] = once(groups.indptr, _plan_rows, groups, *key)
    chunks, threads, walking, rows = plan
    steps, states = [(kernel, threads, walking)], None
    if chunks:
        states = empty((chunks * (slices << log2_columns) * state_bytes,), _BYTE, groups.indptr)
        steps.append((kernel, chunks * slices * WARP, _MERGING))
    launch_steps(module, steps, rows, states, *fields)


def _plan_rows(groups: RowGroups[DeviceArray], log2_columns: int, slices: int) -> _Rows:
    rows, nnz = groups.indptr.size - 1, groups.indices.size
    log2_chunk = log2_chunk_for(nnz)
    may_be_cut = nnz > 2 << log2_chunk and (groups.longest is None or groups.longest > 1 << log2_chunk)
    chunks = -(-nnz >> log2_chunk) if may_be_cut else 0
    chunk_rows = rows_ended(groups.indptr[:-1], chunks, 1 << log2_chunk) if chunks else None

    def log2_group_with(steps: int) -> int:
        """The log2 of a group's lanes, if each of its walkers is to take that many steps through a mean row."""
        return log2_columns + max((nnz // (rows * STEP * steps)).bit_length() - 1, 0)

    log2_group = min(max(min(log2_group_with(1), LOG2_NARROW_GROUP), log2_group_with(SETUP_STEPS)), LOG2_WARP)
    fields = prepack(indices(groups.indptr), chunk_rows, rows, chunks, log2_chunk, log2_columns, divisor(slices))
    return _Rows(chunks, (chunks + rows) * slices << log2_group, struct.pack("qq", log2_group, False), fields)


def reduce_packs(
    module: str, kernel: str, groups: RowGroups[DeviceArray], packs: int, state_bytes: int, *fields: Field
) -> None:
    """`reduce_rows` with a column for each of a row's packs."""
    log2_columns = log2_columns_for(packs)
    reduce_rows(module, kernel, groups, log2_columns, -(-packs >> log2_columns), state_bytes, *fields)
