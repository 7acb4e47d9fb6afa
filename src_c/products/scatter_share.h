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
} scatter_share;

typedef void scatter_loop(const so_scatter *, scatter_share);

STAGE int64_t first_column(const so_scatter *s, scatter_share share) {
    return s->compressed ? row_at(s->sources, s->columns, 0, share.begin) : 0;
}
