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

typedef struct {
    /* The most bytes in a row of a panel. */
    int64_t row_bytes;
    /* out[items][rows][width] = matrix @ dense[items][columns][width]; an epilogue is for one item */
    bool (*matmul)(const so_team *, const so_plan *, const void *values, so_strided dense, int64_t items,
                   int64_t width, const so_epilogue *, so_strided out);
    /* out[e] = the dot product of lhs[the row of e][depth] and rhs[the column of e][depth] */
    bool (*masked_matmul)(const so_team *, const so_plan *, so_strided lhs, so_strided rhs, int64_t depth,
                          void *out);
    /* out[rows] = matrix @ x[columns]. NULL in builds that cannot expand a vector. */
    bool (*mv)(const so_team *, const so_bitmap *, const void *values, const void *x, const so_epilogue *,
               void *out);
} so_tiles_kernels;

extern const so_tiles_kernels *const so_tiles[SO_BUILDS][SO_DTYPES];
