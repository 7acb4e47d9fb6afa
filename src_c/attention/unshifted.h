/* The forward pass for the shapes that graph networks use most: heads of 1/2, 1, 2, 4 or 8 vectors.
 *
 * Its softmax subtracts no peak. A weight is 2^64 exp(score), which needs nothing from the rest of its row.
 * So entries are scored, weighed and added at once, while their row's query and sums stay in registers. Most
 * lanes of each exp are wasted, but the arithmetic hides behind the wait for later keys and values.
 *
 * That is as exact as the usual softmax if nothing overflows and each row's total is at least 1, as it is for
 * peaks between about -40 and 40. Both are checked, and the caller takes rows that fail the usual way. */
#pragma once

#include "common/long_sums.h"
#include "common/prefetch.h"
#include "graph/softmax.h"
#include "plane.h"
#include "products/totals.h"

enum {
    /* Fewer vectors leave too little to hide an exp behind, and more do not fit the registers. */
    FEWEST_PASSED_VECTORS = 2,
    MOST_PASSED_VECTORS = 8,
    /* The entries that are taken in one go, of whole rows or of a part of one. */
    UNSHIFTED_ENTRIES = LONGEST_CHAIN / 2,
    /* The bytes of keys, and those of values, that have been prefetched and not yet used. */
    BYTES_IN_FLIGHT = 5 << 10,
};

/* The vectors that one pass takes of each row, and the dot products that they make. Each of those is a head,
 * or if the heads `are_halves` is two, which keep to their own halves of every vector. */
typedef struct {
    int vectors, dots;
    bool are_halves;
} pass_shape;

/* It has no vectors if this loop does not suit the plane. Otherwise its heads divide every block of heads. */
static pass_shape unshifted_shape(const plane *p) {
    const bool are_halves = 2 * p->width == LANES;
    const int64_t n = are_halves ? 1 : p->width % LANES ? 0 : p->width / LANES;
    if (VECTOR_BYTES == 16 || p->depth != p->width || p->bias.data || p->softmax.data || p->dropout.is_on ||
        !n || MOST_PASSED_VECTORS % n)
        return (pass_shape){0};
    const int64_t dots = smaller(smaller((p->heads & -p->heads) >> are_halves, MOST_PASSED_VECTORS / n),
                                 are_halves ? LANES / 4 : LANES);
    return (pass_shape){dots * n >= FEWEST_PASSED_VECTORS ? (int)(dots * n) : 0, (int)dots, are_halves};
}

/* Some rows, with every array beginning at the first of them and at the pass's first head. */
typedef struct {
    const index_t *indptr; /* [rows + 1], into `keys` */
    int64_t rows;
    const index_t *keys;
    int64_t last_entry, ahead; /* The last of all, and how far ahead to prefetch: 0 for not at all. */
    so_array query, key, value, out;
    real_t scale;
    ivec joins_halves; /* All ones, or zeros. */
    bool far, streams;
} row_pass;

/* What a pass holds in registers. The scores of a step take the lanes in turn, and then repeat. */
typedef struct {
    vec query[MOST_PASSED_VECTORS], sums[MOST_PASSED_VECTORS];
    vec lowest, highest; /* Of all scores so far. */
} row_state;

/* From lanes that repeat after `period`: that one of each period, in all of the period's lanes. */
STAGE vec repeated_lane(vec x, int period, int lane) {
#ifdef __clang__
    vec result;
    UNROLL for (int i = 0; i < LANES; i++) result[i] = x[(i & -period) + lane];
    return result;
#else
    return __builtin_shuffle(x, (LANE_NUMBERS & -period) + lane);
#endif
}

STAGE const stored_t *gathered_row(const row_pass *p, so_array rows, int64_t entry) {
    return (const stored_t *)rows.data + p->keys[entry] * rows.row;
}

STAGE vec scores_of(const row_pass *p, pass_shape s, const vec *query, int64_t entry, int entries) {
    const int n = s.vectors / s.dots, count = entries * s.dots;
    vec terms[LANES];
    UNROLL for (int i = 0; i < count; i++) {
        const int first = i % s.dots * n;
        const stored_t *key = gathered_row(p, p->key, entry + i / s.dots);
        terms[i] = query[first] * load(key + first * LANES);
        UNROLL for (int v = first + 1; v < first + n; v++) terms[i] += query[v] * load(key + v * LANES);
    }
    UNROLL for (int level = 0; level < 4; level++) {
        UNROLL for (int i = 0; i < count >> (level + 1); i++) terms[i] =
            fold(terms[2 * i], terms[2 * i + 1], 1 << level);
    }
    vec x = terms[0];
    if (n > 1 || 4 * s.dots > LANES)
        return over_entries(x, count, false) * p->scale;
    x = LANES > 8 ? JOIN_BIT(x, 4, count, false) : x;
    x = LANES > 4 ? JOIN_BIT(x, 2, count, false) : x;
    x = JOIN_BIT(x, 1, count, false);
    return (x + (vec)((ivec)SHUFFLE(x, x, FLIP, LANES / 2) & p->joins_halves)) * p->scale;
}

/* Adds that many entries to their row's sums, and returns their weights. */
STAGE vec take_step(const row_pass *p, pass_shape s, row_state *state, int64_t entry, int entries) {
    const int64_t items = s.vectors * LANES;
    UNROLL for (int i = 0; i < entries; i++) {
        const int64_t later = smaller(entry + i + p->ahead, p->last_entry);
        if (p->ahead) {
            prefetch_gathered(gathered_row(p, p->key, later), items, items, p->far);
            prefetch_gathered(gathered_row(p, p->value, later), items, items, p->far);
        }
    }
    vec weights = scores_of(p, s, state->query, entry, entries);
    state->lowest = vec_min(state->lowest, weights), state->highest = vec_max(state->highest, weights);
    raised_exp(&weights, 1);
    UNROLL for (int i = 0; i < entries; i++) {
        const stored_t *value = gathered_row(p, p->value, entry + i);
        UNROLL for (int v = 0; v < s.vectors; v++) state->sums[v] +=
            repeated_lane(weights, entries * s.dots, i * s.dots + v * s.dots / s.vectors) *
            load(value + v * LANES);
    }
    return weights;
}

/* Returns the totals of the weights. Two entries share an exp where the lanes have room. */
STAGE vec sum_row(const row_pass *p, pass_shape s, row_state *state, int64_t entry, int64_t end) {
    vec totals = {0};
    if (s.dots < LANES) {
        for (; entry + 1 < end; entry += 2)
            totals += take_step(p, s, state, entry, 2);
        totals += s.dots == 1   ? SHUFFLE(totals, totals, FLIP, 1)
                  : s.dots == 2 ? SHUFFLE(totals, totals, FLIP, 2)
                  : s.dots == 4 ? SHUFFLE(totals, totals, FLIP, 4 % LANES)
                                : SHUFFLE(totals, totals, FLIP, 8 % LANES);
        return entry < end ? totals + take_step(p, s, state, entry, 1) : totals;
    }
    for (; entry < end; entry++)
        totals += take_step(p, s, state, entry, 1);
    return totals;
}

/* False if a score, a total or a result is out of range. `last_totals` gets those of the last row. It takes a
 * copy of the pass, which stores cannot alias. */
STAGE bool run_pass(const row_pass p, pass_shape s, vec *last_totals) {
    row_state state;
    vec totals = {0}, least = splat(1), most = {0}, zeros = {0};
    state.lowest = state.highest = splat(0);
    for (int64_t r = 0; r < p.rows; r++) {
        const stored_t *query = (const stored_t *)p.query.data + r * p.query.row;
        UNROLL for (int v = 0; v < s.vectors; v++) {
            state.query[v] = load(query + v * LANES), state.sums[v] = splat(0);
            /* The hardware's prefetcher falls behind among the other misses. */
            __builtin_prefetch(query + PREFETCH_AHEAD * p.query.row + v * LANES);
            if (!p.streams)
                __builtin_prefetch((stored_t *)p.out.data + (r + PREFETCH_AHEAD / 2) * p.out.row + v * LANES);
        }
        totals =
            sum_row(&p, s, &state, p.indptr[r], p.indptr[r + 1]) + (real_t)(p.indptr[r] == p.indptr[r + 1]);
        least = vec_min(least, totals), most = vec_max(most, totals);
        const vec inverses = 1 / totals;
        vec probe = {0}; /* Anything but a number spoils it. */
        UNROLL for (int v = 0; v < s.vectors; v++) {
            const vec result = state.sums[v] * repeated_lane(inverses, s.dots, v * s.dots / s.vectors);
            const int64_t at = r * p.out.row + v * LANES;
            probe += result * 0;
            if (!IS_HALF && p.streams)
                stream_bytes((stored_t *)p.out.data + at, (u8v)result);
            else
                store_as(p.out.data, at, result, LANES, p.out.is_accumulator);
        }
        zeros += probe;
    }
    *last_totals = totals;
    return !any_lane((u8v)((zeros != 0) | (least < 1) | (most > REAL_MAX / 4) |
                           (state.lowest < RAISED_LOWEST) | (state.highest > RAISED_HIGHEST)));
}

STAGE bool run_pass_of(const row_pass *p, int vectors, int dots, vec *totals) {
    if (dots == 1)
        return run_pass(*p, (pass_shape){vectors, .dots = 1}, totals);
    if (dots == 2 || vectors == 2)
        return run_pass(*p, (pass_shape){vectors, .dots = 2}, totals);
    if (dots == 4 || vectors == 4 || LANES < 8)
        return run_pass(*p, (pass_shape){vectors, .dots = 4}, totals);
    return run_pass(*p, (pass_shape){8, .dots = 8}, totals);
}

/* Writes a block of heads for the rows from `first` on, whose entries `indptr[rows + 1]` bounds. `out` begins
 * at the first item of those. False if the result is spoilt. Unless it is NULL, `last` gets the last
 * row's softmax. */
KERNEL bool attend_unshifted(const plane *whole, pass_shape s, head_block b, int64_t first, int64_t rows,
                             const index_t *indptr, so_array out, running_softmax *last) {
    if (VECTOR_BYTES == 16)
        return false;
    const int64_t row_bytes = s.vectors * LANES * (int64_t)sizeof(stored_t), heads = s.dots << s.are_halves;
    for (int64_t head = 0; head < b.size; head += heads) {
        row_pass p = {.indptr = indptr,
                      .rows = rows,
                      .keys = whole->queries.view.indices,
                      .last_entry = whole->queries.view.nnz - 1,
                      .ahead = whole->queries.prefetch ? BYTES_IN_FLIGHT / row_bytes : 0,
                      .query = from_row(whole->queries.scored, first),
                      .key = whole->keys.scored,
                      .value = whole->keys.weighed,
                      .out = out,
                      .scale = whole->scale,
                      .joins_halves = (ivec){0} - !s.are_halves,
                      .far = whole->far,
                      .streams = whole->streams && !out.is_accumulator};
        so_array *arrays[] = {&p.query, &p.key, &p.value};
        UNROLL for (int i = 0; i < 3; i++) arrays[i]->data =
            (stored_t *)arrays[i]->data + (b.first + head) * whole->width;
        p.out.data = item_at(out.data, head * whole->width, out.is_accumulator);
        vec totals;
        if (!(s.vectors == 8   ? run_pass_of(&p, 8, s.dots, &totals)
              : s.vectors == 4 ? run_pass_of(&p, 4, s.dots, &totals)
                               : run_pass_of(&p, 2, s.dots, &totals)))
            return false;
        for (int i = 0; last && i < heads; i++) {
            /* The peak is a whole number, so that no rounding of a logarithm reaches the weights. */
            const double total = totals[s.are_halves ? i / 2 + i % 2 * (LANES / 2) : i] * 0x1p-64;
            const double peak = floor(log(total));
            last->peak[head + i] = (real_t)peak, last->total[head + i] = (real_t)(total * exp(-peak));
        }
    }
    return true;
}
