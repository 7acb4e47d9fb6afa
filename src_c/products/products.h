/* Sparse times dense, and dense times dense at sampled places. The graph kernels reuse these inner loops.
 *
 * Index arrays have the build's index type. Strides and widths count stored items, so a complex number is
 * two. A function that returns false ran out of memory, and wrote nothing. */
#pragma once

#include "common/team.h"
#include "epilogue.h"

typedef struct {
    const void *indptr;  /* [rows + 1] */
    const void *indices; /* [nnz], each below `columns` */
    const void *order;   /* [nnz]: the number of the entry at each position; NULL if that is the position */
    int64_t rows, columns, nnz;
    /* If not NULL, mv and gather check the indices as they go. A bad one sets this and spoils the result. */
    bool *fault;
} so_view;

/* Rows of `groups` runs of items. */
typedef struct {
    void *data;
    int64_t row, group;  /* Strides. */
    bool is_accumulator; /* The items are unrounded, in the type that sums are kept in. */
} so_array;

typedef enum { SO_SUM, SO_MEAN, SO_MAX, SO_MIN } so_reduce;

/* out[r, g, :] = the reduction, over the entries e of row r, of weights[order[e], g] * dense[indices[e], g,
 * :] */
typedef struct {
    so_view view;
    int64_t groups, width;
    so_array dense;
    so_array weights; /* Null data stands for ones; max and min take no other. */
    so_array out;
    so_reduce reduce;
    const so_epilogue *epilogue;             /* Only for a sum with one group. */
    bool add_to_out;                         /* Only for a sum into an accumulator. */
    bool prefetch, dense_is_padded, streams; /* The kernel's own choices; realign.h describes padding. */
} so_gather;

/* One operand of a per-edge operation. */
typedef struct {
    const void *data;
    int64_t rows, row;      /* Its length, and its stride. */
    const void *ids;        /* [nnz]: each edge's row; NULL if that is the edge's number */
    const int64_t *offsets; /* [groups]: where each group begins within a row */
    bool prefetch;
} so_side;

/* out[e, g] = the dot product of the `depth` items of group g on each side of edge e */
typedef struct {
    so_side lhs, rhs;
    int64_t nnz, groups, depth;
    bool has_long_runs; /* Most edges have the lhs id of the one before. `dots` finds this out itself. */
    bool rhs_is_padded; /* The kernel's own choice. */
} so_dots;

/* out[targets[e], :] += values[e] * dense[the source of e, :], from zero */
typedef struct {
    const void *targets; /* [nnz], each below `rows` */
    const void *sources; /* [nnz], or if `compressed` an indptr[columns + 1] */
    bool compressed;
    const void *values; /* [nnz]; NULL for ones */
    int value_dtype;    /* As in so_mv, if the width is 1. */
    int64_t rows, columns, nnz, width;
    so_array dense;
    const so_epilogue *epilogue;
    void *out;   /* [rows][width] */
    bool *fault; /* As in so_view, for the targets. */
} so_scatter;

/* A matrix repacked for mv. */
typedef struct {
    int64_t *starts; /* [MAX_TASKS + 1]: where each task's bytes begin */
    char *bytes;     /* On a cache line boundary. */
} so_slices;

/* out[rows] = matrix @ x[columns] */
typedef struct {
    so_view view;
    const void *values; /* [nnz], in the view's order; NULL for ones */
    int value_dtype;    /* That of the build, except that an integer product takes bool or any integers. */
    const so_slices *slices; /* May be NULL. */
    const void *x;
    const so_epilogue *epilogue;
    void *out;
} so_mv;

/* out[rows][width] = matrix @ dense, for SciPy's DIA and BSR formats */
typedef struct {
    const void *values; /* [diagonals][length], or [blocks][block_rows][block_columns] */
    int value_dtype;    /* As in so_mv, for a width of 1; see widening.h. */
    /* Item j of diagonal d is at (j - offsets[d], j). One that is zero, or outside the matrix, is no entry.
     */
    const int64_t *offsets;
    int64_t diagonals, length;
    bool transposed;              /* That item is at (j, j - offsets[d]) instead. */
    const void *indptr, *indices; /* Over the blocks; NULL for diagonals. */
    int64_t block_rows, block_columns;
    int64_t rows, columns, width;
    const void *dense; /* [columns][width] */
    void *out;
} so_structured;

typedef struct {
    bool (*gather)(const so_team *, const so_gather *);
    /* The same for a sum whose groups are the items of a stack: they lie apart, and share their weights. */
    bool (*stack)(const so_team *, const so_gather *);
    void (*dots)(const so_team *, const so_dots *, void *out);
    bool (*scatter)(const so_team *, const so_scatter *);
    /* The same loops, for use within another kernel's task. */
    void (*gather_rows)(const so_gather *);
    void (*dot_range)(const so_dots *, int64_t begin, int64_t end, void *out, bool is_accumulator);

    /* NULL for half precision. */
    void (*structured)(const so_team *, const so_structured *);
    /* NULL for complex types. */
    bool (*mv)(const so_team *, const so_mv *);
    /* With null bytes, fills in `starts`, whose last is the size needed; otherwise fills in the bytes. NULL
     * unless tuning.h says that the variant HAS_SLICES. */
    bool (*slice)(const so_team *, const so_view *, const void *values, const so_slices *);
} so_products_kernels;

extern const so_products_kernels *const so_products[SO_BUILDS][SO_DTYPES];
