/* Checking and rearranging patterns and arrays. Index arrays have the build's index type. */
#pragma once

#include "common/team.h"

/* A caller's int32 or int64 indices, `step` items apart. */
typedef struct {
    const void *data;
    int64_t count, step;
    bool is_wide;
} so_given_indices;

/* Entries to be grouped by a key, with a stable sort: a transposition, or a conversion from coordinates. */
typedef struct {
    int64_t count, groups;
    const void *keys; /* [count], which should be in [0, groups) */
    /* Each entry's other index: others[count], or if that is NULL its row in the checked row_starts[rows +
     * 1]. */
    const void *others, *row_starts;
    int64_t rows;
    /* values[count], of 1, 2, 4, 8 or 16 bytes each. If NULL, they are the entries' positions, as indices. */
    const void *values;
    int item_bytes;
    /* The result: indptr[groups + 1], and the other indices and the values in their new order. */
    void *indptr, *grouped_others, *grouped_values;
} so_grouping;

typedef enum { SO_DONE, SO_IN_ORDER, SO_NO_MEMORY, SO_BAD_KEY } so_outcome;

/* Compressed rows with a checked indptr, which are put in order where they lie. */
typedef struct {
    int64_t rows;
    void *indptr, *indices, *values;
    bool is_wide; /* Whether the indices have 64 bits. Only `sum_duplicates` needs the build of that width. */
    int item_bytes;
    char kind; /* NumPy's letter: b, i, u, f or c. */
} so_rows;

/* Chosen rows or columns of compressed rows, which may be chosen several times.
 *
 * For rows, `offsets` is an unchecked indptr[length + 1], and `chosen` lists the rows. For columns,
 * offsets[length] rises to `count`, and column j becomes the columns in `chosen` from offsets[j - 1], or 0,
 * up to offsets[j]. */
typedef struct {
    const void *chosen, *offsets, *indices, *values;
    int64_t count, length, nnz; /* Of `chosen`, of the axis, and of the entries. */
    int item_bytes;
    void *new_indices, *new_values;
    int64_t room; /* Entries beyond it are dropped. */
} so_selection;

typedef struct {
    /* The position of the first of indices[count] outside [0, limit), or -1. */
    int64_t (*first_outside)(const so_team *, const void *indices, int64_t count, int64_t limit);
    /* The first i with indices[i + 1] < indices[i], or -1. */
    int64_t (*first_decrease)(const so_team *, const void *indices, int64_t count);
    /* Whether every given index equals the one in copy[count]. */
    bool (*equals_copy)(const so_team *, const so_given_indices *, const void *copy);
    /* Fills copy[count]. False if an index is outside [0, limit), which the copy's type must hold. */
    bool (*copy_in_range)(const so_team *, const so_given_indices *, int64_t limit, void *copy);
    /* indptr[rows + 1] -> ids[nnz], each entry's row. */
    void (*expand)(const so_team *, const void *indptr, int64_t rows, void *ids);
    /* SO_IN_ORDER says that the keys never fall; without `values`, only indptr is then filled. */
    so_outcome (*group)(const so_team *, const so_grouping *);
    /* Whether no row's indices fall, nor if `strictly` repeat. Only indptr's ends need to have been checked:
     * if it falls, the answer is false. */
    bool (*rows_rise)(const so_team *, const so_rows *, bool strictly);
    /* A stable sort of each row by index. False if memory runs out; each row then still has its entries. */
    bool (*sort_rows)(const so_team *, const so_rows *);
    /* Adds up each run of equal indices in a row, from the left, and closes the gaps. It must not be
     * interrupted. False, with nothing written, if memory runs out. */
    bool (*sum_duplicates)(const so_team *, const so_rows *);
    /* target[i] = source[order[i]] for i < count. Items have 1, 2, 4, 8 or 16 bytes. */
    void (*take)(const so_team *, const void *source, const void *order, int64_t count, int item_bytes,
                 void *target);
    void (*copy_bytes)(const so_team *, const void *source, int64_t bytes, void *target);
    /* SO_BAD_KEY, with nothing written, if an index that they would follow is out of range. */
    so_outcome (*select_rows)(const so_team *, const so_selection *);
    so_outcome (*select_columns)(const so_team *, const so_selection *);
} so_pattern_kernels;

/* These do no arithmetic on values, so only the SO_INT64 column is filled. */
extern const so_pattern_kernels *const so_pattern[SO_BUILDS][SO_DTYPES];
