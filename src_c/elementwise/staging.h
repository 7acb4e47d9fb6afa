/* Moves one box of an operand between its own layout and dtype, and a contiguous buffer. */
#pragma once

#include "boxes.h"

typedef struct {
    const so_elementwise_call *call;
    const boxes *cut;
    int operand;
    const int64_t *extents; /* [cut->rank] */
} operand_box;

static int64_t box_items(const operand_box *box, int first) {
    int64_t items = 1;
    for (int loop = first; loop < box->cut->rank; loop++)
        items *= box->extents[loop];
    return items;
}

STAGE int64_t stride_along(const operand_box *box, int loop) {
    return box->cut->loops[loop].strides[box->operand];
}

/* The kernels that move items of this size. */
static const so_elementwise_kernels *movers(const operand_box *box, int64_t bytes) {
    return so_elementwise[box->call->isa]
                         [bytes == 16 ? SO_COMPLEX128 : SO_UINT8 + __builtin_ctzll((uint64_t)bytes)];
}

/* The outer loop that a copy takes along with the innermost: a contiguous one, or else the longest. */
static int copied_rows(const operand_box *box, int first) {
    const int64_t bytes = item_bytes(box->call, box->operand);
    int longest = first;
    for (int loop = first; loop < box->cut->rank - 1; loop++) {
        if (stride_along(box, loop) == bytes && box->extents[loop] * bytes >= SO_TRANSPOSED_BYTES)
            return loop;
        longest = box->extents[loop] >= box->extents[longest] ? loop : longest;
    }
    return longest;
}

/* Copies the loops from `first` on: into the buffer for an input, and out of it for the result. */
static void copy_box(const operand_box *box, int first, const char *source, char *target) {
    const int inner = box->cut->rank - 1, rows = copied_rows(box, first);
    const int64_t bytes = item_bytes(box->call, box->operand);
    so_copy_loop loops[SO_MAX_LOOPS];
    int64_t passes[SO_MAX_LOOPS], step = bytes;
    for (int loop = inner; loop >= first; step *= box->extents[loop--]) {
        const int64_t size = box->extents[loop], stride = stride_along(box, loop);
        loops[loop] =
            box->operand == SO_OUT ? (so_copy_loop){size, step, stride} : (so_copy_loop){size, stride, step};
        passes[loop] = 0;
    }
    const so_copy_loop copied = rows < inner ? loops[rows] : (so_copy_loop){.size = 1}, items = loops[inner];
    loops[rows].size = 1;
    for (;;) {
        movers(box, bytes)->copy(source, target, copied, items);
        int loop = inner - 1;
        for (; loop >= first && passes[loop] + 1 == loops[loop].size; passes[loop--] = 0) {
            source -= passes[loop] * loops[loop].source_stride;
            target -= passes[loop] * loops[loop].target_stride;
        }
        if (loop < first)
            return;
        passes[loop]++;
        source += loops[loop].source_stride;
        target += loops[loop].target_stride;
    }
}

static void swap_bytes(const operand_box *box, const char *source, char *target, int64_t count) {
    const int64_t parts = box->call->dtypes[box->operand] >= SO_COMPLEX64 ? 2 : 1;
    movers(box, item_bytes(box->call, box->operand) / parts)->swap_bytes(source, target, count * parts);
}

/* Fills `buffer` in the result's dtype. Outer loops along which the operand is broadcast are repeats of the
 * rest. */
static void stage_input(const operand_box *box, const char *array, char *buffer, char *scratch) {
    const so_elementwise_call *call = box->call;
    const int dtype = call->dtypes[box->operand];
    const bool converts = dtype != call->dtypes[SO_OUT], swapped = call->swapped[box->operand];
    int first = box->cut->first;
    while (first < box->cut->rank - 1 && !stride_along(box, first))
        first++;
    const int64_t count = box_items(box, first);
    char *const unconverted = converts ? scratch : buffer;
    if (!(converts || swapped) ||
        !has_step(box->cut, box->extents, first, box->operand, SO_ITEM_BYTES(dtype))) {
        copy_box(box, first, array, unconverted);
        array = unconverted;
    }
    if (swapped) {
        swap_bytes(box, array, unconverted, count);
        array = unconverted;
    }
    if (converts)
        kernels_of(call, SO_OUT)->convert(array, dtype, buffer, count);
    const int64_t total = box_items(box, box->cut->first) * item_bytes(call, SO_OUT);
    for (int64_t filled = count * item_bytes(call, SO_OUT); filled < total; filled *= 2)
        memcpy(buffer + filled, buffer, (size_t)smaller(filled, total - filled));
}

static void unstage_result(const operand_box *box, char *array, char *buffer) {
    if (box->call->swapped[SO_OUT])
        swap_bytes(box, buffer, buffer, box_items(box, box->cut->first));
    copy_box(box, box->cut->first, buffer, array);
}
