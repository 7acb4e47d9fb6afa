/* Keeps long sums accurate in a table whose rows get their terms in any order. See long_sums.h.
 *
 * Counting each row's terms would cost as much as adding them. Instead, after each LONGEST_CHAIN terms a few
 * of them are drawn, and their rows are carried. A row is drawn in proportion to its terms, so its chains
 * have the same mean length however busy it is. The draw is a hash of the terms' position, so results repeat.
 */
#pragma once

#include "long_sums.h"

enum {
    /* From each LONGEST_CHAIN terms. More draws make shorter chains, and each costs about twenty terms. */
    DRAWS = 2,
    /* Emptier hash tables mispredict fewer branches, and take longer to clear. */
    CELLS_PER_ROW = 4,
};

/* The high parts of the rows that have been drawn, by slot. */
typedef struct {
    int64_t width, count, cell_count;
    index_t *cells; /* A hash table of slots plus 1. */
    index_t *rows, *draws;
    real_t *high; /* [count][width] */
} carries;

/* The most rows that are drawn from that many terms. */
STAGE int64_t most_drawn(int64_t terms, int64_t rows) {
    return is_long_sum(terms) ? smaller(terms / LONGEST_CHAIN * DRAWS, rows) : 0;
}

/* The memory for each of those. */
STAGE int64_t drawn_row_bytes(int64_t width) {
    return round_up((CELLS_PER_ROW + 2) * (int64_t)sizeof(index_t) + width * REAL_BYTES, sizeof(index_t));
}

static inline carries start_carries(void *memory, int64_t most, int64_t width) {
    const int64_t cell_count = CELLS_PER_ROW * most;
    index_t *cells = memset(memory, 0, (size_t)cell_count * sizeof *cells), *rows = cells + cell_count;
    return (carries){width, 0, cell_count, cells, rows, rows + most, (real_t *)(rows + 2 * most)};
}

STAGE uint64_t scrambled(uint64_t x) {
    x *= UINT64_C(0x9e3779b97f4a7c15);
    return (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* Which of the LONGEST_CHAIN terms from position `first` on is drawn, counted from the first. */
STAGE int64_t drawn_term(int64_t first, int draw) {
    return (int64_t)(scrambled((uint64_t)(first + draw + 1)) >> 32) % LONGEST_CHAIN;
}

/* Carries a row of table[rows][width], unless this is one of its first `spared` draws. */
STAGE void carry_row(carries *c, real_t *table, int64_t row, int spared) {
    int64_t at = (int64_t)((scrambled((uint64_t)row) >> 32) * (uint32_t)c->cell_count >> 32);
    while (c->cells[at] && UNLIKELY(c->rows[c->cells[at] - 1] != row))
        at = at + 1 < c->cell_count ? at + 1 : 0;
    const bool is_new = !c->cells[at];
    const int64_t slot = is_new ? c->count++ : c->cells[at] - 1;
    real_t *high = c->high + slot * c->width, *low = table + row * c->width;
    if (is_new) {
        c->cells[at] = (index_t)(slot + 1), c->rows[slot] = (index_t)row, c->draws[slot] = 0;
        c->width == 1 ? (void)(*high = 0) : (void)memset(high, 0, (size_t)c->width * sizeof *high);
    }
    if (c->draws[slot] < spared)
        c->draws[slot]++;
    else
        c->width == 1 ? carry_real(high, low) : carry_reals(high, low, c->width);
}

/* Adds the high parts back, which leaves the whole sums in the table. */
static inline void settle_carries(const carries *c, real_t *table) {
    for (int64_t slot = 0; slot < c->count; slot++)
        add_reals(table + c->rows[slot] * c->width, c->high + slot * c->width, c->width);
}
