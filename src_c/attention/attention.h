/* Attention under a sparse mask, and its gradients. The conventions are those of products.h.
 *
 * A mask is a set of dense tiles, where neighbouring queries share their keys, plus scattered entries.
 * Nothing is stored for an entry: the backward pass scores it again, and draws the same dropout. */
#pragma once

#include "products/products.h"

/* Queries are tiled in blocks of this many, one for each bit of a word. */
enum { SO_BLOCK = 32 };

/* Costs, in scattered entries. They are the same for every build, so a prepared mask serves them all. */
enum {
    /* A key of a tile, however few of the block's queries hold it. */
    SO_TILED_KEY_COST = 11,
    /* Turning a block's queries and results round. */
    SO_TILED_BLOCK_COST = 96,
    /* Carrying a block's softmax over from its tiles to its scattered entries. */
    SO_MIXED_BLOCK_COST = 192,
};

/* For each block of queries, a rising list of keys. */
typedef struct {
    void *indptr;      /* [blocks + 1] */
    void *keys;        /* [indptr[blocks]] */
    uint32_t *holders; /* For each of those keys, a bit for each query of the block that attends to it. */
} so_tiles;

/* A stack of matrices whose rows are contiguous. */
typedef struct {
    void *data;
    const int64_t *starts; /* Where each matrix begins. */
    int64_t row;
} so_planes;

/* A plane is one attention problem: a head of an item, or all the heads of a graph. */
typedef struct {
    so_view by_query; /* The scattered entries. */
    /* With tiles, even empty ones, there is one head in a plane and no bias, and the backward pass reads the
     * `out` and `softmax` that the forward pass wrote. Without them (a null indptr) there is one plane, and
     * no dropout or `softmax`. */
    so_tiles tiles;
    int64_t planes, sharing; /* Each plane of key and value serves `sharing` consecutive planes of query. */
    int64_t heads, depth, width;
    so_planes query, key; /* A row is [heads][depth]. */
    so_planes value, out; /* A row is [heads][width]. */
    /* Unrounded; a row is the largest score, and the inverse of the softmax's denominator. Its data may be
     * NULL. */
    so_planes softmax;
    so_array bias; /* By entry number and head; its data may be NULL. */
    double scale, dropout;
    uint64_t seed;
} so_attend;

typedef struct {
    so_view by_key;              /* The same entries as by_query. */
    so_planes out;               /* Given. */
    so_planes query, key, value; /* Written. */
    void *bias;                  /* Written unless NULL; unrounded, [nnz][heads]. */
} so_gradients;

typedef struct {
    bool (*forward)(const so_team *, const so_attend *);
    bool (*backward)(const so_team *, const so_attend *, const so_gradients *);

    /* The rest are the same for every dtype. */

    /* stays[count][planes]: whether dropout spares the entry of each query and key. */
    void (*survivors)(const so_team *, const void *queries, const void *keys, int64_t count, int64_t planes,
                      double dropout, uint64_t seed, bool *stays);

    /* These prepare a mask. With null keys or indices in their results, they fill in each indptr; called
     * again, they fill in the rest. */

    /* The tiles that hold every entry, once. */
    bool (*tile_entries)(const so_view *by_key, const so_tiles *all);
    /* The same for a dense mask[queries][keys], with rows `row` bytes apart. */
    void (*tile_dense)(const uint8_t *mask, int64_t queries, int64_t keys, int64_t row, const so_tiles *all);
    /* Keeps the keys that pay for a tile, and scatters the rest into indptr[queries + 1] and indices. */
    void (*split_tiles)(const so_tiles *all, int64_t queries, const so_tiles *kept, void *indptr,
                        void *indices);
    /* A quick guess, from a sample, at whether most entries would be in tiles. */
    bool (*shares_keys)(const so_view *by_query);
} so_attention_kernels;

extern const so_attention_kernels *const so_attention[SO_BUILDS][SO_DTYPES];
