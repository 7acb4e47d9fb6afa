/* Runs an elementwise call: shares its boxes among the threads, and gives each run to a kernel. */
#include <stdatomic.h>

#include "common/vector.h"
#include "staging.h"

typedef struct {
    const so_elementwise_call *call;
    char *const *data;
    bool only_searches; /* For a zero in y. */
    so_form form;       /* Where neither operand is constant. */
    boxes cut;
    int64_t counts[SO_MAX_LOOPS]; /* Boxes along each loop. */
    int64_t total, tasks;
    atomic_bool *found_zero;
} walk;

/* A task's buffers, and which box each input's holds: a broadcast operand often stays the same. */
typedef struct {
    _Alignas(CACHE_LINE) char pool[POOL_BYTES + BUFFERS * SO_MAX_VECTOR_BYTES];
    struct {
        const char *start;
        int64_t rows, length;
    } held[SO_OUT];
} workspace;

/* Fewer items than a vector holds. */
static bool compute_part(const so_elementwise_call *call, char *const at[SO_OPERANDS], int64_t count,
                         so_form form) {
    const so_elementwise_kernels *kernels = kernels_of(call, SO_OUT);
    const int64_t bytes = item_bytes(call, SO_OUT);
    _Alignas(SO_MAX_VECTOR_BYTES) char padded[SO_OPERANDS][SO_MAX_VECTOR_BYTES];
    kernels->pad(at[SO_X], form == SO_LEFT_CONSTANT ? 1 : count, padded[SO_X]);
    kernels->pad(at[SO_Y], form == SO_RIGHT_CONSTANT ? 1 : count, padded[SO_Y]);
    const bool failed =
        kernels->loops[call->operation](padded[SO_X], padded[SO_Y], padded[SO_OUT], kernels->lanes, form);
    memcpy(at[SO_OUT], padded[SO_OUT], (size_t)(count * bytes));
    return failed;
}

static bool compute_run(const so_elementwise_call *call, char *const at[SO_OPERANDS], int64_t count,
                        so_form form) {
    const so_elementwise_kernels *kernels = kernels_of(call, SO_OUT);
    so_loop *loop = kernels->loops[call->operation];
    const int64_t whole = count & -kernels->lanes;
    if (whole && loop(at[SO_X], at[SO_Y], at[SO_OUT], whole, form))
        return true;
    if (whole == count)
        return false;
    /* The rest is one more vector that goes over some items again, unless those have been overwritten. */
    const bool overlaps = whole && at[SO_OUT] != at[SO_X] && at[SO_OUT] != at[SO_Y];
    const int64_t done = overlaps ? count - kernels->lanes : whole, offset = done * item_bytes(call, SO_OUT);
    char *const rest[] = {at[SO_X] + (form == SO_LEFT_CONSTANT ? 0 : offset),
                          at[SO_Y] + (form == SO_RIGHT_CONSTANT ? 0 : offset), at[SO_OUT] + offset};
    return overlaps ? loop(rest[SO_X], rest[SO_Y], rest[SO_OUT], kernels->lanes, form)
                    : compute_part(call, rest, count - done, form);
}

static bool compute_box(const walk *w, char *const starts[SO_OPERANDS], const int64_t *extents,
                        workspace *space) {
    const boxes *cut = &w->cut;
    const operand_box result = {w->call, cut, SO_OUT, extents};
    const int64_t rows = cut->first < cut->run_first ? extents[cut->first] : 1,
                  length = box_items(&result, cut->run_first);
    const so_form form = cut->constant[SO_Y]   ? SO_RIGHT_CONSTANT
                         : cut->constant[SO_X] ? SO_LEFT_CONSTANT
                                               : w->form;
    char *first_row[SO_OPERANDS];
    int64_t row_strides[SO_OPERANDS];
    for (int operand = SO_X; operand < SO_OPERANDS; operand++) {
        const bool staged = cut->staged[operand];
        first_row[operand] = staged ? space->pool + cut->buffers[operand] : starts[operand];
        row_strides[operand] =
            staged ? length * item_bytes(w->call, SO_OUT) : cut->loops[cut->first].strides[operand];
        if (!staged || operand == SO_OUT || (w->only_searches && operand == SO_X))
            continue;
        __typeof__(space->held[0]) *held = &space->held[operand];
        if (held->start != starts[operand] || held->rows != rows || held->length != length)
            stage_input(&(operand_box){w->call, cut, operand, extents}, starts[operand], first_row[operand],
                        space->pool + cut->buffers[SCRATCH]);
        held->start = starts[operand], held->rows = rows, held->length = length;
    }
    for (int64_t row = 0; row < rows; row++) {
        char *const at[] = {first_row[SO_X] + row * row_strides[SO_X],
                            first_row[SO_Y] + row * row_strides[SO_Y],
                            first_row[SO_OUT] + row * row_strides[SO_OUT]};
        if (w->only_searches ? kernels_of(w->call, SO_OUT)->has_zero(at[SO_Y], length)
                             : compute_run(w->call, at, length, form))
            return true;
    }
    if (cut->staged[SO_OUT] && !w->only_searches)
        unstage_result(&result, starts[SO_OUT], first_row[SO_OUT]);
    return false;
}

static void walk_task(const void *job, int64_t task) {
    const walk *w = job;
    const boxes *cut = &w->cut;
    const int64_t begin = part_start(w->total, w->tasks, task),
                  end = part_start(w->total, w->tasks, task + 1);
    int64_t position[SO_MAX_LOOPS], extents[SO_MAX_LOOPS];
    for (int64_t loop = cut->rank - 1, rest = begin; loop >= 0; rest /= w->counts[loop--])
        position[loop] = rest % w->counts[loop] * cut->extents[loop];
    workspace space;
    memset(space.held, 0, sizeof space.held);
    for (int64_t box = begin; box < end; box++) {
        char *starts[] = {w->data[SO_X], w->data[SO_Y], w->data[SO_OUT]};
        for (int loop = 0; loop < cut->rank; loop++) {
            extents[loop] = smaller(cut->extents[loop], cut->loops[loop].size - position[loop]);
            for (int operand = SO_X; operand < SO_OPERANDS; operand++)
                starts[operand] += position[loop] * cut->loops[loop].strides[operand];
        }
        if (compute_box(w, starts, extents, &space)) {
            atomic_store_explicit(w->found_zero, true, memory_order_relaxed);
            return;
        }
        for (int loop = cut->rank - 1;
             loop >= 0 && (position[loop] += cut->extents[loop]) >= cut->loops[loop].size; loop--)
            position[loop] = 0;
    }
    finish_streaming();
}

STAGE bool divides(so_operation operation) {
    return operation == SO_REMAINDER || operation == SO_FLOOR_DIVIDE;
}

/* Roughly, for choosing the number of tasks. */
static double item_cycles(const walk *w) {
    const so_operation operation = w->only_searches ? SO_OR : w->call->operation;
    const double bytes = (double)item_bytes(w->call, SO_OUT);
    const double arithmetic = operation == SO_POW ? bytes / 2 : divides(operation) ? 0.8 : 0;
    if (arithmetic && kernels_of(w->call, SO_OUT)->is_scalar)
        return 50;
    const int staged = w->cut.staged[SO_X] + w->cut.staged[SO_Y] + w->cut.staged[SO_OUT];
    const double spread = (double)item_footprint(&w->cut, item_bytes(w->call, SO_OUT)) - bytes;
    return arithmetic + bytes / 8 + staged * (bytes + spread / 4) / 8;
}

/* For the three operands together. */
enum {
    /* From L3, AMD's own prefetcher keeps up, and ours would only take load slots. */
    CACHED_CALL_BYTES = 24 << 20,
    /* Writing past the cache saves reading each line of the result first, but is several times as slow if the
     * call would have fitted. Few processors give a core more cache than this. */
    STREAMED_BYTES = 96 << 20,
};

static so_form varying_form(const walk *w, double items) {
    char *const *data = w->data;
    const double bytes = SO_OPERANDS * items * (double)item_bytes(w->call, SO_OUT);
    if (bytes <= CACHED_CALL_BYTES && !is_intel())
        return SO_CACHED;
    const bool streams = bytes >= STREAMED_BYTES && w->cut.rank == 1 && !w->cut.staged[SO_OUT] &&
                         data[SO_OUT] != data[SO_X] && data[SO_OUT] != data[SO_Y];
    return streams ? SO_STREAMED : SO_BOTH_VARY;
}

static bool run_walk(const so_team *team, const so_elementwise_call *call, char *const data[SO_OPERANDS],
                     bool only_searches) {
    atomic_bool found_zero = false;
    walk w;
    w.call = call, w.data = data, w.only_searches = only_searches, w.found_zero = &found_zero;
    /* A search need not repeat what is broadcast. */
    w.cut.rank = 0;
    for (int loop = 0; loop < call->rank; loop++) {
        const so_level level = call->loops[loop];
        if (!only_searches)
            w.cut.loops[w.cut.rank++] = level;
        else if (level.strides[SO_Y])
            w.cut.loops[w.cut.rank++] = (so_level){level.size, {0, level.strides[SO_Y], 0}};
    }
    if (!w.cut.rank)
        w.cut.loops[w.cut.rank++] = (so_level){.size = 1};
    cut_into_boxes(&w.cut, call);
    double items = 1;
    w.total = 1;
    for (int loop = 0; loop < w.cut.rank; loop++) {
        w.total *= w.counts[loop] = ceil_div(w.cut.loops[loop].size, w.cut.extents[loop]);
        items *= (double)w.cut.loops[loop].size;
    }
    w.tasks = w.total > 1 ? smaller(w.total, task_count(items * item_cycles(&w))) : 1;
    w.form = varying_form(&w, items);
    team->run(walk_task, &w, w.tasks);
    return found_zero;
}

bool so_run_elementwise(const so_team *team, const so_elementwise_call *call, char *const data[SO_OPERANDS],
                        bool keep_out) {
    const bool may_fail = divides(call->operation) && call->dtypes[SO_OUT] < SO_FLOAT16;
    return (keep_out && may_fail && run_walk(team, call, data, true)) || run_walk(team, call, data, false);
}
