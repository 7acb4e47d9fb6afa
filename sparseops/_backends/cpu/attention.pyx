"""The kernels of src_c/attention.

An operand is (*planes, rows, items), with contiguous rows. Tiles are (indptr, keys, holders).
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from sparseops._backends.cpu.products cimport bool, so_array, so_view, step, view_of
from sparseops._backends.cpu.runtime cimport (
    address, build_for, check_interrupt, dtype_code, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "attention/attention.h" nogil:
    enum:
        SO_FLOAT32, SO_BLOCK, SO_TILED_KEY_COST, SO_TILED_BLOCK_COST

    ctypedef struct so_tiles:
        void *indptr
        void *keys
        uint32_t *holders

    ctypedef struct so_planes:
        void *data
        const int64_t *starts
        int64_t row

    ctypedef struct so_attend:
        so_view by_query
        so_tiles tiles
        int64_t planes, sharing, heads, depth, width
        so_planes query, key, value, out, softmax
        so_array bias
        double scale, dropout
        uint64_t seed

    ctypedef struct so_gradients:
        so_view by_key
        so_planes out, query, key, value
        void *bias

    ctypedef struct so_attention_kernels:
        bint (*forward)(const so_team *, const so_attend *) noexcept nogil
        bint (*backward)(const so_team *, const so_attend *, const so_gradients *) noexcept nogil
        void (*survivors)(
            const so_team *, const void *, const void *, int64_t, int64_t, double, uint64_t, bool *) noexcept nogil
        bint (*tile_entries)(const so_view *, const so_tiles *) noexcept nogil
        void (*tile_dense)(const uint8_t *, int64_t, int64_t, int64_t, const so_tiles *) noexcept nogil
        void (*split_tiles)(const so_tiles *, int64_t, const so_tiles *, void *, void *) noexcept nogil
        bint (*shares_keys)(const so_view *) noexcept nogil

    const so_attention_kernels ***so_attention


BLOCK, TILED_KEY_COST, TILED_BLOCK_COST = SO_BLOCK, SO_TILED_KEY_COST, SO_TILED_BLOCK_COST
cdef int64_t ONLY_START = 0


cdef const so_attention_kernels *mask_kernels(cnp.ndarray indptr) noexcept nogil:
    return so_attention[build_for(indptr)][<int>SO_FLOAT32]


cdef so_tiles tiles_of(tiles) except *:
    if tiles is None:
        return so_tiles(NULL, NULL, NULL)
    return so_tiles(address(tiles[0]), address(tiles[1]), <uint32_t *>address(tiles[2]))


def tile_entries(by_key, int64_t queries, tiles):
    cdef so_view view = view_of(by_key, queries)
    cdef so_tiles target = tiles_of(tiles)
    cdef const so_attention_kernels *kernels = mask_kernels(tiles[0])
    cdef bint done
    with nogil:
        done = kernels.tile_entries(&view, &target)
    require_memory(done)


def tile_dense(cnp.ndarray mask, tiles):
    cdef so_tiles target = tiles_of(tiles)
    cdef const so_attention_kernels *kernels = mask_kernels(tiles[0])
    with nogil:
        kernels.tile_dense(<uint8_t *>address(mask), mask.shape[0], mask.shape[1], mask.strides[0], &target)


def split_tiles(tiles, kept, cnp.ndarray indptr, cnp.ndarray indices):
    cdef so_tiles source = tiles_of(tiles), target = tiles_of(kept)
    with nogil:
        mask_kernels(indptr).split_tiles(&source, indptr.shape[0] - 1, &target, address(indptr), address(indices))


def shares_keys(by_query):
    cdef so_view view = view_of(by_query, 0)
    return mask_kernels(by_query.indptr).shares_keys(&view)


def survivors(cnp.ndarray queries, cnp.ndarray keys, double dropout, uint64_t seed, cnp.ndarray out):
    with nogil:
        mask_kernels(keys).survivors(
            team, address(queries), address(keys), out.shape[0], out.shape[1], dropout, seed, <bool *>address(out))
    check_interrupt()


cdef int64_t plane_count(cnp.ndarray operand) noexcept:
    return cnp.PyArray_MultiplyList(operand.shape, operand.ndim - 2)


cdef so_planes planes_of(cnp.ndarray operand, list tables) except *:
    """An operand as a stack of matrices. Where each begins is added to `tables`, which the caller keeps alive."""
    if operand is None:
        return so_planes(NULL, NULL, 0)
    if operand.ndim == 2:
        return so_planes(address(operand), &ONLY_START, step(operand, 0))
    tables.append(np.zeros(plane_count(operand), np.int64))
    cdef int64_t *starts = <int64_t *>address(tables[-1])
    cdef int64_t i, filled = 1
    cdef int axis
    for axis in range(operand.ndim - 3, -1, -1):
        for i in range(filled, filled * operand.shape[axis]):
            starts[i] = starts[i - filled] + step(operand, axis)
        filled *= operand.shape[axis]
    return so_planes(address(operand), starts, step(operand, operand.ndim - 2))


cdef class Call:
    """The operands of attention's forward and backward passes.

    There is at least one plane and one head. `bias` is (entries, heads or 1).
    """

    cdef so_attend job
    cdef const so_attention_kernels *kernels
    cdef const so_attention_kernels *forward_kernels
    cdef list kept_alive

    def __init__(
        self, by_query, tiles, cnp.ndarray query, cnp.ndarray key, cnp.ndarray value, cnp.ndarray out,
        cnp.ndarray softmax, double scale, int64_t heads=1, cnp.ndarray bias=None, double dropout=0, uint64_t seed=0,
    ):
        cdef list alive = [by_query, tiles, query, key, value, bias, out, softmax]
        cdef int64_t depth = key.shape[key.ndim - 1] // heads, width = value.shape[value.ndim - 1] // heads
        cdef so_array biases = so_array(NULL, 0, 0, False)
        cdef int build = build_for(by_query.indptr)
        if bias is not None:
            biases = so_array(address(bias), step(bias, 0), step(bias, 1) if bias.shape[1] > 1 else 0, False)
        cdef int code = dtype_code(<cnp.dtype>cnp.PyArray_DESCR(key))
        cdef int narrow = narrowed(build, key, max(depth, width)) if tiles is None else build
        # The forward pass can fill a vector with two heads: see src_c/attention/unshifted.h.
        cdef bint pairs_heads = bias is None and heads % 4 == 0 and depth == width == 32 // max(key.itemsize, 4)
        self.forward_kernels = so_attention[build if pairs_heads else narrow][code]
        self.kernels, self.kept_alive = so_attention[narrow][code], alive
        self.job = so_attend(
            view_of(by_query, key.shape[key.ndim - 2]), tiles_of(tiles), plane_count(query),
            plane_count(query) // plane_count(key), heads, depth, width, planes_of(query, alive),
            planes_of(key, alive), planes_of(value, alive), planes_of(out, alive), planes_of(softmax, alive), biases,
            scale, dropout, seed)

    def forward(self):
        cdef bint done
        with nogil:
            done = self.forward_kernels.forward(team, &self.job)
        require_memory(done)

    def backward(self, by_key, to_out, to_query, to_key, to_value, cnp.ndarray to_bias):
        cdef list alive = self.kept_alive
        cdef so_gradients gradients = so_gradients(
            view_of(by_key, self.job.by_query.rows), planes_of(to_out, alive), planes_of(to_query, alive),
            planes_of(to_key, alive), planes_of(to_value, alive), address(to_bias))
        cdef bint done
        with nogil:
            done = self.kernels.backward(team, &self.job, &gradients)
        require_memory(done)
