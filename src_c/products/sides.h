/* Finding an edge's row in an operand that lies on sources, destinations or edges. */
#pragma once

#include "common/element.h"
#include "common/locality.h"
#include "products.h"

/* Beyond this many bytes of a row, the hardware's own prefetcher has caught on. */
enum { PREFETCH_ITEMS = 512 / sizeof(stored_t) };

STAGE int64_t side_id(const so_side *side, int64_t e) { return id_at(side->ids, e); }

STAGE const stored_t *side_row(const so_side *side, int64_t e) {
    return (const stored_t *)side->data + side_id(side, e) * side->row;
}

STAGE void prefetch_ids(const so_side *side, int64_t e) {
    if (side->ids)
        prefetch_stream((const index_t *)side->ids + e);
}

/* The rows of LANES edges from e. */
STAGE void side_rows(const so_side *side, int64_t e, const stored_t *rows[LANES]) {
    const stored_t *data = side->data;
    const index_t *ids = side->ids;
    if (ids) {
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = data + ids[e + i] * side->row;
    } else {
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = data + (e + i) * side->row;
    }
}

static inline void choose_prefetch(so_side *side, int64_t nnz) {
    side->prefetch = prefetch_pays(side->ids, nnz, side->rows, side->row * (int64_t)sizeof(stored_t));
}

/* A range that ends with the ids has none to look ahead at. */
STAGE void stop_prefetch_at_end(so_side *lhs, so_side *rhs, int64_t end, int64_t nnz) {
    if (end + MOST_AHEAD > nnz)
        lhs->prefetch = rhs->prefetch = false;
}

/* Asks for `count` items of the row that is needed some edges after e. `most` is as for `prefetch_items`. */
STAGE void prefetch_coming(const so_side *side, int64_t e, int64_t most, int64_t count) {
    const index_t row = ((const index_t *)side->ids)[e + gather_ahead(most * (int64_t)sizeof(stored_t))];
    prefetch_items((const stored_t *)side->data + row * side->row, most, count);
}

/* `prefetch_coming` for the first `items` of a row, or as many of them as pay. */
STAGE void prefetch_row(const so_side *side, int64_t e, int64_t items) {
    items = smaller(items, PREFETCH_ITEMS);
    prefetch_coming(side, e, items, items);
}
