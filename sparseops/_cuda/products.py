"""Launches of the kernels in src_cuda/products."""

from sparseops._backend import Factor, Features
from sparseops._broadcast import LoopNest
from sparseops._cuda.array import DeviceArray, empty
from sparseops._cuda.launch import (
    STEP,
    VECTOR_BYTES,
    WARP,
    Field,
    divisor,
    indices,
    launch,
    log2_above,
    nest,
    pack_size,
    variant,
)
from sparseops._cuda.rows import LOG2_WARP, reduce_packs, split_rows
from sparseops._cuda.runtime import BLOCK
from sparseops._dtypes import accumulator

# The items in a block's tile, as in src_cuda/products/mv.cu.
MV_TILE = 7 * BLOCK
# The lanes of a dot product read this many adjacent bytes, a cache line. More lanes need more shuffles.
DOT_BYTES = 128
# A longer dot product gets more lanes, so that each makes about this many loads from a row.
DOT_LOADS = 4


def mv(a: Factor, x: DeviceArray, out: DeviceArray) -> None:
    view = a.view
    items = out.size + view.indices.size
    tiles = -(-items // MV_TILE)
    tile_rows = split_rows(view, tiles + 1, MV_TILE, ends_are_items=True)
    parts = empty((tiles, 2), accumulator(out.dtype), out)
    matrix = indices(view.indptr), indices(view.indices), a.values
    fields = matrix, x, x.strides[0], out, tile_rows, parts, tiles, items
    launch("mv", variant("mv", out), tiles * BLOCK, fields)
    if tiles > 1:
        launch("mv", variant("mv_join", out), (tiles - 1) * WARP, fields)


def matmul(a: Factor, x: DeviceArray, out: DeviceArray) -> None:
    batch, _, width = out.shape
    if batch == width == 1:
        mv(a, x.strided(x.shape[1:2], x.strides[1:2]), out)
        return
    pack = pack_size(x, out)
    dense = x, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize, batch, divisor(width // pack)
    state_bytes = pack * accumulator(out.dtype).itemsize
    fields = indices(a.view.indices), a.values, dense, out
    reduce_packs("matmul", variant("matmul", out, pack), a.view, batch * width // pack, state_bytes, fields)


def masked_matmul(x: DeviceArray, rows: DeviceArray, y: DeviceArray, cols: DeviceArray, out: DeviceArray) -> None:
    dot(x, rows, y, cols, Features(LoopNest((1,), ((0,), (0,))), x.shape[1]), out)


def operand(array: DeviceArray | None, ids: DeviceArray | None, is_splat: bool = False) -> Field:
    """An `Operand`."""
    return indices(ids), array, 0 if array is None else array.strides[0] // array.itemsize, is_splat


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
    launch("masked_matmul", variant("dot", out, pack), -(-out.size // STEP) << log2_group, fields)
