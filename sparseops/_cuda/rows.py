"""Sharing out a view's rows: the launch side of src_cuda/common/rows.cuh."""

import numpy as np

from sparseops._backend import View
from sparseops._cuda.array import DeviceArray, empty
from sparseops._cuda.launch import STEP, WARP, Field, divisor, indices, launch, log2_above
from sparseops._cuda.pattern import rows_ended
from sparseops._dtypes import INT64

# A long row is cut into chunks of entries. Short chunks even out the tasks; long ones leave fewer states to merge.
LOG2_SHORTEST_CHUNK, LOG2_LONGEST_CHUNK = 6, 9
# Between those limits, a view has about this many chunks: several for each warp that a large device can run.
LOG2_CHUNKS = 15
LOG2_WARP = log2_above(WARP)


def split_rows(view: View, count: int, step: int, *, ends_are_items: bool = False) -> DeviceArray:
    """`rows_ended` at `count` positions, worked out once for each view."""
    plans = view.plan or {}
    if (step, ends_are_items) not in plans:
        rows = empty((count,), INT64, view.indptr)
        rows_ended(view.indptr, rows, step, ends_are_items=ends_are_items)
        view.plan = plans = {**plans, (step, ends_are_items): rows}
    return plans[step, ends_are_items]


def log2_columns_for(packs: int) -> int:
    """A group is as wide as a row of that many packs, up to a warp."""
    return min(log2_above(packs), LOG2_WARP)


def reduce_rows(
    module: str, kernel: str, view: View, log2_columns: int, slices: int, state_bytes: int, *fields: Field
) -> None:
    """Launch a kernel whose first field is a `Rows`. `state_bytes` is at least the size of its `State`."""
    rows, nnz = view.indptr.size - 1, view.indices.size
    log2_chunk = min(max(log2_above(nnz) - LOG2_CHUNKS, LOG2_SHORTEST_CHUNK), LOG2_LONGEST_CHUNK)
    # As many walkers as the mean row gives a full step each.
    log2_group = min(log2_columns + max((nnz // (rows * STEP)).bit_length() - 1, 0), LOG2_WARP)
    chunks, chunk_rows, states = 0, None, None
    if nnz > 2 << log2_chunk:
        chunks = -(-nnz >> log2_chunk)
        chunk_rows = split_rows(view, chunks, 1 << log2_chunk)
        states = empty((chunks, slices << log2_columns, state_bytes), np.dtype(np.uint8), view.indptr)
    shape = (
        indices(view.indptr),
        chunk_rows,
        states,
        rows,
        chunks,
        log2_chunk,
        log2_columns,
        log2_group,
        divisor(slices),
    )
    launch(module, kernel, (chunks + rows) * slices << log2_group, shape, False, fields)
    if chunks:
        launch(module, kernel, chunks * slices << log2_group, shape, True, fields)


def reduce_packs(module: str, kernel: str, view: View, packs: int, state_bytes: int, *fields: Field) -> None:
    """`reduce_rows` with a column for each of a row's packs."""
    log2_columns = log2_columns_for(packs)
    reduce_rows(module, kernel, view, log2_columns, -(-packs >> log2_columns), state_bytes, *fields)
