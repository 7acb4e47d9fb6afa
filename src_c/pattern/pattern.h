/* Checking and rearranging patterns and arrays. Index arrays have the build's index type. */
#pragma once

#include "common/team.h"

/* A caller's int32 or int64 indices, `step` items apart. */
typedef struct {
    const void *data;
    int64_t count, step;
    bool is_wide;
} so_given_indices;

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
    /* A stable sort of keys[nnz], each below `rows`: indptr[rows + 1], and in sorted order indices[nnz],
     * taken from others[nnz], and order[nnz], the entries' positions before. False if memory runs out. */
    bool (*group)(const so_team *, const void *keys, const void *others, int64_t nnz, int64_t rows,
                  void *indptr, void *indices, void *order);
    /* target[i] = source[order[i]] for i < count. Items have 1, 2, 4, 8 or 16 bytes. */
    void (*take)(const so_team *, const void *source, const void *order, int64_t count, int item_bytes,
                 void *target);
    /* Copies rows x columns items from any byte strides to any others. */
    void (*copy)(const so_team *, const void *source, const int64_t source_strides[2], int64_t rows,
                 int64_t columns, int item_bytes, void *target, const int64_t target_strides[2]);
} so_pattern_kernels;

/* These do no arithmetic on values, so only the SO_INT64 column is filled. */
extern const so_pattern_kernels *const so_pattern[SO_BUILDS][SO_DTYPES];
