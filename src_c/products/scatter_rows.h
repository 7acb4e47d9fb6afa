/* The inner loops of a scatter with a matrix. The entries of a share are first picked out of a tile, with no
 * branch. Long columns then keep their dense row in registers. */
#pragma once

#include "common/bit_table.h"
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

/* The entries of a tile that a share has picked out, by their places in it. After those come places that are
 * a tile too high: they end a loop, and can still be prefetched. */
typedef struct {
    const index_t *targets, *sources;
    const stored_t *values;
    int64_t begin, count;
    index_t places[SCATTER_TILE + PREFETCH_AHEAD];
} picked_entries;

/* Asks for the sums of the entry that comes some way after that place, up to `most` and the last. */
STAGE void prefetch_sums(scatter_share share, const index_t *targets, const index_t *place, int64_t most,
                         int64_t width) {
    if (!share.prefetch)
        return;
    /* Unsigned, since that target may not have been checked yet. */
    const uint64_t row = (uint64_t)targets[place[PREFETCH_AHEAD] & (SCATTER_TILE - 1)] - (uint64_t)share.low;
    const uintptr_t row_bytes = (uintptr_t)width * REAL_BYTES, sums = (uintptr_t)share.sums + row * row_bytes;
    UNROLL for (int64_t at = 0; at < most * REAL_BYTES; at += CACHE_LINE)
        __builtin_prefetch((const void *)(sums + at));
    __builtin_prefetch((const void *)(sums + row_bytes - 1));
}

/* No `vectors` stands for a part of one. Returns the column of the last entry, or -1 after a fault.
 * A share that `takes_all` rows needs no list, and checks its targets as it goes. */
STAGE int64_t add_columns_of(so_scatter s, scatter_share share, const picked_entries *picked, bool takes_all,
                             int vectors, int piece) {
    const index_t *targets = picked->targets, *ends = (const index_t *)s.sources + 1;
    const index_t *places = takes_all ? NULL : picked->places;
    const stored_t *values = picked->values;
    const int64_t begin = picked->begin, count = picked->count, low = takes_all ? 0 : share.low;
    int64_t column = share.column;
    for (int64_t i = 0; i < count;) {
        while (ends[column] - begin <= id_at(places, i))
            column++;
        const stored_t *x = (const stored_t *)s.dense.data + column * s.dense.row;
        vec held[HELD_VECTORS];
        if (!vectors && !piece)
            held[0] = load_first(x, s.width);
        UNROLL for (int v = 0; v < vectors; v++) held[v] =
            load(x + (v < vectors - 1 ? v * LANES : s.width - LANES));
        const int64_t stop = smaller(ends[column] - begin, takes_all ? count : SCATTER_TILE);
        for (int64_t e; (e = id_at(places, i)) < stop; i++) {
            if (takes_all && UNLIKELY((uint64_t)targets[e] >= (uint64_t)s.rows))
                return report_fault(s.fault), -1;
            prefetch_sums(share, targets, picked->places + i, larger(vectors * LANES, 1), s.width);
            real_t *sums = share.sums + (targets[e] - low) * s.width;
            piece ? add_pieces(sums, values + e * PARTS, x, s.width, piece)
                  : add_held(sums, values + e * PARTS, held, vectors, s.width);
        }
    }
    return column;
}

STAGE int64_t add_any_columns(const so_scatter *s, const scatter_share *share, const picked_entries *picked,
                              bool takes_all) {
    switch (piece_for(s->width)) {
    case 2: return add_columns_of(*s, *share, picked, takes_all, 0, 2);
    case 4: return add_columns_of(*s, *share, picked, takes_all, 0, 4);
    case 8: return add_columns_of(*s, *share, picked, takes_all, 0, 8);
    }
    switch (s->width < LANES ? 0 : ceil_div(s->width, LANES)) {
    case 0: return add_columns_of(*s, *share, picked, takes_all, 0, 0);
    case 1: return add_columns_of(*s, *share, picked, takes_all, 1, 0);
    case 2: return add_columns_of(*s, *share, picked, takes_all, 2, 0);
    case 3: return add_columns_of(*s, *share, picked, takes_all, 3, 0);
    default: return add_columns_of(*s, *share, picked, takes_all, HELD_VECTORS, 0);
    }
}

KERNEL int64_t add_columns(const so_scatter *s, const scatter_share *share, const picked_entries *picked) {
    return share->is_whole_part ? add_any_columns(s, share, picked, true)
                                : add_any_columns(s, share, picked, false);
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

STAGE void add_entries_of(so_array dense, scatter_share share, const picked_entries *picked, bool weighted,
                          int64_t width, int piece) {
    const index_t *targets = picked->targets, *sources = picked->sources;
    const stored_t *values = picked->values;
    for (const index_t *at = picked->places, *end = at + picked->count; at < end; at++) {
        prefetch_sums(share, targets, at, 1, width);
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

/* Lists the positions of those of ids[count] that are in [low, high), and returns how many there are. No id
 * is negative. */
STAGE int64_t list_in_range(const index_t *ids, int64_t count, int64_t low, int64_t high, index_t *list) {
    index_t *next = list;
    int64_t at = 0;
#if VECTOR_BYTES > 16
    for (; at + WORD_BITS <= count; at += WORD_BITS) {
        uint64_t word = 0;
        UNROLL for (int i = 0; i < WORD_BITS; i += INDEX_LANES) {
            const index_vec some = load_indices(ids + at + i);
            word |= sign_bits(~(some - (index_t)low) & (some - (index_t)high)) << i;
        }
        next = list_many_bits(word, (index_t)at, next);
    }
#endif
    _Pragma("GCC unroll 4") for (; at < count; at++) {
        *next = (index_t)at;
        next += (uint64_t)(ids[at] - low) < (uint64_t)(high - low);
    }
    return next - list;
}

static int64_t add_picked(const so_scatter *s, const scatter_share *whole) {
    scatter_share share = *whole;
    const int64_t low = share.low, high = share.high;
    index_t tile[SCATTER_TILE + ID_RUN];
    picked_entries picked;
    const bool has_all_rows = high - low == s->rows, by_columns = suits_columns(s);
    for (index_t i = 0; has_all_rows && i < SCATTER_TILE; i++)
        picked.places[i] = i;
    for (int64_t begin = share.begin; begin < share.end; begin += SCATTER_TILE) {
        const index_t *targets = (const index_t *)s->targets + begin;
        const int64_t size = smaller(SCATTER_TILE, share.end - begin);
        if (!(share.is_whole_part && by_columns) && !admit_indices(targets, 0, size, s->rows, s->fault))
            return -1;
        const int64_t count = has_all_rows ? size : list_in_range(targets, size, low, high, picked.places);
        if (!count)
            continue;
        UNROLL for (int i = 0; i < PREFETCH_AHEAD; i++) picked.places[count + i] =
            picked.places[0] | SCATTER_TILE;
        picked.begin = begin, picked.count = count, picked.targets = targets;
        picked.values = s->values ? (const stored_t *)s->values + begin * PARTS : NULL;
        if (by_columns) {
            if ((share.column = add_columns(s, &share, &picked)) < 0)
                return -1;
        } else {
            picked.sources = tile_sources(s, &share.column, begin, begin + size, tile);
            add_entries(s, &share, &picked);
        }
    }
    return share.column;
}
