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

typedef struct {
    int rank;
    int first;     /* The loops before this one have extent 1 in a box. */
    int run_first; /* The loops from this one on make up a run: `first`, or the next if there are rows. */
    so_level loops[SO_MAX_LOOPS];
    int64_t extents[SO_MAX_LOOPS];
    bool constant[SO_OPERANDS], staged[SO_OPERANDS];
} boxes;

STAGE int64_t item_bytes(const so_elementwise_call *call, int operand) {
    return SO_ITEM_BYTES(call->dtypes[operand]);
}

/* Whether the operand's items lie `step` bytes apart throughout the loops from `first` on. */
static bool has_step(const boxes *cut, const int64_t *extents, int first, int operand, int64_t step) {
    for (int loop = cut->rank - 1; loop >= first; step *= extents[loop--]) {
        if (extents[loop] > 1 && cut->loops[loop].strides[operand] != step)
            return false;
    }
    return true;
}

/* Returns whether any operand is staged. */
static bool choose_access(boxes *cut, const so_elementwise_call *call) {
    for (int operand = SO_OUT; operand >= SO_X; operand--) {
        const bool contiguous =
            has_step(cut, cut->extents, cut->run_first, operand, item_bytes(call, operand));
        const bool may_be_constant = operand == SO_Y || (operand == SO_X && !cut->constant[SO_Y]);
        cut->constant[operand] =
            !contiguous && may_be_constant && has_step(cut, cut->extents, cut->run_first, operand, 0);
        cut->staged[operand] = !(contiguous || cut->constant[operand]) || call->swapped[operand] ||
                               call->dtypes[operand] != call->dtypes[SO_OUT];
    }
    return cut->staged[SO_X] || cut->staged[SO_Y] || cut->staged[SO_OUT];
}

/* If an operand is denser along an outer loop than along the innermost, makes that loop the rows. */
static bool bring_dense_loop_in(boxes *cut) {
    const int inner = cut->rank - 1;
    for (int operand = SO_X; operand < SO_OPERANDS; operand++) {
        int densest = inner;
        for (int loop = 0; loop < inner; loop++) {
            const int64_t stride = llabs(cut->loops[loop].strides[operand]);
            densest = stride && stride < llabs(cut->loops[densest].strides[operand]) ? loop : densest;
        }
        if (densest != inner) {
            const so_level rows = cut->loops[densest];
            memmove(&cut->loops[densest], &cut->loops[densest + 1],
                    (size_t)(inner - 1 - densest) * sizeof rows);
            cut->loops[inner - 1] = rows;
            return true;
        }
    }
    return false;
}

static void cut_long_runs(boxes *cut, const so_elementwise_call *call) {
    const int inner = cut->rank - 1;
    const int64_t bytes = item_bytes(call, SO_OUT), length = cut->loops[inner].size;
    cut->run_first = inner;
    cut->first = inner ? inner - 1 : 0;
    cut->extents[inner] = length;
    const int64_t room = (choose_access(cut, call) ? STAGED_BYTES : DIRECT_BYTES) / bytes;
    const int64_t least_rows =
        bring_dense_loop_in(cut) ? smaller(cut->loops[inner - 1].size, TILE_BYTES / bytes) : 1;
    if (length * least_rows > room)
        cut->extents[inner] = smaller(length, larger(room / least_rows / RUN_STEP, 1) * RUN_STEP);
    if (inner)
        cut->extents[inner - 1] = smaller(cut->loops[inner - 1].size, room / cut->extents[inner]);
}

static void cut_short_runs(boxes *cut, const so_elementwise_call *call) {
    int64_t room = STAGED_BYTES / item_bytes(call, SO_OUT);
    int loop = cut->rank - 1;
    for (; loop > 0 && cut->loops[loop].size <= room; loop--) {
        cut->extents[loop] = cut->loops[loop].size;
        room /= cut->loops[loop].size;
    }
    const int64_t size = cut->loops[loop].size;
    cut->extents[loop] = size <= room ? size : room < RUN_STEP ? room : room / RUN_STEP * RUN_STEP;
    cut->first = cut->run_first = loop;
    choose_access(cut, call);
}

/* Fills in everything but `rank` and `loops`, which it may reorder. */
static void cut_into_boxes(boxes *cut, const so_elementwise_call *call) {
    for (int loop = 0; loop < cut->rank; loop++)
        cut->extents[loop] = 1;
    if (cut->rank == 1 || cut->loops[cut->rank - 1].size >= LONG_RUN_BYTES / item_bytes(call, SO_OUT))
        cut_long_runs(cut, call);
    else
        cut_short_runs(cut, call);
}
