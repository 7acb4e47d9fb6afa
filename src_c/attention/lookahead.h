/* Rows that the next block will need. They are prefetched a few at a time, under the arithmetic of this one.
 */
#pragma once

#include "common/element.h"

enum {
    /* Enough for the rows that a sliding window takes on; other masks have more arithmetic for each row. */
    LOOKAHEAD_ROWS = 256,
    /* More at once would wait for each other. */
    LOOKAHEAD_STEP = 4,
};

typedef struct {
    int count, next;
    struct {
        const stored_t *start;
        int64_t items;
    } rows[LOOKAHEAD_ROWS];
} lookahead;

STAGE void expect_row(lookahead *ahead, const stored_t *start, int64_t items) {
    if (ahead->count < LOOKAHEAD_ROWS && items)
        ahead->rows[ahead->count].start = start, ahead->rows[ahead->count++].items = items;
}

STAGE void prefetch_some(lookahead *ahead) {
    const int end = (int)smaller(ahead->next + LOOKAHEAD_STEP, ahead->count);
    for (int i = ahead->next; i < end; i++)
        prefetch_items(ahead->rows[i].start, ahead->rows[i].items, ahead->rows[i].items);
    ahead->next = end;
}
