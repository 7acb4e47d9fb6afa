/* One matrix times a stack of dense operands, which are the groups of an so_gather.
 *
 * Narrow items would leave most of a vector idle, and pay for every index and weight again. So a thread folds
 * a few of them side by side into its scratch, multiplies that, and deals the results out again. */
#pragma once

#include "gather.h"

enum {
    /* Stored items in a folded row. Wider ones share more of each entry's cost; narrower ones stay in L1. */
    FOLDED_WIDTH = 4 * LANES,
    /* The part of a thread's scratch limit that is for its folded operand. */
    FOLDED_BYTES = THREAD_SCRATCH_BYTES / 4 * 3,
    /* Rows are moved this many at a time, so that the cache lines opened on either side are used up. */
    MOVED_ROWS = 32,
};

typedef struct {
    so_gather g;
    int64_t fold, folded_row; /* The items in a fold, and the stride of its rows. */
    int64_t folds, parts;     /* Each fold's rows are cut into parts, and a task takes a run of those. */
    int64_t tasks, slot_bytes;
    char *slots; /* Each has the number of the fold that it holds, and a cache line later that fold. */
} stack_job;

STAGE void move_run(stored_t *target, const stored_t *source, int64_t width) {
    if (__builtin_constant_p(width)) {
        memcpy(target, source, (size_t)width * sizeof *target);
        return;
    }
    for (int64_t i = 0; i + LANES < width; i += LANES)
        memcpy(target + i, source + i, STORED_VECTOR_BYTES);
    if (width >= LANES)
        memcpy(target + width - LANES, source + width - LANES, STORED_VECTOR_BYTES);
    else
        store_bytes(target, load_items(source, width, sizeof *source), width * (int64_t)sizeof *source);
}

/* Asks for some rows of an item, if they are adjacent. A fold has too many short runs for the hardware to
 * follow. */
STAGE void prefetch_rows(const stored_t *start, int64_t stride, int64_t rows, int64_t width) {
    if (stride == width)
        prefetch_items(start, rows * width, rows * width);
}

STAGE void move_runs(so_array to, so_array from, int64_t rows, int64_t items, int64_t width) {
    for (int64_t first = 0; first < rows; first += MOVED_ROWS) {
        const int64_t count = smaller(MOVED_ROWS, rows - first);
        for (int64_t item = 0; item < items; item++) {
            stored_t *target = (stored_t *)to.data + first * to.row + item * to.group;
            const stored_t *source = (const stored_t *)from.data + first * from.row + item * from.group;
            prefetch_rows(source + count * from.row, from.row, count, width);
            _Pragma("GCC unroll 4") for (int64_t row = 0; row < count; row++)
                move_run(target + row * to.row, source + row * from.row, width);
        }
    }
}

KERNEL void move_items(so_array to, so_array from, int64_t rows, int64_t items, int64_t width) {
    switch (IS_FALLBACK ? 0 : width) {
    case 1: move_runs(to, from, rows, items, 1); break;
    case 2: move_runs(to, from, rows, items, 2); break;
    case 4: move_runs(to, from, rows, items, 4); break;
    case 8: move_runs(to, from, rows, items, 8); break;
    default: move_runs(to, from, rows, items, width);
    }
}

/* The rows [first, end) for the items of one fold. */
static void multiply_fold(const stack_job *job, int64_t fold, int64_t first, int64_t end, char *slot) {
    const so_gather *stack = &job->g;
    const int64_t item = fold * job->fold, items = smaller(job->fold, stack->groups - item);
    const so_array folded = {slot + CACHE_LINE, job->folded_row, stack->width, false};
    if (*(int64_t *)slot != fold)
        move_items(folded, advanced(stack->dense, item * stack->dense.group), stack->view.columns, items,
                   stack->width);
    *(int64_t *)slot = fold;
    _Alignas(CACHE_LINE) stored_t results[MOVED_ROWS * FOLDED_WIDTH];
    for (int64_t row = first; row < end; row += MOVED_ROWS) {
        so_gather g = some_rows(*stack, row, smaller(row + MOVED_ROWS, end));
        const so_array out = advanced(g.out, item * g.out.group);
        g.groups = 1, g.width = items * stack->width, g.dense = folded;
        g.out = (so_array){results, FOLDED_WIDTH, stack->width, false};
        for (int64_t i = 0; i < items; i++)
            prefetch_rows((const stored_t *)out.data + i * out.group, out.row, g.view.rows, stack->width);
        gather_rows(&g);
        move_items(out, g.out, g.view.rows, items, stack->width);
    }
}

static void stack_task(const void *job_, int64_t task, int slot) {
    const stack_job *job = job_;
    const so_view *view = &job->g.view;
    const int64_t total = job->folds * job->parts;
    for (int64_t i = part_start(total, job->tasks, task); i < part_start(total, job->tasks, task + 1); i++) {
        const int64_t fold = i / job->parts, part = i % job->parts;
        const int64_t first = part ? first_row_of(view->indptr, view->rows, job->parts, part) : 0;
        const int64_t end =
            part + 1 < job->parts ? first_row_of(view->indptr, view->rows, job->parts, part + 1) : view->rows;
        if (job->fold > 1) {
            multiply_fold(job, fold, first, end, job->slots + slot * job->slot_bytes);
        } else {
            const so_gather g = one_group(some_rows(job->g, first, end), fold);
            gather_rows(&g);
        }
    }
    finish_streaming();
}

/* A short row takes a power of two, so that it straddles no more cache lines than it must. */
STAGE int64_t folded_row(int64_t width) {
    int64_t stride = 1;
    while (stride < smaller(width, LANES))
        stride *= 2;
    return round_up(width, stride);
}

/* As many items as stay in the cache. If those fill less than a vector, as many as two threads have room for.
 */
static int64_t fold_size(const so_gather *g) {
    const int64_t column_bytes = larger(g->view.columns, 1) * (int64_t)sizeof(stored_t);
    const int64_t cached = FOLDED_BYTES / column_bytes,
                  allowed = (FOLDED_BYTES + result_bytes(g) / 2) / column_bytes;
    const int64_t room = smaller(larger(cached, smaller(allowed, LANES)), FOLDED_WIDTH);
    /* An operand that is mostly not read would cost more to fold than to multiply. */
    int64_t fold = g->view.nnz < g->view.columns ? 1 : smaller(room / g->width, g->groups);
    while (fold > 1 && folded_row(fold * g->width) > room)
        fold--;
    return larger(fold, 1);
}

static bool multiply_stack(const so_team *team, const so_gather *request) {
    stack_job job = {.g = *request, .fold = fold_size(request)};
    const so_view *view = &job.g.view;
    const bool folds = job.fold > 1;
    job.folds = ceil_div(job.g.groups, job.fold);
    job.folded_row = folded_row(job.fold * job.g.width);
    job.tasks = task_count((double)job.folds * (double)(view->nnz + view->rows * ROW_WEIGHT) *
                           (1.5 + (double)job.folded_row / LANES));
    job.parts = smaller(ceil_div(job.tasks, job.folds), view->rows);
    job.tasks = smaller(job.tasks, job.folds * job.parts);
    const int64_t row = folds ? job.folded_row : job.g.dense.row;
    job.g.prefetch =
        prefetch_pays(view->indices, view->nnz, view->columns, row * (int64_t)sizeof(stored_t)) ||
        (!folds && splits_stall(job.g.dense.data, view->columns, row));
    job.g.streams = !folds && streams_result(&job.g);
    job.slot_bytes =
        folds ? CACHE_LINE + round_up(view->columns * row * (int64_t)sizeof(stored_t), CACHE_LINE) : 0;
    const int64_t excess = view->columns * row * (int64_t)sizeof(stored_t) * folds - FOLDED_BYTES;
    const int slots =
        slot_count(team, excess > 0 ? smaller(job.tasks, result_bytes(&job.g) / excess) : job.tasks);
    if (!(job.slots = allocate(slots, job.slot_bytes)))
        return false;
    for (int slot = 0; folds && slot < slots; slot++)
        *(int64_t *)(job.slots + slot * job.slot_bytes) = -1;
    team->run_in_slots(stack_task, &job, job.tasks, slots);
    free(job.slots);
    return true;
}
