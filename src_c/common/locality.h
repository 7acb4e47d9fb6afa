/* How a kernel should treat the cache: whether to prefetch what it reads, and to stream what it writes. */
#pragma once

#include "rows.h"

enum {
    /* Entries between a prefetch and its use: enough to cover memory latency, few enough to stay in L1. */
    PREFETCH_AHEAD = 12,
    /* The same for a gather of less than WIDE_GATHER_BYTES from each row, whose entries pass sooner. */
    MOST_AHEAD = 24,
    WIDE_GATHER_BYTES = 512,
    /* The same for an array that is read in order. */
    STREAM_AHEAD_BYTES = 4096,
    /* An operand up to this size stays in L2, from where out-of-order execution hides the latency. */
    CACHED_BYTES = 1 << 19,
    HOT_READS = 32,
    /* A result of at least the first size, in a call that touches the second, would not stay in the cache. */
    STREAMED_RESULT_BYTES = 4 << 20,
    STREAMED_CALL_BYTES = 24 << 20,
    /* The sample: this many windows of this many entries. */
    LOCALITY_WINDOWS = 4,
    LOCALITY_WINDOW = 256,
};

STAGE int64_t gather_ahead(int64_t row_bytes) {
    return row_bytes < WIDE_GATHER_BYTES ? MOST_AHEAD : PREFETCH_AHEAD;
}

/* Prefetches take load slots. They pay when the operand is large and ids jump about, as in a social graph; in
 * a mesh, most ids are near a recent one, and the hardware follows by itself. */
static inline bool prefetch_pays(const index_t *ids, int64_t count, int64_t rows, int64_t row_bytes) {
    /* The narrowest rows, if each is read often, stay close, and their short loops keep many loads in flight.
     */
    const bool is_hot = llabs(row_bytes) <= CACHE_LINE / 2 && count / HOT_READS >= rows;
    const int64_t hidden_bytes = CACHED_BYTES * (is_hot ? 4 : 1);
    if (!ids || (double)rows * (double)llabs(row_bytes) <= hidden_bytes ||
        count < LOCALITY_WINDOWS * LOCALITY_WINDOW)
        return false;
    int64_t jumps = 0;
    for (int64_t w = 0; w < LOCALITY_WINDOWS; w++) {
        const index_t *window =
            ids + part_start(count, 2 * LOCALITY_WINDOWS, 2 * w + 1) - LOCALITY_WINDOW / 2;
        uint32_t recent[256] = {0};
        for (int64_t i = 0; i < LOCALITY_WINDOW; i++) {
            const uint32_t block = (uint32_t)window[i] / 8;
            jumps += recent[block % 256] != block;
            recent[block % 256] = block;
        }
    }
    return 4 * jumps > LOCALITY_WINDOWS * LOCALITY_WINDOW;
}

/* The hardware's own prefetcher stops at each page, and falls behind while other loads miss the cache. */
STAGE void prefetch_stream(const void *position) {
    __builtin_prefetch((const char *)position + STREAM_AHEAD_BYTES);
}

/* Writing past the cache saves reading each line first, and leaves the cache to the operands. */
static inline bool streaming_pays(const void *out, double result_bytes, double operand_bytes) {
    return (uintptr_t)out % CACHE_LINE == 0 && result_bytes >= STREAMED_RESULT_BYTES &&
           result_bytes + operand_bytes >= STREAMED_CALL_BYTES;
}
