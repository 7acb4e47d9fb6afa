/* What graph networks need beyond plain message passing. The conventions are those of products.h.
 *
 * All arrays are contiguous and unrounded. A view's rows are destinations, unless it is called `by_source`.
 */
#pragma once

#include "products/products.h"

/* Edge e = (u, v) scores vector[h] . leaky_relu(key[u, h] + query[v, h] + edge[e, h]) in head h. */
typedef struct {
    const void *key, *query; /* [nodes][heads][depth] */
    const void *edge;        /* [nnz][heads][depth], or NULL for zeros */
    const void *vector;      /* [heads][depth] */
    int64_t heads, depth;
    double slope;
} so_additive;

/* Each is laid out like its operand. `edge` is NULL if that is, and `scores` is [nnz][heads]. */
typedef struct {
    void *key, *query, *edge, *vector, *scores;
} so_additive_gradients;

/* Each element of `grad` belongs to lhs[source] * rhs[edge], for the edge that its argmax names. A gradient
 * may be NULL, and the other factor is then not read. */
typedef struct {
    const void *grad, *argmax; /* [destinations][heads][depth] */
    const void *lhs, *rhs;     /* [sources][heads][depth], and [nnz][heads] */
    void *to_lhs, *to_rhs;
    int64_t heads, depth;
} so_argmax_products;

typedef struct {
    /* weights[nnz][heads] = the softmax of the scores at each destination. */
    void (*additive_weights)(const so_team *, const so_view *, const so_additive *, void *weights);
    /* From those weights and their gradient. */
    bool (*additive_gradients)(const so_team *, const so_view *, const so_view *by_source,
                               const so_additive *, const void *weights, const void *grad,
                               const so_additive_gradients *);
    /* out[v, k] = the sum of terms[u, k] over the edges (u, v) with sources[u, k] == destinations[v, k].
     * Null terms stand for ones. */
    void (*sum_at_ties)(const so_team *, const so_view *, const void *sources, const void *destinations,
                        const void *terms, int64_t width, void *out);
    bool (*argmax_products)(const so_team *, const so_view *by_source, const so_argmax_products *);
} so_gnn_kernels;

extern const so_gnn_kernels *const so_gnn[SO_BUILDS][SO_DTYPES];
