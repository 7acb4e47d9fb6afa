/* Runs a reduction over each compressed row, balanced by entries plus rows.
 *
 * A row longer than a task is cut into pieces, whose states are merged in order afterwards. The cuts depend
 * on the matrix and the cost alone. */
#pragma once

#include "rows.h"

typedef struct {
    const void *job;
    const index_t *indptr; /* [rows + 1] */
    int64_t rows;
    double entry_cycles;
    int64_t state_bytes;
    /* If not NULL, whether a task may go ahead with the entries [begin, end). */
    bool (*admit)(const void *job, int64_t begin, int64_t end);
    /* Reduces whole rows into the result, at most once for each task. `scratch` has room for a state. */
    void (*whole_rows)(const void *job, int64_t task, int64_t first, int64_t end, void *scratch);
    /* Reduces the entries [span[0], span[1]) of a row, at least one, into a fresh state. May be NULL. */
    void (*piece)(const void *job, int64_t row, const index_t span[2], void *state);
    void (*merge)(const void *job, void *state, void *later);
    void (*finish)(const void *job, int64_t row, void *state);
} row_reduction;

enum {
    /* A row costs about as much as this many entries: it writes a result, and ends in a mispredicted branch.
     */
    ROW_WEIGHT = 4,
    /* Rows up to this long are never cut; below it, merging costs more than the imbalance. */
    UNCUT_ROW = 256,
    /* Each task may end a row, begin one, and need scratch space. */
    TASK_STATES = 3,
};

typedef struct {
    int64_t row, entry;
} row_cut;

typedef struct {
    const row_reduction *reduction;
    int64_t tasks, state_bytes;
    char *states;        /* [tasks][TASK_STATES][state_bytes] */
    int64_t *piece_rows; /* [tasks][2]: the row of each of the first two states, or -1 */
} reduction_run;

static inline row_cut cut_rows(const index_t *indptr, int64_t rows, int64_t tasks, int64_t task) {
    if (task == 0 || task == tasks)
        return task ? (row_cut){rows, indptr[rows]} : (row_cut){0, 0};
    const int64_t position = part_start(indptr[rows] + rows * ROW_WEIGHT, tasks, task);
    const int64_t row = row_at(indptr, rows, ROW_WEIGHT, position), entry = position - row * ROW_WEIGHT;
    if (row == rows || indptr[row + 1] - indptr[row] <= UNCUT_ROW)
        return (row_cut){row, indptr[row]};
    return entry < indptr[row + 1] ? (row_cut){row, entry} : (row_cut){row + 1, indptr[row + 1]};
}

static inline void reduce_piece(const reduction_run *run, int64_t task, int side, int64_t row, int64_t begin,
                                int64_t end) {
    if (begin == end || !run->reduction->piece)
        return;
    const index_t span[2] = {(index_t)begin, (index_t)end};
    run->piece_rows[2 * task + side] = row;
    run->reduction->piece(run->reduction->job, row, span,
                          run->states + (task * TASK_STATES + side) * run->state_bytes);
}

static inline void reduce_task(const void *job, int64_t task) {
    const reduction_run *run = job;
    const row_reduction *r = run->reduction;
    const row_cut from = cut_rows(r->indptr, r->rows, run->tasks, task);
    const row_cut to = cut_rows(r->indptr, r->rows, run->tasks, task + 1);
    if (r->admit && !r->admit(r->job, from.entry, to.entry))
        return;
    int64_t first = from.row;
    if (from.entry > r->indptr[first]) {
        reduce_piece(run, task, 0, first, from.entry, smaller(to.entry, r->indptr[first + 1]));
        first++;
    }
    if (first < to.row)
        r->whole_rows(r->job, task, first, to.row, run->states + (task * TASK_STATES + 2) * run->state_bytes);
    if (first <= to.row)
        reduce_piece(run, task, 1, to.row, r->indptr[to.row], to.entry);
}

static inline void merge_pieces(const reduction_run *run) {
    const row_reduction *r = run->reduction;
    int64_t row = -1;
    char *merged = NULL;
    for (int64_t i = 0; i < 2 * run->tasks; i++) {
        char *state = run->states + (i / 2 * TASK_STATES + i % 2) * run->state_bytes;
        if (run->piece_rows[i] < 0)
            continue;
        if (run->piece_rows[i] == row) {
            r->merge(r->job, merged, state);
            continue;
        }
        if (merged)
            r->finish(r->job, row, merged);
        row = run->piece_rows[i];
        merged = state;
    }
    if (merged)
        r->finish(r->job, row, merged);
}

/* False, with nothing written, if memory runs out. States are padded so that vectors may run over their end.
 */
static inline bool reduce_rows(const so_team *team, const row_reduction *r) {
    const int64_t work = r->indptr[r->rows] + r->rows * ROW_WEIGHT;
    const int64_t tasks = smaller(task_count((double)work * r->entry_cycles), ceil_div(work, 2 * ROW_WEIGHT));
    int64_t piece_rows[2 * MAX_TASKS];
    memset(piece_rows, -1, (size_t)tasks * 2 * sizeof *piece_rows);
    reduction_run run = {r, tasks, round_up(r->state_bytes, CACHE_LINE) + CACHE_LINE, NULL, piece_rows};
    if (!(run.states = allocate(tasks * TASK_STATES, run.state_bytes)))
        return false;
    team->run(reduce_task, &run, tasks);
    merge_pieces(&run);
    free(run.states);
    return true;
}
