/* Message passing. The conventions are those of products.h, whose inner loops do much of the work. */
#pragma once

#include "products/products.h"

typedef enum { SO_ADD, SO_SUB, SO_MUL, SO_DIV, SO_COPY, SO_DOT } so_message;

/* An edge's message is `groups` runs of `width` items. Along a run a side either advances or stays on one
 * item. For SO_DOT the run is summed; SO_COPY reads only lhs. */
typedef struct {
    so_message op;
    so_side lhs, rhs;
    bool lhs_advances, rhs_advances;
    int64_t nnz, groups, width;
} so_messages;

typedef struct {
    /* out[nnz][groups][width], or out[nnz][groups] for SO_DOT. */
    void (*gsddmm)(const so_team *, const so_messages *, void *out);
    /* The sides' ids are by position in the view. out, and argmax (indices, or NULL), are
     * [rows][groups][width]. */
    bool (*gspmm)(const so_team *, const so_view *, const so_messages *, so_reduce, void *out, void *argmax);
    /* ids[nnz] holds each entry's row of the view; logits and out are [nnz][heads]. */
    bool (*edge_softmax)(const so_team *, const so_view *, const void *ids, const void *logits, int64_t heads,
                         void *out);
    /* The same with no view, for ids below `nodes`. It is false, having written nothing, for extreme
     * logits, without room, or where `edge_softmax` is faster. */
    bool (*streamed_softmax)(const so_team *, const void *ids, int64_t nnz, int64_t nodes, const void *logits,
                             int64_t heads, void *out);
    /* The exclusive or of the 16-bit words in the first `width` items of `count` rows of a side. */
    uint16_t (*read_rows)(const so_team *, const so_side *, int64_t count, int64_t width);
} so_graph_kernels;

extern const so_graph_kernels *const so_graph[SO_BUILDS][SO_DTYPES];
