/* Runs a reduction over each compressed row, balanced by entries plus rows.
 *
 * A row longer than a task is cut into pieces, whose states are merged in order afterwards. The cuts depend
 * on the matrix, the cost and the sizes alone. Half of the scratch limit is for those states, and half for
 * the threads' own scratch. */
#pragma once

#include "rows.h"
#include "scratch.h"

typedef struct {
    const void *job;
    const index_t *indptr; /* [rows + 1] */
    int64_t rows;
    double entry_cycles;
    int64_t state_bytes, result_bytes;
    bool needs_scratch;
    /* If not NULL, whether a task may go ahead with the entries [begin, end). */
    bool (*admit)(const void *job, int64_t begin, int64_t end);
    /* Reduces whole rows into the result, at most once for each task. `scratch` has room for a state, if
     * that is needed. */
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
};

typedef struct {
    int64_t row, entry;
} row_cut;

/* A row may be cut only where a stretch of tasks ends, so each stretch needs two states: for the row that it
 * ends, and for the one that it begins. A stretch is one task, unless the states would be too large. */
typedef struct {
    const row_reduction *reduction;
    int64_t tasks, stretch, stretches, state_bytes;
    char *states;        /* [stretches - 1][2][state_bytes]: before and after each cut */
    char *scratch;       /* [slots][state_bytes], or NULL */
    int64_t *piece_rows; /* [stretches - 1][2]: the row of each state, or -1 */
} reduction_run;

/* Where a task begins, if no row is ever cut. */
static inline int64_t first_row_of(const index_t *indptr, int64_t rows, int64_t tasks, int64_t task) {
    return row_at(indptr, rows, ROW_WEIGHT, part_start(indptr[rows] + rows * ROW_WEIGHT, tasks, task));
}

static inline row_cut cut_rows(const index_t *indptr, int64_t rows, int64_t tasks, int64_t task) {
    if (task == 0 || task == tasks)
        return task ? (row_cut){rows, indptr[rows]} : (row_cut){0, 0};
    const int64_t position = part_start(indptr[rows] + rows * ROW_WEIGHT, tasks, task);
    const int64_t row = row_at(indptr, rows, ROW_WEIGHT, position), entry = position - row * ROW_WEIGHT;
    if (row == rows || indptr[row + 1] - indptr[row] <= UNCUT_ROW)
        return (row_cut){row, indptr[row]};
    return entry < indptr[row + 1] ? (row_cut){row, entry} : (row_cut){row + 1, indptr[row + 1]};
}

static inline row_cut task_start(const reduction_run *run, int64_t task) {
    const row_reduction *r = run->reduction;
    const int64_t leader = task == run->tasks ? task : task - task % run->stretch;
    const row_cut cut = cut_rows(r->indptr, r->rows, run->tasks, leader);
    const int64_t row = leader == task ? cut.row : first_row_of(r->indptr, r->rows, run->tasks, task);
    return row > cut.row ? (row_cut){row, r->indptr[row]} : cut;
}

static inline void reduce_piece(const reduction_run *run, int64_t state, int64_t row, int64_t begin,
                                int64_t end) {
    if (begin == end || !run->reduction->piece)
        return;
    const index_t span[2] = {(index_t)begin, (index_t)end};
    run->piece_rows[state] = row;
    run->reduction->piece(run->reduction->job, row, span, run->states + state * run->state_bytes);
}

static inline void reduce_task(const void *job, int64_t task, int slot) {
    const reduction_run *run = job;
    const row_reduction *r = run->reduction;
    const row_cut from = task_start(run, task), to = task_start(run, task + 1);
    if (r->admit && !r->admit(r->job, from.entry, to.entry))
        return;
    const int64_t stretch = task / run->stretch;
    int64_t first = from.row;
    if (from.entry > r->indptr[first]) {
        reduce_piece(run, 2 * stretch - 1, first, from.entry, smaller(to.entry, r->indptr[first + 1]));
        first++;
    }
    if (first < to.row)
        r->whole_rows(r->job, task, first, to.row,
                      run->scratch ? run->scratch + slot * run->state_bytes : NULL);
    if (first <= to.row)
        reduce_piece(run, 2 * stretch, to.row, r->indptr[to.row], to.entry);
}

static inline void merge_pieces(const reduction_run *run) {
    const row_reduction *r = run->reduction;
    int64_t row = -1;
    char *merged = NULL;
    for (int64_t i = 0; i < 2 * (run->stretches - 1); i++) {
        char *state = run->states + i * run->state_bytes;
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

/* States are padded so that vectors may run over their end. */
STAGE int64_t padded_state_bytes(const row_reduction *r) {
    return round_up(r->state_bytes, CACHE_LINE) + CACHE_LINE;
}

/* How many threads could share one long row. */
static inline int64_t most_stretches(const row_reduction *r) {
    return 1 + scratch_limit(r->result_bytes) / 2 / (2 * padded_state_bytes(r));
}

static inline int reduction_slots(const so_team *team, const row_reduction *r, int64_t tasks) {
    const int64_t excess = r->needs_scratch ? padded_state_bytes(r) - THREAD_SCRATCH_BYTES / 2 : 0;
    return slot_count(team, excess > 0 ? smaller(tasks, r->result_bytes / 2 / excess) : tasks);
}

/* False, with nothing written, if memory runs out. */
static inline bool reduce_rows(const so_team *team, const row_reduction *r) {
    const int64_t work = r->indptr[r->rows] + r->rows * ROW_WEIGHT;
    const int64_t tasks = smaller(task_count((double)work * r->entry_cycles), ceil_div(work, 2 * ROW_WEIGHT));
    const int64_t stretch = larger(ceil_div(tasks, most_stretches(r)), 1);
    const int64_t stretches = larger(ceil_div(tasks, stretch), 1), states = 2 * (stretches - 1);
    const int slots = reduction_slots(team, r, tasks);
    int64_t piece_rows[2 * MAX_TASKS];
    memset(piece_rows, -1, (size_t)states * sizeof *piece_rows);
    reduction_run run = {r, tasks, stretch, stretches, padded_state_bytes(r), NULL, NULL, piece_rows};
    if (!(run.states = allocate(states + (r->needs_scratch ? slots : 0), run.state_bytes)))
        return false;
    run.scratch = r->needs_scratch ? run.states + states * run.state_bytes : NULL;
    if (team->run_in_slots(reduce_task, &run, tasks, slots))
        merge_pieces(&run);
    free(run.states);
    return true;
}
