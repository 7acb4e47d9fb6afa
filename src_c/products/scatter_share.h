/* What the planning of a scatter hands to its inner loops. */
#pragma once

#include "common/element.h"
#include "common/faults.h"
#include "common/locality.h"
#include "products.h"

/* Entries that are checked and added together, so that they pass through L1 once. */
enum { SCATTER_TILE = 1024 };

/* Those of the entries [begin, end) whose targets are in [low, high). */
typedef struct {
    int64_t begin, end, low, high;
    real_t *sums; /* [high - low][width] */
    bool prefetch;
    bool is_whole_part; /* Whether it has all the rows of one of several copies, which will be merged. */
    int64_t column;     /* In a compressed matrix, where the walk through its indptr has got to. */
} scatter_share;

/* Adds a share's entries to its sums. Returns the `column` for the next entries, or -1 after a fault. */
typedef int64_t scatter_loop(const so_scatter *, const scatter_share *);
