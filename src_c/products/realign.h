/* Copies of a dense operand in which every vector is aligned.
 *
 * NumPy aligns to 16 bytes, so most wide loads straddle two cache lines, and a short row fills one line more
 * than it needs. That is worth a copy when each row is read many times. Lines that one core has just written
 * are slow to reach another, so each thread makes its own copy of an operand that fits its cache. */
#pragma once

#include "common/lines.h"
#include "common/locality.h"
#include "common/scratch.h"

enum {
    STORED_VECTOR_BYTES = LANES * sizeof(stored_t),
    /* Reads of each row that repay its copy, if that is shared, and if it is a thread's own. */
    REPAYING_REUSE = 32,
    REPAYING_OWN_REUSE = 12,
    /* Beyond L2, only rows this short save enough of their cache lines. So a copy is smaller than L2 or the
     * matrix. */
    SHORT_ROW_BYTES = 2 * CACHE_LINE,
};

STAGE bool rows_are_aligned(const void *data, int64_t stride) {
    return ((uintptr_t)data | (uintptr_t)stride * sizeof(stored_t)) % STORED_VECTOR_BYTES == 0;
}

/* Intel cores can wait for only a few straddling loads at once, so those want a prefetch even from L2. */
STAGE bool splits_stall(const void *data, int64_t rows, int64_t stride) {
    const double bytes = (double)rows * (double)llabs(stride) * sizeof(stored_t);
    return LANES * sizeof(stored_t) == CACHE_LINE && is_intel() && !rows_are_aligned(data, stride) &&
           llabs(stride) > LANES && bytes > CACHED_BYTES / 8 && bytes <= CACHED_BYTES;
}

/* A copy's rows are round_up(width, LANES) apart. The last vector of each holds the row's last LANES items,
 * or all of a shorter row. */
typedef struct {
    const stored_t *source;
    int64_t rows, stride, width;
    /* The rest is for `realign` to fill in. */
    char *memory; /* For free(); NULL if no copy pays or fits. */
    int64_t
        slot_bytes; /* 0 if the copy is shared. A slot's first line says whether its copy has been made. */
    int64_t tasks;
} realignment;

STAGE int64_t padded_row(const realignment *r) { return round_up(r->width, LANES); }
STAGE int64_t copy_bytes(const realignment *r) { return r->rows * padded_row(r) * (int64_t)sizeof(stored_t); }

/* By the sizes alone, so that a kernel may let this decide how it cuts its work. */
STAGE bool suits_own_copies(const realignment *r, int64_t reads) {
    return VECTOR_BYTES > 16 && r->rows && reads / r->rows >= 2 * REPAYING_OWN_REUSE &&
           copy_bytes(r) <= CACHED_BYTES;
}

KERNEL void copy_rows(const realignment r, int64_t first, int64_t end, stored_t *copy) {
    const int64_t padded = padded_row(&r);
    for (int64_t row = first; row < end; row++) {
        const stored_t *source = r.source + row * r.stride;
        if (r.width < LANES) {
            const u8v items = load_items(source, r.width, sizeof *source);
            memcpy(copy + row * LANES, &items, STORED_VECTOR_BYTES);
            continue;
        }
        for (int64_t k = 0; k < padded; k += LANES)
            memcpy(copy + row * padded + k, source + smaller(k, r.width - LANES), STORED_VECTOR_BYTES);
    }
}

static void realign_task(const void *job, int64_t task) {
    const realignment *r = job;
    copy_rows(*r, part_start(r->rows, r->tasks, task), part_start(r->rows, r->tasks, task + 1),
              (stored_t *)r->memory);
}

/* Makes a shared copy, or room for each slot's own. `jumps` says whether the reads jump about. */
static void realign(const so_team *team, realignment *r, int64_t reads, bool jumps, int slots,
                    int64_t result_bytes) {
    if (r->width <= LANES / 2 || rows_are_aligned(r->source, r->stride) || !r->rows)
        return;
    const int64_t row_bytes = copy_bytes(r) / r->rows, reuse = reads / r->rows;
    if (suits_own_copies(r, reads)) {
        r->slot_bytes = CACHE_LINE + round_up(copy_bytes(r), CACHE_LINE);
        r->memory = reuse >= slots * REPAYING_OWN_REUSE ? allocate(slots, r->slot_bytes) : NULL;
        for (int slot = 0; r->memory && slot < slots; slot++)
            r->memory[slot * r->slot_bytes] = false;
    } else if (jumps && r->width >= LANES && SHORT_ROW_BYTES % row_bytes == 0 && reuse >= REPAYING_REUSE &&
               copy_bytes(r) <= scratch_limit(result_bytes) && (r->memory = allocate(1, copy_bytes(r)))) {
        r->tasks = task_count((double)copy_bytes(r) / 8);
        team->run(realign_task, r, r->tasks);
    }
}

/* The operand as a task in that slot should read it. */
static const stored_t *realigned(const realignment *r, int slot) {
    if (!r->memory || !r->slot_bytes)
        return r->memory ? (const stored_t *)r->memory : r->source;
    char *is_made = r->memory + slot * r->slot_bytes;
    stored_t *copy = (stored_t *)(is_made + CACHE_LINE);
    if (!*is_made)
        copy_rows(*r, 0, r->rows, copy), *is_made = true;
    return copy;
}
