"""Launches of the kernels in src_cuda/products."""

from sparseops._backend import Factor, Features, View
from sparseops._broadcast import LoopNest
from sparseops._cuda.array import DeviceArray
from sparseops._cuda.launch import (
    STEP,
    VECTOR_BYTES,
    WARP,
    Field,
    Prepacked,
    divisor,
    indices,
    launch,
    launch_steps,
    log2_above,
    nest,
    pack_size,
    prepack,
    variant,
)
from sparseops._cuda.libraries import PYCUDA
from sparseops._cuda.pattern import rows_ended
from sparseops._cuda.rows import LOG2_WARP, planned, reduce_packs
from sparseops._cuda.runtime import BLOCK
from sparseops._dtypes import accumulator

# The items in a block's tile, as in src_cuda/products/mv.cu.
MV_TILE = 7 * BLOCK
# The lanes of a dot product read this many adjacent bytes, a cache line. More lanes need more shuffles.
DOT_BYTES = 128
# A longer dot product gets more lanes, so that each makes about this many loads from a row.
DOT_LOADS = 4

_ONE_POSITION = LoopNest((1,), ((0,), (0,)))


def mv(a: Factor, x: DeviceArray, out: DeviceArray) -> None:
    tiles, matrix = planned(a.view, _plan_tiles)
    # This is small and never leaves the default stream, so the pool is quicker than the caller's library.
    parts = PYCUDA.allocate(out.memory.gpu, (tiles, 2), accumulator(out.dtype))
    steps = [(variant("mv", out.dtype), tiles * BLOCK, b"")]
    if tiles > 1:
        steps.append((variant("mv_join", out.dtype), (tiles - 1) * WARP, b""))
    launch_steps("mv", steps, matrix, a.values, x, x.strides[0], out, parts)


def _plan_tiles(view: View) -> tuple[int, Prepacked]:
    items = view.indptr.size - 1 + view.indices.size
    tiles = -(-items // MV_TILE)
    tile_rows = rows_ended(view.indptr, tiles + 1, MV_TILE, ends_are_items=True)
    return tiles, prepack(indices(view.indptr), indices(view.indices), tile_rows, tiles, items)


def matmul(a: Factor, x: DeviceArray, out: DeviceArray) -> None:
    batch, _, width = out.shape
    if batch == width == 1:
        mv(a, x.strided(x.shape[1:2], x.strides[1:2]), out)
        return
    pack = pack_size(x, out)
    dense = x, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize, batch, divisor(width // pack)
    state_bytes = pack * accumulator(out.dtype).itemsize
    fields = indices(a.view.indices), a.values, *dense, out
    reduce_packs("matmul", variant("matmul", out.dtype, pack), a.view, batch * width // pack, state_bytes, *fields)


def masked_matmul(x: DeviceArray, rows: DeviceArray, y: DeviceArray, cols: DeviceArray, out: DeviceArray) -> None:
    dot(x, rows, y, cols, Features(_ONE_POSITION, x.shape[1]), out)


def operand(array: DeviceArray | None, ids: DeviceArray | None, is_splat: bool = False) -> Field:
    """An `Operand`."""
    return *indices(ids), array, 0 if array is None else array.strides[0] // array.itemsize, is_splat


def dot(
    x: DeviceArray,
    x_ids: DeviceArray | None,
    y: DeviceArray,
    y_ids: DeviceArray | None,
    how: Features,
    out: DeviceArray,
) -> None:
    """Sum each run of products of gathered rows."""
    pack = pack_size(x, y) if how.depth * out.itemsize % VECTOR_BYTES == 0 else 1
    packs = how.depth // pack
    lanes = max(min(packs, DOT_BYTES // (pack * out.itemsize)), packs // DOT_LOADS)
    log2_group = min(log2_above(lanes), LOG2_WARP)
    positions = divisor(out.size // out.shape[0]), nest(how.nest.sizes, *how.nest.strides)
    fields = operand(x, x_ids), operand(y, y_ids), out, out.size, how.depth, log2_group, positions
    launch("masked_matmul", variant("dot", out.dtype, pack), -(-out.size // STEP) << log2_group, fields)
