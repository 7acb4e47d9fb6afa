/* How a loop nest is cut into boxes, and how each operand reaches a kernel within one.
 *
 * A box is some rows of one run each. A run is what a kernel gets in one call: a stretch of a long innermost
 * loop, or several short loops laid end to end. An operand that is not a plain array along the run is staged
 * in a buffer. */
#pragma once

#include "elementwise.h"

enum {
    /* A staged box. Larger spreads the cost of starting a box; all the buffers should fit the first-level
       cache. */
    STAGED_BYTES = 8192,
    /* The cache lines that a strided box reads. Two columns of one array then share their misses. */
    SPREAD_BYTES = 16384,
    /* All the buffers together. A transposing box takes it all, so that its runs are long. */
    POOL_BYTES = 32768,
    /* A box that needs no buffer is limited only so that tasks can share the work evenly. */
    DIRECT_BYTES = 32768,
    /* From this length a kernel call for each row costs less than staging rows end to end. */
    LONG_RUN_BYTES = 512,
    /* The rows of a transposing box span this much of the transposed operand: whole cache lines, few pages.
     */
    TILE_BYTES = 128,
    /* Runs are cut at multiples of this many items, which are whole vectors in every build. */
    RUN_STEP = 64,
};

/* The operands may each have a buffer, and a conversion may need one more for its source. */
enum { SCRATCH = SO_OPERANDS, BUFFERS };

typedef struct {
    int rank;
    int first;     /* The loops before this one have extent 1 in a box. */
    int run_first; /* The loops from this one on make up a run: `first`, or the next if there are rows. */
    so_level loops[SO_MAX_LOOPS];
    int64_t extents[SO_MAX_LOOPS];
    bool constant[SO_OPERANDS], staged[SO_OPERANDS];
    int64_t buffers[BUFFERS]; /* Where each begins in the pool. */
} boxes;

STAGE int64_t item_bytes(const so_elementwise_call *call, int operand) {
    return SO_ITEM_BYTES(call->dtypes[operand]);
}

STAGE const so_elementwise_kernels *kernels_of(const so_elementwise_call *call, int operand) {
    return so_elementwise[call->isa][call->dtypes[operand]];
}

/* Whether the operand's items lie `step` bytes apart throughout the loops from `first` on. */
static bool has_step(const boxes *cut, const int64_t *extents, int first, int operand, int64_t step) {
    for (int loop = cut->rank - 1; loop >= first; step *= extents[loop--]) {
        if (extents[loop] > 1 && cut->loops[loop].strides[operand] != step)
            return false;
    }
    return true;
}

/* Returns how many buffers that takes. */
static int choose_access(boxes *cut, const so_elementwise_call *call) {
    for (int operand = SO_OUT; operand >= SO_X; operand--) {
        const bool contiguous =
            has_step(cut, cut->extents, cut->run_first, operand, item_bytes(call, operand));
        const bool may_be_constant = operand == SO_Y || (operand == SO_X && !cut->constant[SO_Y]);
        cut->constant[operand] =
            !contiguous && may_be_constant && has_step(cut, cut->extents, cut->run_first, operand, 0);
        cut->staged[operand] = !(contiguous || cut->constant[operand]) || call->swapped[operand] ||
                               call->dtypes[operand] != call->dtypes[SO_OUT];
    }
    const bool converts =
        call->dtypes[SO_X] != call->dtypes[SO_OUT] || call->dtypes[SO_Y] != call->dtypes[SO_OUT];
    return cut->staged[SO_X] + cut->staged[SO_Y] + cut->staged[SO_OUT] + converts;
}

/* The loop along which some operand is densest, if that is not the innermost; otherwise -1. */
static int transposed_loop(const boxes *cut) {
    const int inner = cut->rank - 1;
    for (int operand = SO_X; operand < SO_OPERANDS; operand++) {
        int densest = inner;
        for (int loop = 0; loop < inner; loop++) {
            const int64_t stride = llabs(cut->loops[loop].strides[operand]);
            densest = stride && stride < llabs(cut->loops[densest].strides[operand]) ? loop : densest;
        }
        if (densest != inner)
            return densest;
    }
    return -1;
}

/* Makes a run of at most `room` items from the loops from `outermost` on, and boxes of that run alone. */
static void cut_run(boxes *cut, int outermost, int64_t room) {
    int loop = cut->rank - 1;
    for (; loop > outermost && cut->loops[loop].size <= room; loop--) {
        cut->extents[loop] = cut->loops[loop].size;
        room /= cut->loops[loop].size;
    }
    const int64_t size = cut->loops[loop].size;
    cut->extents[loop] = size <= room ? size : room < RUN_STEP ? room : room / RUN_STEP * RUN_STEP;
    cut->first = cut->run_first = loop;
    while (loop--)
        cut->extents[loop] = 1;
}

/* Moves a loop to just outside the run, and gives a box as many of its passes as fit `room` items. */
static void add_rows(boxes *cut, int loop, int64_t room) {
    const so_level rows = cut->loops[loop];
    cut->first = cut->run_first - 1;
    memmove(&cut->loops[loop], &cut->loops[loop + 1], (size_t)(cut->first - loop) * sizeof rows);
    cut->loops[cut->first] = rows;
    for (int inner = cut->run_first; inner < cut->rank; inner++)
        room /= cut->extents[inner];
    cut->extents[cut->first] = smaller(rows.size, room);
}

/* How much of the cache an item takes, in the operand that is most spread out along the innermost loop. */
static int64_t item_footprint(const boxes *cut, int64_t bytes) {
    for (int operand = SO_X; operand < SO_OPERANDS; operand++)
        bytes = larger(bytes, llabs(cut->loops[cut->rank - 1].strides[operand]));
    return smaller(bytes, CACHE_LINE);
}

/* Returns how many items a box may hold. */
static int64_t cut_long_runs(boxes *cut, const so_elementwise_call *call) {
    const int inner = cut->rank - 1, transposed = transposed_loop(cut);
    const int64_t bytes = item_bytes(call, SO_OUT);
    cut_run(cut, inner, INT64_MAX);
    const int buffers = choose_access(cut, call);
    int64_t room = DIRECT_BYTES / bytes, least_rows = 1;
    if (buffers && transposed >= 0) {
        room = POOL_BYTES / buffers / CACHE_LINE * CACHE_LINE / bytes;
        least_rows = smaller(cut->loops[transposed].size, TILE_BYTES / bytes);
    } else if (buffers) {
        room = smaller(STAGED_BYTES / bytes, SPREAD_BYTES / item_footprint(cut, bytes) / RUN_STEP * RUN_STEP);
    }
    cut_run(cut, inner, room / least_rows);
    if (inner)
        add_rows(cut, transposed < 0 ? inner - 1 : transposed, room);
    return room;
}

static int64_t cut_short_runs(boxes *cut, const so_elementwise_call *call) {
    const int transposed = transposed_loop(cut);
    const int64_t bytes = item_bytes(call, SO_OUT), room = STAGED_BYTES / bytes;
    cut_run(cut, 0, room);
    const int64_t least_rows = transposed < 0 ? 0 : smaller(cut->loops[transposed].size, TILE_BYTES / bytes);
    if (least_rows && cut->extents[transposed] < least_rows) {
        cut_run(cut, transposed + 1, room / least_rows);
        add_rows(cut, transposed, room);
    }
    choose_access(cut, call);
    return room;
}

/* Fills in everything but `rank` and `loops`, which it may reorder. */
static void cut_into_boxes(boxes *cut, const so_elementwise_call *call) {
    const int64_t bytes = item_bytes(call, SO_OUT);
    const bool is_long = cut->rank == 1 || cut->loops[cut->rank - 1].size >= LONG_RUN_BYTES / bytes;
    const int64_t room = is_long ? cut_long_runs(cut, call) : cut_short_runs(cut, call);
    cut->buffers[SO_X] = 0;
    for (int operand = SO_X; operand < SO_OPERANDS; operand++)
        cut->buffers[operand + 1] =
            cut->buffers[operand] + cut->staged[operand] * (room * bytes + SO_MAX_VECTOR_BYTES);
}
