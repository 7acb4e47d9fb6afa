/* Keeps long sums of floats accurate.
 *
 * The error of a chain of n additions to one float grows with n, and passes 1e-4 at a few thousand terms of
 * one sign. So a longer sum has two parts. Terms are added to the low part, and after each chain that is
 * carried into the high part. What the high part cannot hold stays behind, so carrying loses nothing. Doubles
 * and integers need none of this, and it compiles to nothing for them. */
#pragma once

#include "element.h"
#include "rows.h"

/* The error of a chain this long is at most 4e-5. Shorter ones are more accurate, and carry more often. */
enum { LONGEST_CHAIN = 1024, LIMITS_CHAINS = REAL_BYTES == 4 };

STAGE bool is_long_sum(int64_t terms) { return LIMITS_CHAINS && UNLIKELY(terms > LONGEST_CHAIN); }

/* Whether a carry is due after the term of that number, counted from 0. */
STAGE bool ends_chain(int64_t term) { return LIMITS_CHAINS && UNLIKELY((~term & (LONGEST_CHAIN - 1)) == 0); }

/* Moves `low` into `high`, and leaves the rounding error in `low`. An infinite or NaN sum has none. */
STAGE void carry(vec *high, vec *low) {
    const vec total = *high + *low;
    *low = SELECT(total - total == 0, *low - (total - *high), (vec){0});
    *high = total;
}

STAGE void carry_vectors(vec *high, vec *low, int count) {
    UNROLL for (int i = 0; i < count; i++) carry(high + i, low + i);
}

/* Adds the high parts back, which leaves the whole sums in `low`. */
STAGE void settle_vectors(const vec *high, vec *low, int count) {
    UNROLL for (int i = 0; LIMITS_CHAINS && i < count; i++) low[i] += high[i];
}

STAGE void carry_real(real_t *high, real_t *low) {
    const real_t total = *high + *low;
    *low = total - total == 0 ? *low - (total - *high) : 0;
    *high = total;
}

static inline void carry_reals(real_t *high, real_t *low, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec upper = load_real(high + i), lower = load_real(low + i);
        carry(&upper, &lower);
        store_real(high + i, upper);
        store_real(low + i, lower);
    }
    for (; i < count; i++)
        carry_real(high + i, low + i);
}

/* The first row in [row, end) with more than `longest` entries, or `end`. Always `end` if chains need no
 * limit. It passes over short rows in runs, which on average have a quarter of that many entries. */
static inline int64_t next_long_row(const index_t *indptr, int64_t row, int64_t end, int64_t longest) {
    const int64_t entries = indptr[end] - indptr[row];
    if (!LIMITS_CHAINS || entries <= longest)
        return end;
    for (const int64_t run = 1 + (end - row) * longest / (4 * entries); row < end;) {
        const int64_t stop = smaller(row + run, end);
        if (indptr[stop] - indptr[row] <= longest)
            row = stop;
        for (; row < stop; row++)
            if (indptr[row + 1] - indptr[row] > longest)
                return row;
    }
    return end;
}
