"""The kernels of src_c/tiles, and the forms of a pattern that they read."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t

from sparseops._backends.cpu.products cimport epilogue_in, so_epilogue, step
from sparseops._backends.cpu.runtime cimport (
    SO_AVX2, address, check_interrupt, dtype_code, empty, isa, narrowed, require_memory, so_team, team)

cnp.import_array()


cdef extern from "tiles/tiles.h" nogil:
    enum: CACHE_LINE, OFFSET_GROUP, PLAN_PADDING

    ctypedef enum so_tile_use:
        SO_NARROW_PRODUCT, SO_WIDE_PRODUCT, SO_TRANSPOSED_PRODUCT

    ctypedef struct so_rows:
        const int32_t *indptr
        const int32_t *indices
        int64_t rows, columns

    ctypedef struct so_tally:
        int64_t tiles, segments, offsets

    ctypedef struct so_tile:
        pass

    ctypedef struct so_segment:
        pass

    ctypedef struct so_plan:
        so_rows pattern
        int64_t band
        so_tally *before
        so_tile *tiles
        so_segment *segments
        uint8_t *offsets

    ctypedef struct so_bitmap:
        so_rows pattern
        uint64_t *words

    ctypedef struct so_offsets:
        so_rows pattern
        uint8_t *bytes

    ctypedef struct so_window_axis:
        int64_t size, stride, taps, step, dilation, padding, outputs

    ctypedef struct so_windows:
        int64_t channels
        so_window_axis down, across

    ctypedef struct so_strided:
        void *data
        int64_t item, row, column

    ctypedef struct so_tiles_kernels:
        int64_t row_bytes
        bint (*matmul)(
            const so_team *, const so_plan *, const void *, so_strided, const so_windows *, int64_t, int64_t,
            const so_epilogue *, so_strided) noexcept nogil
        bint (*masked_matmul)(const so_team *, const so_plan *, so_strided, so_strided, int64_t, void *) noexcept nogil
        double bitmap_density
        bint (*bitmap_mv)(
            const so_team *, const so_bitmap *, const void *, const void *, const so_epilogue *, void *) noexcept nogil
        bint (*offset_mv)(
            const so_team *, const so_offsets *, const void *, const void *, const so_epilogue *, void *) noexcept nogil

    const so_tiles_kernels ***so_tiles

    int64_t strips_of(const so_rows *)
    int64_t words_of(const so_rows *)
    bint so_tiles_pay(const so_rows *, so_tile_use)
    int64_t so_band_for(const so_rows *, int64_t)
    bint so_measure_tiles(const so_team *, so_plan *)
    void so_cut_tiles(const so_team *, const so_plan *)
    bint so_bitmap_pays(const so_rows *, double)
    bint so_mark_entries(const so_team *, const so_bitmap *)
    bint so_offsets_pay(const so_rows *)
    void so_encode_offsets(const so_team *, const so_offsets *)


cdef enum:
    # Each panel of the depth is one addition to a masked product's totals. Longer chains of those lose accuracy.
    MOST_MASKED_DEPTH = 1 << 16


cdef cnp.dtype BYTE = np.dtype(np.uint8)


cdef void *allocate(list memory, int64_t size) except NULL:
    """Allocate `size` bytes, which last as long as the list `memory`."""
    memory.append(empty((size,), BYTE))
    return address(memory[-1])


cdef const so_tiles_kernels *kernels_for(int build, cnp.dtype dtype) except? NULL:
    """The tile kernels of a build for `dtype`, or NULL if that is complex or an integer."""
    return so_tiles[build][dtype_code(dtype)]


cdef int64_t panel_bytes(int64_t width, cnp.dtype dtype) except -1:
    """The bytes of a panel's row, in whole cache lines, for dense rows of `width` items; 0 if `dtype` has no tiles."""
    cdef const so_tiles_kernels *kernels = kernels_for(isa, dtype)
    cdef int64_t line = CACHE_LINE, lines = (max(width, 1) * max(dtype.itemsize, 4) + line - 1) // line
    return 0 if kernels == NULL else min(lines * line, kernels.row_bytes)


cdef so_tile_use use_of(int64_t row_bytes) noexcept:
    return SO_NARROW_PRODUCT if row_bytes <= 2 * <int>CACHE_LINE else SO_WIDE_PRODUCT


cdef so_strided strided(cnp.ndarray array) noexcept:
    """The address and strides of a matrix or a stack. A single column's stride may be anything, and is taken as 1."""
    cdef int axis = array.ndim - 2
    return so_strided(
        address(array), step(array, 0) if axis else 0, step(array, axis),
        step(array, axis + 1) if array.shape[axis + 1] > 1 else 1)


cdef so_window_axis window_axis(cnp.ndarray images, cnp.ndarray out, int axis, window) except *:
    return so_window_axis(
        images.shape[axis], step(images, axis), window.taps, window.step, window.dilation, window.before,
        out.shape[axis])


cdef bint keeps_pixels(const so_window_axis *axis) noexcept:
    return axis.taps == 1 and axis.step == 1 and axis.outputs == axis.size


cdef bint is_own_windows(const so_windows *windows, so_strided image) noexcept:
    """Whether an image can be read in place as the matrix of its windows, contiguous along one axis."""
    cdef bint is_matrix = windows.down.stride == windows.across.size * image.column and 1 in (image.row, image.column)
    return is_matrix and keeps_pixels(&windows.down) and keeps_pixels(&windows.across)


@cython.final
cdef class Tiles:
    """A pattern cut into tiles. Dense operands are contiguous along one of their last two axes."""

    cdef so_plan plan
    cdef list memory

    def matmul(self, cnp.ndarray values, cnp.ndarray x, cnp.ndarray out, epilogue):
        """out = matrix @ x, for a matrix x or a stack of them."""
        cdef int64_t items = x.shape[0] if x.ndim == 3 else 1, width = x.shape[x.ndim - 1]
        cdef const so_tiles_kernels *kernels = kernels_for(narrowed(isa, out, width), out.dtype)
        cdef so_strided dense = strided(x), result = strided(out)
        cdef so_epilogue room
        cdef const so_epilogue *last_step = epilogue_in(&room, epilogue, out)
        cdef bint done
        with nogil:
            done = kernels.matmul(team, &self.plan, address(values), dense, NULL, items, width, last_step, result)
        require_memory(done)

    def convolve(self, cnp.ndarray values, cnp.ndarray images, windows, epilogue, cnp.ndarray out):
        """out = matrix @ the windows of each image. The last two axes of `out` can be read as one."""
        cdef int64_t items = images.shape[0], width = out.shape[2] * out.shape[3]
        cdef const so_tiles_kernels *kernels = kernels_for(narrowed(isa, out, width), out.dtype)
        cdef so_windows geometry
        geometry.channels = images.shape[1]
        geometry.down = window_axis(images, out, 2, windows[0])
        geometry.across = window_axis(images, out, 3, windows[1])
        cdef so_strided dense = so_strided(address(images), step(images, 0), step(images, 1), step(images, 3))
        cdef so_strided result = so_strided(address(out), step(out, 0), step(out, 1), step(out, 3))
        cdef const so_windows *unfolding = NULL if is_own_windows(&geometry, dense) else &geometry
        cdef so_epilogue room
        cdef const so_epilogue *last_step = epilogue_in(&room, epilogue, out)
        cdef bint done
        with nogil:
            done = kernels.matmul(team, &self.plan, address(values), dense, unfolding, items, width, last_step, result)
        require_memory(done)

    def masked_matmul(self, cnp.ndarray x, cnp.ndarray y, cnp.ndarray out):
        """out[e] = x[the row of e] . y[the column of e]"""
        cdef int64_t depth = x.shape[1]
        cdef const so_tiles_kernels *kernels = kernels_for(narrowed(isa, out, depth), out.dtype)
        cdef so_strided lhs = strided(x), rhs = strided(y)
        cdef bint done
        if not depth:
            out.fill(0)
            return
        with nogil:
            done = kernels.masked_matmul(team, &self.plan, lhs, rhs, depth, address(out))
        require_memory(done)


cdef Tiles cut(so_rows pattern, int64_t band):
    """A pattern cut into tiles of `band` columns, or None unless every row's columns rise."""
    cdef Tiles tiles = Tiles()
    cdef so_plan *plan = &tiles.plan
    cdef int64_t strips = strips_of(&pattern)
    cdef bint is_sorted
    tiles.memory, plan.pattern, plan.band = [], pattern, band
    plan.before = <so_tally *>allocate(tiles.memory, (strips + 1) * sizeof(so_tally))
    with nogil:
        is_sorted = so_measure_tiles(team, plan)
    check_interrupt()
    if not is_sorted:
        return None
    cdef so_tally total = plan.before[strips]
    plan.tiles = <so_tile *>allocate(tiles.memory, total.tiles * sizeof(so_tile))
    plan.segments = <so_segment *>allocate(tiles.memory, (total.segments + <int>PLAN_PADDING) * sizeof(so_segment))
    plan.offsets = <uint8_t *>allocate(tiles.memory, total.offsets + <int>PLAN_PADDING)
    with nogil:
        so_cut_tiles(team, plan)
    check_interrupt()
    return tiles


cdef class VectorForm:
    """A form of a pattern for its products with one vector."""

    cdef list memory

    cdef bint run(self, const void *values, const void *x, const so_epilogue *epilogue, cnp.ndarray out) except -1:
        """out = matrix @ x. Returns False if memory ran out."""
        raise NotImplementedError


@cython.final
cdef class Bitmap(VectorForm):
    """A pattern as one bit for each position of the matrix, which is set where there is an entry."""

    cdef so_bitmap bitmap

    cdef bint run(self, const void *values, const void *x, const so_epilogue *epilogue, cnp.ndarray out) except -1:
        cdef const so_tiles_kernels *kernels = kernels_for(isa, out.dtype)
        cdef bint done
        with nogil:
            done = kernels.bitmap_mv(team, &self.bitmap, values, x, epilogue, address(out))
        return done


@cython.final
cdef class Offsets(VectorForm):
    """A pattern with a byte for each entry: its column's offset from that of an earlier entry, where that fits."""

    cdef so_offsets offsets

    cdef bint run(self, const void *values, const void *x, const so_epilogue *epilogue, cnp.ndarray out) except -1:
        cdef const so_tiles_kernels *kernels = kernels_for(min(isa, <int>SO_AVX2), out.dtype)
        cdef bint done
        with nogil:
            done = kernels.offset_mv(team, &self.offsets, values, x, epilogue, address(out))
        return done


cdef Offsets encoded(so_rows pattern):
    cdef Offsets made = Offsets()
    made.memory, made.offsets.pattern = [], pattern
    made.offsets.bytes = <uint8_t *>allocate(made.memory, <int64_t>pattern.indptr[pattern.rows] + <int>OFFSET_GROUP)
    with nogil:
        so_encode_offsets(team, &made.offsets)
    check_interrupt()
    return made


cdef Bitmap marked(so_rows pattern):
    """A pattern as a bitmap, or None unless every row's columns rise."""
    cdef Bitmap made = Bitmap()
    cdef bint is_sorted
    made.memory, made.bitmap.pattern = [], pattern
    made.bitmap.words = <uint64_t *>allocate(made.memory, pattern.rows * words_of(&pattern) * sizeof(uint64_t))
    with nogil:
        is_sorted = so_mark_entries(team, &made.bitmap)
    check_interrupt()
    return made if is_sorted else None


@cython.final
cdef class Tiling:
    """Chooses among the forms of a pattern that is grouped by row, with 32-bit indices, and makes each on first use.

    Threads may race to make one. Each stores a finished, equal form.
    """

    cdef so_rows pattern
    cdef object groups
    cdef dict verdicts, bands, forms

    def __init__(self, groups, int64_t columns):
        self.groups, self.verdicts, self.bands, self.forms = groups, {}, {}, {}
        self.pattern = so_rows(
            <int32_t *>address(groups.indptr), <int32_t *>address(groups.indices), len(groups.indptr) - 1, columns)

    cdef bint pays(self, so_tile_use use) except -1:
        if use not in self.verdicts:
            self.verdicts[use] = so_tiles_pay(&self.pattern, use)
        return self.verdicts[use]

    cdef Tiles tiles_for(self, int64_t row_bytes):
        if row_bytes not in self.bands:
            self.bands[row_bytes] = so_band_for(&self.pattern, row_bytes)
        band = self.bands[row_bytes]
        if band not in self.forms:
            self.forms[band] = cut(self.pattern, band)
        return self.forms[band]

    cdef VectorForm for_vector(self, cnp.dtype dtype, bint is_constant):
        """The form for products with one vector of `dtype`, or None if other kernels are faster."""
        cdef const so_tiles_kernels *kernels = kernels_for(isa, dtype)
        if kernels == NULL:
            return None
        if kernels.bitmap_mv != NULL and so_bitmap_pays(&self.pattern, kernels.bitmap_density):
            if Bitmap not in self.forms:
                self.forms[Bitmap] = marked(self.pattern)
            return self.forms[Bitmap]
        if is_constant:  # Such values are repacked in slices, which are faster than offsets.
            return None
        if Offsets not in self.forms:
            self.forms[Offsets] = encoded(self.pattern) if so_offsets_pay(&self.pattern) else None
        return self.forms[Offsets]

    def for_convolution(self, int64_t windows, cnp.dtype dtype):
        """The tiles for images with `windows` windows, or None if there can be none. They beat copying windows."""
        cdef int64_t row_bytes = panel_bytes(windows, dtype)
        return self.tiles_for(row_bytes) if row_bytes else None

    def for_masked_matmul(self, int64_t depth, cnp.dtype dtype):
        """The tiles for a masked product of operands with `depth` columns, or None if other kernels are faster."""
        cdef int64_t row_bytes = panel_bytes(depth, dtype) if depth <= MOST_MASKED_DEPTH else 0
        # A dot product costs other kernels more, so narrow panels gain as much as the widest do.
        return self.tiles_for(row_bytes) if row_bytes and self.pays(use_of(panel_bytes(INT32_MAX, dtype))) else None

    def for_matmul(self, cnp.ndarray out):
        """The tiles for a result that is a matrix or a stack of them, or None if other kernels are faster."""
        cdef int64_t row_bytes = panel_bytes(out.shape[out.ndim - 1], out.dtype)
        cdef bint pays = row_bytes and (
            self.pays(use_of(row_bytes)) or not cnp.PyArray_IS_C_CONTIGUOUS(out) and self.pays(SO_TRANSPOSED_PRODUCT))
        return self.tiles_for(row_bytes) if pays else None

    def multiply(self, cnp.ndarray values, bint is_constant, cnp.ndarray x, cnp.ndarray out, epilogue):
        """out = matrix @ x, if one of these forms is faster than `Gather`'s kernels. Returns whether it was done."""
        cdef so_epilogue room
        if x.ndim > 1 and x.shape[x.ndim - 1] > 1:
            tiles = self.for_matmul(out)
            if tiles is not None:
                tiles.matmul(values, x, out, epilogue)
            return tiles is not None
        cdef bint is_vector = cnp.PyArray_SIZE(x) == self.pattern.columns
        cdef VectorForm form = self.for_vector(out.dtype, is_constant) if is_vector else None
        if form is not None:
            x = cnp.PyArray_GETCONTIGUOUS(x)
            require_memory(form.run(address(values), address(x), epilogue_in(&room, epilogue, out), out))
        return form is not None
