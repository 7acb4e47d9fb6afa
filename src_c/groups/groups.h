/* Reductions over groups of rows, and the gradients of their extremes. The conventions are those of
 * products.h. An argmax is [groups][width] indices: the entry that each element came from, or -1. */
#pragma once

#include "products/products.h"

typedef enum { SO_GROUP_SUM, SO_GROUP_MEAN, SO_GROUP_MAX, SO_GROUP_MIN, SO_GROUP_LOGSUMEXP } so_group_reduce;

/* From src[rows][width], whose rows are `stride` apart, to out[groups][width]. */
typedef struct {
    const void *src;
    int64_t rows, stride, width;
    so_group_reduce reduce; /* Integers take only sum, max and min. */
    bool is_unsigned;
    void *out;
    int64_t groups;
} so_group_reduction;

/* The group of each row. It has the caller's width, whatever the build. */
typedef struct {
    const void *data;
    bool is_64_bit;
} so_index;

typedef struct {
    /* Reduces the rows of src that each row of the view names. Null indices stand for the positions
     * themselves. Max and min fill in `argmax` unless it is NULL. A sum reads it instead: it is then
     * [rows][width], and an item of src counts only for the entry that is named there. */
    bool (*segment)(const so_team *, const so_group_reduction *, const so_view *, void *argmax);
    /* indptr[groups + 1] for an index[rows] that never falls. */
    void (*bounds)(const so_team *, so_index, int64_t rows, int64_t groups, void *indptr);
    /* Into how many parts `accumulate` should cut the rows, or 0 if it is better to group them. */
    int64_t (*parts)(const so_group_reduction *, bool has_argmax);
    /* Takes the rows in their stored order. It has no logsumexp; `argmax` is for max and min, or NULL. */
    bool (*accumulate)(const so_team *, const so_group_reduction *, so_index, int64_t parts, void *argmax);
    /* out[i] = values[index[i]] where argmax[index[i]] is i, and elsewhere 0. All are contiguous. */
    void (*spread)(const so_team *, const void *values, const void *argmax, so_index, int64_t rows,
                   int64_t width, void *out);
} so_groups_kernels;

extern const so_groups_kernels *const so_groups[SO_BUILDS][SO_DTYPES];
