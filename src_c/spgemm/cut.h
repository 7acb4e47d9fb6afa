/* Counts a product's multiplications, and cuts its rows into tasks with equal shares of them. */
#pragma once

#include "common/locality.h"
#include "terms.h"

enum {
    /* What an entry of a and a row cost, in terms. */
    ENTRY_TERMS = 3,
    ROW_TERMS = 16,
    TERM_CYCLES = 4,
    SURVEY_ENTRY_CYCLES = 2,
    /* An index and a value, whose dtype is not known here. */
    ENTRY_BYTES = 8,
};

/* The rows are surveyed in parts with equal numbers of entries. */
typedef struct {
    const so_product *p;
    double row_cost;
    int64_t parts;
    float *costs;  /* [rows]: of a part's rows up to this one. */
    double *terms; /* [parts] */
} survey_job;

static int64_t first_surveyed_row(const survey_job *job, int64_t part) {
    const so_rows *a = &job->p->a;
    return row_at(a->indptr, a->rows, 1, part_start(a->nnz + a->rows, job->parts, part));
}

static void survey_task(const void *job_, int64_t part) {
    const survey_job job = *(const survey_job *)job_;
    const index_t *a_indptr = job.p->a.indptr, *inner = job.p->a.indices, *b_indptr = job.p->b.indptr;
    const int64_t first = first_surveyed_row(&job, part), end = first_surveyed_row(&job, part + 1);
    const int64_t first_entry = a_indptr[first];
    const float row_cost = (float)(job.row_cost + ROW_TERMS);
    int64_t terms = 0;
    for (int64_t row = first, entry = first_entry; row < end; row++) {
        for (const int64_t stop = a_indptr[row + 1]; entry < stop; entry++)
            terms += (b_indptr + 1)[inner[entry]] - b_indptr[inner[entry]];
        job.costs[row] =
            (float)(terms + ENTRY_TERMS * (entry - first_entry)) + row_cost * (float)(row + 1 - first);
    }
    job.terms[part] = (double)terms;
}

/* The first row in [row, end) whose cost is at least that much, or `end`. */
static int64_t row_reaching(const float *costs, int64_t row, int64_t end, double cost) {
    while (row < end) {
        const int64_t middle = row + (end - row) / 2;
        if (costs[middle] < cost)
            row = middle + 1;
        else
            end = middle;
    }
    return row;
}

/* A task ends with the row that takes the cost past a multiple of a share. */
static void place_cuts(const survey_job *job, so_cut *cut) {
    const so_rows *a = &job->p->a;
    const double total =
        cut->terms + ENTRY_TERMS * (double)a->nnz + (job->row_cost + ROW_TERMS) * (double)a->rows;
    const int64_t shares = task_count(total * TERM_CYCLES);
    double before = 0;
    cut->tasks = cut->first_row[0] = 0;
    for (int64_t part = 0, share = 1, first = 0, end; part < job->parts; part++, first = end) {
        end = first_surveyed_row(job, part + 1);
        for (int64_t row = first; share < shares; share++) {
            row = row_reaching(job->costs, row, end, total * (double)share / (double)shares - before);
            if (row == end)
                break;
            if (row >= cut->first_row[cut->tasks] && row + 1 < a->rows)
                cut->first_row[++cut->tasks] = row + 1;
        }
        before += first < end ? job->costs[end - 1] : 0;
    }
    cut->first_row[++cut->tasks] = a->rows;
    memset(cut->first_drafted, -1, (size_t)cut->tasks * sizeof *cut->first_drafted);
}

static bool has_short_rows(const so_rows *m) {
    const index_t *indptr = m->indptr;
    for (int64_t row = 0; row < m->rows; row++)
        if (indptr[row + 1] - indptr[row] > SHORT_STEP)
            return false;
    return true;
}

static void choose_reads(const so_product *p) {
    const int64_t row_bytes = p->b.nnz / larger(p->b.rows, 1) * ENTRY_BYTES + (int64_t)sizeof(index_t);
    p->cut->prefetches = prefetch_pays(p->a.indices, p->a.nnz, p->b.rows, row_bytes);
    /* Looking at all rows of b pays only if most of them are used. */
    p->cut->has_short_rows = !p->cut->prefetches && p->a.nnz >= p->b.rows && has_short_rows(&p->b);
}

static bool cut_rows(const so_team *team, const so_product *p, double row_cost) {
    double terms[MAX_TASKS];
    const int64_t parts = task_count(SURVEY_ENTRY_CYCLES * (double)p->a.nnz + ROW_TERMS * (double)p->a.rows);
    const survey_job job = {p, row_cost, parts, allocate(p->a.rows, sizeof(float)), terms};
    const bool done = job.costs && team->run(survey_task, &job, parts);
    if (done) {
        p->cut->terms = 0;
        for (int64_t part = 0; part < parts; part++)
            p->cut->terms += terms[part];
        choose_reads(p);
        place_cuts(&job, p->cut);
    }
    free(job.costs);
    return done;
}
