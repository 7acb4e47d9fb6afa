#include "attention.h"

/* The inner loops of the same build and dtype. */
extern const so_products_kernels SO_VARIANT(so_products);
static const so_products_kernels *const products = &SO_VARIANT(so_products);

#include "by_rows.h"
#include "survivors.h"
#include "tile_gradients.h"
#include "tiles.h"
#include "tiling.h"

static bool forward(const so_team *team, const so_attend *a) {
    const attention_call call = {team, a, .prefetch_keys = prefetches(a, &a->by_query)};
    return a->tiles.indptr ? forward_by_tiles(&call) : forward_by_rows(&call);
}

static bool backward(const so_team *team, const so_attend *a, const so_gradients *to) {
    real_t *terms = allocate(a->planes * a->by_query.rows * a->heads, TERMS * REAL_BYTES);
    if (!terms)
        return false;
    const attention_call call = {team, a, to, terms, prefetches(a, &a->by_query), prefetches(a, &to->by_key)};
    const bool done = a->tiles.indptr ? backward_by_tiles(&call) : backward_by_rows(&call);
    free(terms);
    return done;
}

const so_attention_kernels SO_VARIANT(so_attention) = {forward,    backward,    survivors,  tile_entries,
                                                       tile_dense, split_tiles, shares_keys};
