/* The dense products of a tile: a block of queries, and a chunk of its keys.
 *
 * Queries lie along the lanes, so a softmax needs no horizontal step, and the keys can be any rows at all. An
 * absent entry has weight 0, which silences it unless its operand is infinite or NaN. Work that gave anything
 * but finite numbers is therefore done again `guarded`: with the same sums, but skipping absent entries. */
#pragma once

#include "attention.h"
#include "common/element.h"
#include "common/rows.h"
#include "lookahead.h"
#include "tiles/transpose.h"

enum {
    BLOCK_VECTORS = SO_BLOCK / LANES,
    /* A product keeps this many rows of two vectors in registers. */
    STRIP = VECTOR_BYTES == 64 ? 8 : 6,
    /* More keys in a chunk spread the cost of rescaling the sums; fewer leave more of L1 to the queries. */
    CHUNK = 48,
};

/* A number for each query of a block. */
typedef vec across[BLOCK_VECTORS];

/* Unrounded rows, each padded with zeros to whole vectors. */
typedef struct {
    real_t *data;
    int64_t width, pitch;
} padded_rows;

typedef struct {
    const index_t *keys;
    const uint32_t *holders;
    int64_t count;
} key_chunk;

/* An odd number of vectors, so that a column does not crowd into a few sets of the cache. */
STAGE int64_t pitch_for(int64_t width) { return (ceil_div(width, LANES) | 1) * LANES; }

STAGE so_array as_array(padded_rows rows) { return (so_array){rows.data, rows.pitch, rows.width, true}; }

/* Which lanes of vector v of a block hold a key. */
#define LANE_BIT(lane, unused) ((lane_int)1 << (lane))
STAGE ivec holding_lanes(uint32_t holders, int64_t v) {
    return ((ivec){EACH_LANE(LANE_BIT, 0)} & (lane_int)(holders >> v * LANES)) != 0;
}

/* Copies the rows `ids`, or the first ones if that is NULL. The copy is also what keeps rows that are a page
 * apart from evicting each other. */
KERNEL void pack_rows(so_array source, const index_t *ids, int64_t count, padded_rows to) {
    for (int64_t r = 0; r < count; r++) {
        const stored_t *from = (const stored_t *)source.data + (ids ? ids[r] : r) * source.row;
        real_t *row = to.data + r * to.pitch;
        int64_t i = 0;
        _Pragma("GCC unroll 4") for (; i + LANES <= to.width; i += LANES) store_real(row + i, load(from + i));
        if (i < to.width)
            store_real(row + i, load_first(from + i, to.width - i));
    }
}

/* Rounds rows into the result. */
KERNEL void unpack_rows(padded_rows from, int64_t count, so_array to) {
    for (int64_t r = 0; r < count; r++) {
        const real_t *row = from.data + r * from.pitch;
        stored_t *target = (stored_t *)to.data + r * to.row;
        int64_t i = 0;
        for (; i + LANES <= from.width; i += LANES)
            store(target + i, load_real(row + i));
        if (i < from.width)
            store_first(target + i, load_real(row + i), from.width - i);
    }
}

KERNEL bool are_finite(padded_rows rows, int64_t count) {
    ivec spoiled = {0};
    for (int64_t r = 0; r < count; r++)
        for (int64_t i = 0; i < rows.width; i += LANES)
            spoiled |= (ivec)(load_real(rows.data + r * rows.pitch + i) * 0);
    return !any_lane((u8v)((vec)spoiled != 0));
}

/* columns[i][query] = factor * rows[query][i] */
KERNEL void rows_to_columns(padded_rows rows, real_t factor, across *columns) {
    for (int64_t v = 0; v < BLOCK_VECTORS; v++)
        for (int64_t at = 0; at < rows.width; at += LANES) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] =
                load_real(rows.data + (v * LANES + i) * rows.pitch + at);
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) columns[at + i][v] = square[i] * factor;
        }
}

/* rows[query][i] = factors[query] * columns[i][query] */
KERNEL void columns_to_rows(across *columns, const vec *factors, padded_rows rows) {
    for (int64_t v = 0; v < BLOCK_VECTORS; v++)
        for (int64_t at = 0; at < rows.width; at += LANES) {
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) square[i] = columns[at + i][v] * factors[v];
            transpose(square);
            UNROLL for (int i = 0; i < LANES; i++)
                store_real(rows.data + (v * LANES + i) * rows.pitch + at, square[i]);
        }
}

/* What the terms of a product stand for, if it is to skip absent entries. */
typedef enum { UNGUARDED, TERMS_ARE_KEYS, TERMS_ARE_QUERIES } guard;

/* sums[r][v] = the sum over k of a[r * a_row + k * a_step] * b[k * b_row + v * LANES] */
typedef struct {
    const real_t *a, *b;
    int64_t a_row, a_step, b_row, terms;
    const uint32_t *holders; /* By term, or by row. */
    int64_t first_vector, rows;
} strip_product;

STAGE void multiply_strip(const strip_product p, int vectors, guard kind, vec sums[STRIP][2]) {
    UNROLL for (int r = 0; r < STRIP; r++) sums[r][0] = sums[r][1] = splat(0);
    const real_t *a = p.a, *b = p.b;
    for (int64_t k = 0; k < p.terms; k++, a += p.a_step, b += p.b_row) {
        UNROLL for (int r = 0; r < STRIP; r++) {
            if (kind == TERMS_ARE_QUERIES && !(r < p.rows && p.holders[r] >> k & 1))
                continue;
            UNROLL for (int v = 0; v < vectors; v++) {
                const vec sum = sums[r][v] + a[r * p.a_row] * load_real(b + v * LANES);
                sums[r][v] = kind == TERMS_ARE_KEYS
                                 ? SELECT(holding_lanes(p.holders[k], p.first_vector + v), sum, sums[r][v])
                                 : sum;
            }
        }
    }
}

/* tile[key][query] = rows[key] . columns[:][query]. Both `rows` and `tile` have room for a whole chunk. */
KERNEL void dot_tile(padded_rows rows, int64_t count, across *columns, across *tile, lookahead *ahead) {
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2)
        for (int64_t key = 0; key < count; key += STRIP) {
            const strip_product p = {
                rows.data + key * rows.pitch, (real_t *)&columns[0][v], rows.pitch, 1, SO_BLOCK,
                .terms = rows.width};
            vec sums[STRIP][2];
            prefetch_some(ahead);
            multiply_strip(p, 2, UNGUARDED, sums);
            UNROLL for (int r = 0; r < STRIP; r++) tile[key + r][v] = sums[r][0],
                                                              tile[key + r][v + 1] = sums[r][1];
        }
}

STAGE void sum_keys_as(padded_rows rows, key_chunk c, across *tile, const vec *factors, guard kind,
                       across *columns, lookahead *ahead) {
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2)
        for (int64_t at = 0; at < rows.width; at += STRIP) {
            const strip_product p = {rows.data + at, (real_t *)&tile[0][v], 1, rows.pitch, SO_BLOCK, c.count,
                                     c.holders,      .first_vector = v};
            vec sums[STRIP][2];
            prefetch_some(ahead);
            multiply_strip(p, 2, kind, sums);
            UNROLL for (int r = 0; r < STRIP; r++) {
                UNROLL for (int i = 0; i < 2; i++) columns[at + r][v + i] =
                    columns[at + r][v + i] * factors[v + i] + sums[r][i];
            }
        }
}

/* columns[i][query] = factors[query] * itself + the sum over keys of tile[key][query] * rows[key][i]. It may
 * read STRIP items past the last row, and spoil as many columns past the padding. */
KERNEL void sum_over_keys(padded_rows rows, key_chunk c, across *tile, const vec *factors, bool guarded,
                          across *columns, lookahead *ahead) {
    if (guarded)
        sum_keys_as(rows, c, tile, factors, TERMS_ARE_KEYS, columns, ahead);
    else
        sum_keys_as(rows, c, tile, factors, UNGUARDED, columns, ahead);
}

STAGE void sum_queries_as(padded_rows rows, int64_t at, int vectors, key_chunk c, across *tile, guard kind,
                          padded_rows to, int64_t first_key) {
    for (int64_t key = 0; key < c.count; key += STRIP) {
        const strip_product p = {(real_t *)tile[key], rows.data + at, SO_BLOCK,        1,
                                 rows.pitch,          SO_BLOCK,       c.holders + key, .rows = c.count - key};
        vec sums[STRIP][2];
        multiply_strip(p, vectors, kind, sums);
        UNROLL for (int r = 0; r < STRIP; r++) {
            if (r >= p.rows)
                break;
            real_t *target = to.data + (c.keys[key + r] - first_key) * to.pitch + at;
            UNROLL for (int v = 0; v < vectors; v++)
                store_real(target + v * LANES, load_real(target + v * LANES) + sums[r][v]);
        }
    }
}

/* to[key - first_key] += the sum over queries of tile[key][query] * rows[query] */
KERNEL void sum_over_queries(padded_rows rows, key_chunk c, across *tile, bool guarded, padded_rows to,
                             int64_t first_key) {
    int64_t at = 0;
    for (; !guarded && at + LANES < rows.width; at += 2 * LANES)
        sum_queries_as(rows, at, 2, c, tile, UNGUARDED, to, first_key);
    for (; at < rows.width; at += LANES) {
        if (guarded)
            sum_queries_as(rows, at, 1, c, tile, TERMS_ARE_QUERIES, to, first_key);
        else
            sum_queries_as(rows, at, 1, c, tile, UNGUARDED, to, first_key);
    }
}
