/* Moves one box of an operand between its own layout and dtype, and a contiguous buffer. */
#pragma once

#include "boxes.h"

/* A strided copy shorter than this spends most of its time starting. */
enum { WORTHWHILE_COPY = 16 };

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

/* The densest of the loops that are long enough, or else the longest. */
static int copying_loop(const operand_box *box, int first) {
    int best = box->cut->rank - 1;
    for (int loop = best - 1; loop >= first; loop--) {
        const bool is_denser =
            stride_along(box, loop) && llabs(stride_along(box, loop)) < llabs(stride_along(box, best));
        if (box->extents[best] < WORTHWHILE_COPY ? box->extents[loop] > box->extents[best]
                                                 : box->extents[loop] >= WORTHWHILE_COPY && is_denser)
            best = loop;
    }
    return best;
}

/* Copies the loops from `first` on: into the buffer for an input, and out of it for the result. */
static void copy_box(const operand_box *box, int first, char *array, char *buffer) {
    const int along = copying_loop(box, first), rank = box->cut->rank;
    const so_elementwise_kernels *kernels = so_elementwise[box->call->isa][box->call->dtypes[box->operand]];
    int64_t steps[SO_MAX_LOOPS], left[SO_MAX_LOOPS], step = item_bytes(box->call, box->operand);
    for (int loop = rank - 1; loop >= first; step *= box->extents[loop--]) {
        steps[loop] = step;
        left[loop] = box->extents[loop] - 1;
    }
    for (;;) {
        if (box->operand == SO_OUT)
            kernels->copy(buffer, steps[along], array, stride_along(box, along), box->extents[along]);
        else
            kernels->copy(array, stride_along(box, along), buffer, steps[along], box->extents[along]);
        int loop = rank - 1;
        for (; loop >= first && (loop == along || !left[loop]); loop--) {
            if (loop != along) {
                left[loop] = box->extents[loop] - 1;
                array -= left[loop] * stride_along(box, loop);
                buffer -= left[loop] * steps[loop];
            }
        }
        if (loop < first)
            return;
        left[loop]--;
        array += stride_along(box, loop);
        buffer += steps[loop];
    }
}

static void swap_bytes(char *items, int dtype, int64_t count) {
    const int64_t bytes = SO_ITEM_BYTES(dtype), part = dtype >= SO_COMPLEX64 ? bytes / 2 : bytes;
    if (part == 2) {
        for (uint16_t *word = (uint16_t *)items; word < (uint16_t *)(items + count * bytes); word++)
            *word = __builtin_bswap16(*word);
    } else if (part == 4) {
        for (uint32_t *word = (uint32_t *)items; word < (uint32_t *)(items + count * bytes); word++)
            *word = __builtin_bswap32(*word);
    } else {
        for (uint64_t *word = (uint64_t *)items; word < (uint64_t *)(items + count * bytes); word++)
            *word = __builtin_bswap64(*word);
    }
}

/* Fills `buffer` in the result's dtype. Outer loops along which the operand is broadcast are repeats of the
 * rest. */
static void stage_input(const operand_box *box, char *array, char *buffer, char *scratch) {
    const so_elementwise_call *call = box->call;
    const int dtype = call->dtypes[box->operand];
    const bool converts = dtype != call->dtypes[SO_OUT], swapped = call->swapped[box->operand];
    int first = box->cut->first;
    while (first < box->cut->rank - 1 && !stride_along(box, first))
        first++;
    const int64_t count = box_items(box, first);
    if (!converts || swapped ||
        !has_step(box->cut, box->extents, first, box->operand, SO_ITEM_BYTES(dtype))) {
        copy_box(box, first, array, converts ? scratch : buffer);
        array = converts ? scratch : buffer;
    }
    if (swapped)
        swap_bytes(array, dtype, count);
    if (converts)
        so_elementwise[call->isa][call->dtypes[SO_OUT]]->convert(array, dtype, buffer, count);
    const int64_t total = box_items(box, box->cut->first) * item_bytes(call, SO_OUT);
    for (int64_t filled = count * item_bytes(call, SO_OUT); filled < total; filled *= 2)
        memcpy(buffer + filled, buffer, (size_t)smaller(filled, total - filled));
}

static void unstage_result(const operand_box *box, char *array, char *buffer) {
    if (box->call->swapped[SO_OUT])
        swap_bytes(buffer, box->call->dtypes[SO_OUT], box_items(box, box->cut->first));
    copy_box(box, box->cut->first, array, buffer);
}
