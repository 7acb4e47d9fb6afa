/* Products for patterns whose entries lie close together: pruned weights, bands and blocks.
 *
 * Values are in the order of the pattern's rows. Strides count items, no size is 0, and an epilogue may be
 * NULL. A function that returns false ran out of memory, and wrote nothing. */
#pragma once

#include "plan.h"
#include "products/epilogue.h"

/* A dense matrix, or a stack of them. The stride of its rows or of its columns is 1. */
typedef struct {
    void *data;
    int64_t item, row, column;
} so_strided;

/* A convolution along one axis of an image. Every position, also in the padding, is below 2^30. */
typedef struct {
    int64_t size, stride;                  /* The image's. The stride is not negative. */
    int64_t taps, step, dilation, padding; /* The kernel's, with the padding before the image. */
    int64_t outputs;
} so_window_axis;

/* Makes an image a matrix, with a row for each channel and tap of the kernel, and a column for each window.
 */
typedef struct {
    int64_t channels;
    so_window_axis down, across;
} so_windows;

typedef struct {
    /* The most bytes in a row of a panel. */
    int64_t row_bytes;
    /* out[items][rows][width] = matrix @ dense[items][columns][width]; all items share the epilogue. Unless
     * the windows are NULL, `dense` holds images, whose channels are its rows. */
    bool (*matmul)(const so_team *, const so_plan *, const void *values, so_strided dense, const so_windows *,
                   int64_t items, int64_t width, const so_epilogue *, so_strided out);
    /* out[e] = the dot product of lhs[the row of e][depth] and rhs[the column of e][depth] */
    bool (*masked_matmul)(const so_team *, const so_plan *, so_strided lhs, so_strided rhs, int64_t depth,
                          void *out);
    /* The share of entries in a matrix from which a bitmap is its fastest form. */
    double bitmap_density;
    /* out[rows] = matrix @ x[columns]. The first is NULL in builds that cannot expand a vector, and the
     * second in that for AVX-512. */
    bool (*bitmap_mv)(const so_team *, const so_bitmap *, const void *values, const void *x,
                      const so_epilogue *, void *out);
    bool (*offset_mv)(const so_team *, const so_offsets *, const void *values, const void *x,
                      const so_epilogue *, void *out);
} so_tiles_kernels;

extern const so_tiles_kernels *const so_tiles[SO_BUILDS][SO_DTYPES];
