/* The whole product, with sorted rows. A task either drafts its entries and copies them once the result has
 * been allocated, or counts them first and writes them in place. */
#pragma once

#include "result.h"
#include "short_rows.h"

/* A row's share in the overlap that chooses the next rows' methods. More follows a change sooner. */
#define OVERLAP_STEP 0.5f

typedef struct {
    row_rules rules;
    so_draft draft;
    so_result out;
    int64_t slots; /* Each has an equal part of the draft. */
} multiply_job;

/* Gives up at the first row that might not fit, and then leaves the slot's part full. */
static void draft_task(const void *job_, workspace *w, int64_t task) {
    const multiply_job *job = job_;
    const so_product *p = job->rules.p;
    const int64_t part = job->draft.room / job->slots, first = w->slot * part + w->drafted;
    const int64_t limit = (w->slot + 1) * part;
    index_t *indptr = job->out.indptr, *indices = job->draft.indices;
    stored_t *values = job->draft.values;
    int64_t at = first;
    w->drafted = part;
    for (int64_t row = p->cut->first_row[task], end = p->cut->first_row[task + 1]; row < end; row++) {
        if (w->votes > 0) {
            tiled_rows rows;
            multiply_short_rows(&job->rules, w, row, end,
                                (target_row){indices + at, values + at * PARTS, limit - at, 0}, &rows);
            for (int64_t r = 0; r < rows.count; r++)
                indptr[++row] = rows.starts[r + 1] - rows.starts[r];
            at += rows.starts[rows.count];
            if (row == end)
                break;
        }
        if (at == limit)
            return;
        start_row(p, &w->tile, row);
        next_terms(p, &w->tile);
        const int64_t terms = terms_left(p, &w->tile), room = smaller(terms, p->b.columns);
        if (at + room > limit || is_stopped(&w->tile))
            return;
        float *overlap = w->overlaps + __builtin_clzll((uint64_t)terms | 1);
        const int64_t expected = smaller(terms - (int64_t)((float)terms * *overlap), room);
        const target_row out = {indices + at, values + at * PARTS, room, expected};
        const int64_t count = terms ? multiply_row(&job->rules, w, row, out) : 0;
        *overlap += ((float)(terms - count) / (float)larger(terms, 1) - *overlap) * OVERLAP_STEP;
        indptr[row + 1] = (index_t)count, at += count;
    }
    unify_nans(values, first, at);
    w->drafted = at - w->slot * part;
    p->cut->first_drafted[task] = first, p->cut->first_entry[task + 1] = at - first;
}

static bool draft(const so_team *team, const so_product *p, bool drop_zeros, const so_draft *room,
                  void *indptr) {
    const int slots = slot_count(team, p->cut->tasks);
    const double bytes = bytes_of(&(so_rows){.nnz = (int64_t)fmin((double)room->room, p->cut->terms)});
    const row_rules rules = {p, drop_zeros,
                             affords_width(team, p->cut, p->b.columns, STAMPED_SUM_BYTES, bytes)};
    const multiply_job job = {rules, *room, {.indptr = indptr}, slots};
    return run_crew(team, (crew){draft_task, &job, .slots = slots}, p->cut->tasks);
}

static void copy_drafted(const multiply_job *job, int64_t task) {
    const so_cut *cut = job->rules.p->cut;
    const int64_t from = cut->first_drafted[task], to = cut->first_entry[task];
    const size_t count = (size_t)(cut->first_entry[task + 1] - to);
    index_t *indptr = job->out.indptr;
    memcpy((index_t *)job->out.indices + to, (const index_t *)job->draft.indices + from,
           count * sizeof *indptr);
    memcpy((stored_t *)job->out.values + to * PARTS, (const stored_t *)job->draft.values + from * PARTS,
           count * PARTS * sizeof(stored_t));
    for (int64_t row = cut->first_row[task], end = cut->first_row[task + 1], at = to; row < end; row++)
        indptr[row + 1] = (index_t)(at += indptr[row + 1]);
}

static void multiply_task(const void *job_, workspace *w, int64_t task) {
    const multiply_job *job = job_;
    const so_product *p = job->rules.p;
    if (p->cut->first_drafted[task] >= 0) {
        copy_drafted(job, task);
        return;
    }
    index_t *indptr = job->out.indptr, *indices = job->out.indices;
    stored_t *values = job->out.values;
    int64_t at = p->cut->first_entry[task];
    for (int64_t row = p->cut->first_row[task], end = p->cut->first_row[task + 1]; row < end; row++) {
        if (w->votes > 0) {
            tiled_rows rows;
            multiply_short_rows(
                &job->rules, w, row, end,
                (target_row){indices + at, values + at * PARTS, p->cut->first_entry[task + 1] - at, 0},
                &rows);
            for (int64_t r = 0; r < rows.count; r++)
                indptr[++row] = (index_t)(at + rows.starts[r + 1]);
            at += rows.starts[rows.count];
            if (row == end)
                break;
        }
        const int64_t count = indptr[row + 1];
        if (count)
            start_row(p, &w->tile, row), next_terms(p, &w->tile);
        if (is_stopped(&w->tile))
            return;
        if (count)
            at += multiply_row(&job->rules, w, row,
                               (target_row){indices + at, values + at * PARTS, count, count});
        indptr[row + 1] = (index_t)at;
    }
    unify_nans(values, p->cut->first_entry[task], at);
}

static bool multiply(const so_team *team, const so_product *p, bool drop_zeros, const so_draft *drafted,
                     const so_result *out) {
    const so_cut *cut = p->cut;
    const double bytes = bytes_of(&(so_rows){.rows = p->a.rows, .nnz = cut->first_entry[cut->tasks]});
    const row_rules rules = {p, drop_zeros, affords_width(team, cut, p->b.columns, STAMPED_SUM_BYTES, bytes)};
    const multiply_job job = {rules, *drafted, .out = *out};
    if (!run_tasks(team, multiply_task, &job, cut->tasks))
        return false;
    close_gaps(cut, out);
    return true;
}
