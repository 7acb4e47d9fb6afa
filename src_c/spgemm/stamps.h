/* Sums a row in arrays of the result's width. Each row stamps its columns with a number of its own, so the
 * stamps need no clearing in between. */
#pragma once

#include "common/bit_table.h"
#include "workspace.h"

enum { STAMPED_SUM_BYTES = sizeof(number) + sizeof(uint16_t) };

/* Raises w->stamp above all that the array holds. The array fills whole words of bits. */
STAGE uint16_t *stamps_for_row(workspace *w, int64_t columns) {
    uint16_t *stamps = reserve(w, &w->stamps, columns + WORD_BITS, sizeof *stamps);
    if (UNLIKELY(++w->stamp == 0 && stamps))
        memset(stamps, 0, (size_t)columns * sizeof *stamps), w->stamp = 1;
    return stamps;
}

STAGE number take_sum(number *sums, int64_t column) {
    const number sum = sums[column];
    sums[column] = (number){{0}};
    return sum;
}

/* These two add the tile and the rest of its row to w->sums, and put the row's distinct columns in w->list.
 * They return how many there are, or 0 if the job has stopped. This one lists them as they come. */
STAGE int64_t sum_and_list(const so_product *p, workspace *w) {
    tile *t = &w->tile;
    number *sums = reserve(w, &w->sums, p->b.columns, sizeof *sums);
    uint16_t *stamps = stamps_for_row(w, p->b.columns);
    const uint16_t stamp = w->stamp;
    int64_t distinct = 0;
    do {
        index_t *list = reserve(w, &w->list, distinct + t->count + INDEX_LANES, sizeof *list);
        if (!sums || !stamps || !list)
            return 0;
        UNROLL_TERMS for (int64_t i = 0, count = t->count; i < count; i++) {
            const int64_t column = t->columns[i];
            add_number(sums + column, t->terms[i]);
            list[distinct] = (index_t)column;
            distinct += stamps[column] < stamp;
            stamps[column] = stamp;
        }
    } while (more_terms(p, w, sums));
    return is_stopped(t) ? 0 : distinct;
}

/* This one lists them in order, by reading all the stamps. It will find no more than `most`. */
STAGE int64_t sum_and_scan(const so_product *p, workspace *w, int64_t most) {
    tile *t = &w->tile;
    number *sums = reserve(w, &w->sums, p->b.columns, sizeof *sums);
    uint16_t *stamps = stamps_for_row(w, p->b.columns);
    const uint16_t stamp = w->stamp;
    index_t *list = reserve(w, &w->list, most + WORD_BITS, sizeof *list);
    if (!sums || !stamps || !list)
        return 0;
    do {
        UNROLL_TERMS for (int64_t i = 0, count = t->count; i < count; i++) {
            const int64_t column = t->columns[i];
            add_number(sums + column, t->terms[i]);
            stamps[column] = stamp;
        }
    } while (more_terms(p, w, sums));
    if (is_stopped(t))
        return 0;
    index_t *end = list;
    for (int64_t at = 0, columns = p->b.columns; at < columns && end < list + most; at += WORD_BITS)
        end = list_many_bits(matching_bits(stamps + at, stamp), (index_t)at, end);
    return end - list;
}
