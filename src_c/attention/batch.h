/* The scattered entries that a pass takes together. */
#pragma once

#include "graph/softmax.h"
#include "plane.h"

/* Whole rows of one side, or a part of one, with no more than TILE entries. */
typedef struct {
    softmax_tile t;
    index_t rows[TILE + ID_RUN]; /* Each entry's, counted from the first. */
    const index_t *others;       /* Each entry's row on the other side. */
} entry_batch;

STAGE void list_entries(entry_batch *e, const plane_side *own) {
    e->others = (const index_t *)own->view.indices + e->t.begin;
    if (e->t.count)
        expand_rows(e->t.indptr, 0, 0, e->t.count, e->rows);
}
