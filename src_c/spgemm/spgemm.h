/* Sparse times sparse, by Gustavson's method: row i of a @ b is the sum of b's rows k, each times a[i, k].
 *
 * Each entry's terms are rounded and added in the order in which a and b hold them. Long sums of floats are
 * carried at places that depend on their row alone. So neither the cut into tasks nor the choice of an
 * accumulator changes a bit of the result.
 *
 * Index arrays have the build's index type. A function that returns false ran out of memory. */
#pragma once

#include "common/team.h"

/* Checked compressed rows. They may be unsorted, and may hold duplicates. */
typedef struct {
    const void *indptr;  /* [rows + 1] */
    const void *indices; /* [nnz], each below `columns` */
    const void *values;  /* [nnz]; NULL for ones */
    int64_t rows, columns, nnz;
} so_rows;

/* A product's rows, cut into tasks of equal work. */
typedef struct {
    double terms;        /* The number of multiplications. */
    bool prefetches;     /* Whether the rows of b should be asked for ahead of their use. */
    bool has_short_rows; /* Whether all of them are known to be short. */
    int64_t tasks;
    int64_t first_row[MAX_TASKS + 1];
    int64_t first_entry[MAX_TASKS + 1]; /* Set by a count. The last is the result's size. */
    /* Where each task's entries begin in the draft, or -1 if it has none. */
    int64_t first_drafted[MAX_TASKS];
} so_cut;

typedef struct {
    so_rows a, b;
    so_cut *cut;
} so_product;

/* A sparse result. A count leaves the room that row i needs in indptr[i + 1], and the kernel that fills in
 * the entries turns that into an indptr. If it drops some, the result ends before its arrays do. */
typedef struct {
    void *indptr, *indices, *values;
} so_result;

/* Scratch for the entries of tasks that are worked out before the result's size is known. Copying those costs
 * far less than counting them would. */
typedef struct {
    void *indices, *values;
    int64_t room;
} so_draft;

typedef struct {
    const void *threshold; /* One stored item, which an entry must exceed; NULL for none. */
    bool by_column;        /* The order of a row's entries; otherwise the largest comes first. */
} so_selection;

/* These read no values. */
typedef struct {
    /* Fills in the cut. `row_cost` is the work for each row beyond its terms, in terms. */
    bool (*cut)(const so_team *, const so_product *, double row_cost);
    /* Counts each row's entries, up to `row_limit`. A limit that leaves the result no larger than a is simply
     * given to every row. Counting ends once the total is known to exceed `limit`, and then leaves an
     * estimate of the total, above the limit, as the result's size. Drafted tasks are not counted again. */
    bool (*count)(const so_team *, const so_product *, int64_t row_limit, int64_t limit, void *indptr);
} so_spgemm_counting;

typedef struct {
    const so_spgemm_counting *counting; /* Only in the SO_INT64 column. */
    /* Before a count: drafts as many tasks of `multiply` as fit, and so counts their rows. */
    bool (*draft)(const so_team *, const so_product *, bool drop_zeros, const so_draft *, void *indptr);
    /* The whole product, with sorted rows. The draft is read only if there has been one. */
    bool (*multiply)(const so_team *, const so_product *, bool drop_zeros, const so_draft *,
                     const so_result *);
    /* out[rows][columns]. On failure it is unchanged. */
    bool (*dense)(const so_team *, const so_product *, void *out);
    /* out[mask.nnz]: the product at the mask's entries. */
    bool (*masked)(const so_team *, const so_product *, const so_rows *mask, void *out);
    /* The same by a dot product for each entry. The product given is mask @ b.T, whose terms are the pairs
     * to be tried. */
    bool (*masked_dots)(const so_team *, const so_product *, const so_rows *a, void *out);
    /* Each row's largest entries, as many as it has room for. With null indices it is a second count, which
     * lowers that room to what the threshold lets in. NULL for complex types. */
    bool (*select)(const so_team *, const so_product *, const so_selection *, const so_result *);
} so_spgemm_kernels;

extern const so_spgemm_kernels *const so_spgemm[SO_BUILDS][SO_DTYPES];
