/* The inner loops of a scatter with a vector. */
#pragma once

#include "scatter_share.h"
#if SO_DTYPE == SO_INT64
#include "integers.h"
#endif

enum {
    /* From this mean length, the mispredicted end of a column costs less than staging its entries. */
    WALKED_COLUMN = 24,
    /* A longer run costs a short column more stores, and saves a longer one a mispredicted branch. */
    OPERAND_RUN = 2 * LANES > 8 ? 2 * LANES : 8,
    /* Entries between two prefetches, where they are walked and where they are staged in whole vectors. */
    ENTRY_RUN = 8,
    STAGED_RUN = LANES > ENTRY_RUN ? LANES : ENTRY_RUN,
};

/* Up to SCATTER_TILE entries, whose targets have been checked. */
typedef struct {
    int64_t begin, size;
    const index_t *targets; /* [size] */
    const stored_t *values; /* [size] */
} entry_tile;

STAGE void prefetch_entries(entry_tile tile, int64_t i) {
    /* The next tile's targets are all checked before it is added, so they are fetched further ahead. */
    prefetch_stream(tile.targets + i + SCATTER_TILE);
    prefetch_stream(tile.values + i);
}

STAGE void add_entry(entry_tile tile, int64_t i, real_t operand, real_t *sums) {
    sums[tile.targets[i]] += load_one(tile.values + i) * operand;
}

STAGE void walk_columns(so_scatter s, int64_t *column, entry_tile tile, real_t *sums) {
    const index_t *indptr = s.sources;
    int64_t at = *column - 1;
    for (int64_t i = 0; i < tile.size;) {
        const real_t operand = load_one((const stored_t *)s.dense.data + ++at * s.dense.row);
        const int64_t stop = smaller(indptr[at + 1] - tile.begin, tile.size);
        for (; i + ENTRY_RUN <= stop; i += ENTRY_RUN) {
            prefetch_entries(tile, i);
            UNROLL for (int j = 0; j < ENTRY_RUN; j++) add_entry(tile, i + j, operand, sums);
        }
        for (; i < stop; i++)
            add_entry(tile, i, operand, sums);
    }
    *column = at;
}

STAGE void walk_coordinates(so_scatter s, entry_tile tile, real_t *sums) {
    const index_t *sources = (const index_t *)s.sources + tile.begin;
    const stored_t *x = s.dense.data;
    int64_t i = 0;
    for (; i + ENTRY_RUN <= tile.size; i += ENTRY_RUN) {
        prefetch_entries(tile, i);
        prefetch_stream(sources + i);
        UNROLL for (int j = 0; j < ENTRY_RUN; j++)
            add_entry(tile, i + j, load_one(x + sources[i + j] * s.dense.row), sums);
    }
    for (; i < tile.size; i++)
        add_entry(tile, i, load_one(x + sources[i] * s.dense.row), sums);
}

/* Writes the vector's item for each entry, and may write OPERAND_RUN more. Whole runs are written and then
 * overwritten, so a short column costs no mispredicted branch. */
STAGE void stage_operands(so_scatter s, int64_t *column, entry_tile tile, real_t *operands) {
    const index_t *indptr = s.sources;
    int64_t at = *column - 1;
    for (int64_t i = 0, stop; i < tile.size; i = stop) {
        const vec operand = load_splat((const stored_t *)s.dense.data + ++at * s.dense.row);
        stop = smaller(indptr[at + 1] - tile.begin, tile.size);
        do {
            UNROLL for (int j = 0; j < OPERAND_RUN; j += LANES) store_real(operands + i + j, operand);
            i += OPERAND_RUN;
        } while (i < stop);
    }
    *column = at;
}

STAGE void stage_columns(so_scatter s, int64_t *column, entry_tile tile, real_t *sums) {
    _Alignas(CACHE_LINE) real_t terms[SCATTER_TILE + OPERAND_RUN];
    stage_operands(s, column, tile, terms);
    int64_t i = 0;
    for (; i + STAGED_RUN <= tile.size; i += STAGED_RUN) {
        prefetch_entries(tile, i);
        UNROLL for (int j = 0; j < STAGED_RUN; j += LANES)
            store_real(terms + i + j, load_real(terms + i + j) * load(tile.values + i + j));
        UNROLL for (int j = 0; j < STAGED_RUN; j++) sums[tile.targets[i + j]] += terms[i + j];
    }
    for (; i < tile.size; i++)
        add_entry(tile, i, terms[i], sums);
}

/* `column` carries the position in a compressed matrix from one tile to the next. */
STAGE void add_tile(const so_scatter *s, int64_t *column, entry_tile tile, real_t *sums) {
    if (!s->compressed)
        walk_coordinates(*s, tile, sums);
    else if (s->nnz >= WALKED_COLUMN * s->columns)
        walk_columns(*s, column, tile, sums);
    else
        stage_columns(*s, column, tile, sums);
}

/* For a share of all the rows. */
static int64_t add_vector(const so_scatter *s, const scatter_share *share) {
    enum { STORED_ONE = SO_DTYPE == SO_FLOAT16 ? 0x3c00 : SO_DTYPE == SO_BFLOAT16 ? 0x3f80 : 1 };
    static const stored_t ones[SCATTER_TILE] = {[0 ... SCATTER_TILE - 1] = STORED_ONE};
    int64_t column = share->column;
    for (int64_t e = share->begin; e < share->end; e += SCATTER_TILE) {
        const index_t *targets = (const index_t *)s->targets + e;
        const int64_t size = smaller(SCATTER_TILE, share->end - e);
        if (!admit_indices(targets, 0, size, s->rows, s->fault))
            return -1;
#if SO_DTYPE == SO_INT64
        stored_t tile[SCATTER_TILE];
        const stored_t *values = s->values ? widened(s->values, s->value_dtype, e, size, tile) : ones;
#else
        const stored_t *values = s->values ? (const stored_t *)s->values + e : ones;
#endif
        add_tile(s, &column, (entry_tile){e, size, targets, values}, share->sums);
    }
    return column;
}
