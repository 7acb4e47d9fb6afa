/* The inner loops of a scatter with a matrix. Long columns keep their dense row in registers. Otherwise the
 * entries of a share are first picked out of a tile, with no branch. */
#pragma once

#include "scatter_share.h"

enum {
    /* Shorter columns are expanded to ids, to save the mispredicted branch at the end of each. */
    LONG_COLUMN = 12,
    /* Each number of vectors up to this has a loop of its own. Beyond it, the sums' loads and stores rule. */
    HELD_VECTORS = 4,
};

/* Holding a row gains little where the loop waits for conversions. */
#define HOLDS_COLUMNS (!IS_HALF)
/* With 64-bit indices too, since SciPy's arrays keep those that they are given. */
#define HAS_NARROW_LOOPS (IS_FLOAT && !IS_HALF)

STAGE bool suits_columns(const so_scatter *s) {
    return HOLDS_COLUMNS && s->compressed && s->values && s->nnz >= LONG_COLUMN * s->columns &&
           s->width <= HELD_VECTORS * LANES;
}

/* A masked store holds up loads from its whole vector, and so from the next rows of narrow sums. These are
 * rather taken as two pieces, of 2, 4 or 8 reals. 0 if that does not apply. */
STAGE int piece_for(int64_t width) {
    if (!HAS_NARROW_LOOPS || width < 2 || width >= LANES)
        return 0;
    return width < 4 ? 2 : width < 8 ? 4 : 8;
}

typedef real_t piece2 __attribute__((vector_size(2 * REAL_BYTES), aligned(1)));
typedef real_t piece4 __attribute__((vector_size(4 * REAL_BYTES), aligned(1)));
typedef real_t piece8 __attribute__((vector_size(8 * REAL_BYTES), aligned(1)));

#define PIECE_SUM(type, at) (*(const type *)(sums + (at)) + weight * *(const type *)(x + (at)))

/* The pieces may overlap, so both are read before either is written. */
STAGE void add_pieces(real_t *sums, const stored_t *value, const stored_t *x, int64_t width, int piece) {
    const real_t weight = load_one(value);
    const int64_t last = width - piece;
    if (piece == 2) {
        const piece2 head = PIECE_SUM(piece2, 0), tail = PIECE_SUM(piece2, last);
        *(piece2 *)sums = head, *(piece2 *)(sums + last) = tail;
    } else if (piece == 4) {
        const piece4 head = PIECE_SUM(piece4, 0), tail = PIECE_SUM(piece4, last);
        *(piece4 *)sums = head, *(piece4 *)(sums + last) = tail;
    } else {
        const piece8 head = PIECE_SUM(piece8, 0), tail = PIECE_SUM(piece8, last);
        *(piece8 *)sums = head, *(piece8 *)(sums + last) = tail;
    }
}

/* The last vector may overlap the others, so it is read before they are written. */
STAGE void add_held(real_t *sums, const stored_t *value, const vec *held, int vectors, int64_t width) {
    const vec weight = load_splat(value), turn = turn_of(value);
    if (!vectors) {
        store_real_first(sums, add_product(load_real_first(sums, width), weight, turn, held[0]), width);
        return;
    }
    const vec last = add_product(load_real(sums + width - LANES), weight, turn, held[vectors - 1]);
    UNROLL for (int i = 0; i < vectors - 1; i++)
        store_real(sums + i * LANES, add_product(load_real(sums + i * LANES), weight, turn, held[i]));
    store_real(sums + width - LANES, last);
}

/* No `vectors` stands for a part of one. A sorted column passes through a range once, so the test of each
 * target is well predicted. */
STAGE int64_t add_columns_of(so_scatter s, scatter_share share, int vectors, int piece) {
    const index_t *targets = s.targets, *indptr = s.sources;
    const uint64_t rows = (uint64_t)(share.high - share.low);
    int64_t column = share.column;
    for (int64_t e = share.begin; e < share.end; column++) {
        const stored_t *x = (const stored_t *)s.dense.data + column * s.dense.row;
        vec held[HELD_VECTORS];
        if (!vectors && !piece)
            held[0] = load_first(x, s.width);
        UNROLL for (int i = 0; i < vectors; i++) held[i] =
            load(x + (i < vectors - 1 ? i * LANES : s.width - LANES));
        for (const int64_t stop = smaller(indptr[column + 1], share.end); e < stop; e++) {
            const uint64_t row = (uint64_t)targets[e] - (uint64_t)share.low;
            if (row >= rows) {
                if (UNLIKELY((uint64_t)targets[e] >= (uint64_t)s.rows) && s.fault)
                    __atomic_store_n(s.fault, true, __ATOMIC_RELAXED);
                continue;
            }
            if (share.prefetch) {
                const uint64_t next =
                    (uint64_t)targets[smaller(e + PREFETCH_AHEAD, s.nnz - 1)] - (uint64_t)share.low;
                const real_t *ahead = share.sums + (next < rows ? next : row) * s.width;
                __builtin_prefetch(ahead);
                __builtin_prefetch(ahead + s.width - 1);
            }
            real_t *sums = share.sums + row * s.width;
            const stored_t *value = (const stored_t *)s.values + e * PARTS;
            piece ? add_pieces(sums, value, x, s.width, piece)
                  : add_held(sums, value, held, vectors, s.width);
        }
    }
    return column - 1;
}

KERNEL int64_t add_columns(const so_scatter *s, const scatter_share *share) {
    switch (piece_for(s->width)) {
    case 2: return add_columns_of(*s, *share, 0, 2);
    case 4: return add_columns_of(*s, *share, 0, 4);
    case 8: return add_columns_of(*s, *share, 0, 8);
    }
    switch (s->width < LANES ? 0 : ceil_div(s->width, LANES)) {
    case 0: return add_columns_of(*s, *share, 0, 0);
    case 1: return add_columns_of(*s, *share, 1, 0);
    case 2: return add_columns_of(*s, *share, 2, 0);
    case 3: return add_columns_of(*s, *share, 3, 0);
    default: return add_columns_of(*s, *share, HELD_VECTORS, 0);
    }
}

/* The sources of the entries [begin, end). `column` carries the position from one tile to the next. */
STAGE const index_t *tile_sources(const so_scatter *s, int64_t *column, int64_t begin, int64_t end,
                                  index_t *tile) {
    if (!s->compressed)
        return (const index_t *)s->sources + begin;
    *column = expand_rows(s->sources, *column, begin, end, tile);
    return tile;
}

STAGE vec add_weighted(vec sum, const stored_t *weight, vec x) {
    return weight ? add_product(sum, load_splat(weight), turn_of(weight), x) : sum + x;
}

STAGE void add_row(real_t *sums, const stored_t *weight, const stored_t *x, int64_t width) {
    if (width < LANES) {
        store_real_first(sums, add_weighted(load_real_first(sums, width), weight, load_first(x, width)),
                         width);
        return;
    }
    /* The last vector may overlap the others, so it is read before they are written. */
    const int64_t last = width - LANES;
    const vec end = add_weighted(load_real(sums + last), weight, load(x + last));
    for (int64_t k = 0; k < last; k += LANES)
        store_real(sums + k, add_weighted(load_real(sums + k), weight, load(x + k)));
    store_real(sums + last, end);
}

/* The entries of a tile that a share has picked out. */
typedef struct {
    const index_t *targets, *sources;
    const stored_t *values;
    int64_t count;
    uint16_t places[SCATTER_TILE + PREFETCH_AHEAD];
} picked_entries;

STAGE void add_entries_of(so_array dense, scatter_share share, const picked_entries *picked, bool weighted,
                          int64_t width, int piece) {
    const index_t *targets = picked->targets, *sources = picked->sources;
    const stored_t *values = picked->values;
    for (const uint16_t *at = picked->places, *end = at + picked->count; at < end; at++) {
        if (share.prefetch) {
            const real_t *next = share.sums + (targets[at[PREFETCH_AHEAD]] - share.low) * width;
            __builtin_prefetch(next);
            __builtin_prefetch(next + width - 1);
        }
        const int64_t e = *at;
        stored_t weight[2] = {0};
        if (weighted)
            memcpy(weight, values + e * PARTS, PARTS * sizeof *weight);
        real_t *row = share.sums + (targets[e] - share.low) * width;
        const stored_t *x = (const stored_t *)dense.data + sources[e] * dense.row;
        piece ? add_pieces(row, weight, x, width, piece) : add_row(row, weighted ? weight : NULL, x, width);
    }
}

KERNEL void add_entries(const so_scatter *s, const scatter_share *share, const picked_entries *picked) {
    if (!s->values)
        add_entries_of(s->dense, *share, picked, false, s->width, 0);
    else if (piece_for(s->width) == 2)
        add_entries_of(s->dense, *share, picked, true, s->width, 2);
    else if (piece_for(s->width) == 4)
        add_entries_of(s->dense, *share, picked, true, s->width, 4);
    else if (piece_for(s->width) == 8)
        add_entries_of(s->dense, *share, picked, true, s->width, 8);
    else if (HAS_NARROW_LOOPS && s->width == LANES)
        add_entries_of(s->dense, *share, picked, true, LANES, 0);
    else if (HAS_NARROW_LOOPS && s->width == 2 * LANES)
        add_entries_of(s->dense, *share, picked, true, 2 * LANES, 0);
    else
        add_entries_of(s->dense, *share, picked, true, s->width, 0);
}

static int64_t add_picked(const so_scatter *s, const scatter_share *share) {
    const int64_t low = share->low, high = share->high;
    index_t tile[SCATTER_TILE + ID_RUN];
    picked_entries picked;
    const bool has_all_rows = high - low == s->rows;
    for (uint16_t i = 0; has_all_rows && i < SCATTER_TILE; i++)
        picked.places[i] = i;
    int64_t column = share->column;
    for (int64_t begin = share->begin; begin < share->end; begin += SCATTER_TILE) {
        const index_t *targets = (const index_t *)s->targets + begin;
        const int64_t size = smaller(SCATTER_TILE, share->end - begin);
        if (!admit_indices(targets, 0, size, s->rows, s->fault))
            return -1;
        int64_t count = has_all_rows ? size : 0;
        _Pragma("GCC unroll 4") for (int64_t i = count; i < size; i++) {
            picked.places[count] = (uint16_t)i;
            count += (uint64_t)(targets[i] - low) < (uint64_t)(high - low);
        }
        if (!count)
            continue;
        UNROLL for (int i = 0; i < PREFETCH_AHEAD; i++) picked.places[count + i] = picked.places[0];
        picked.count = count, picked.targets = targets;
        picked.sources = tile_sources(s, &column, begin, begin + size, tile);
        picked.values = s->values ? (const stored_t *)s->values + begin * PARTS : NULL;
        add_entries(s, share, &picked);
    }
    return column;
}
