/* Prefetching gathered rows into L1, or from an operand that is far away only into L2.
 *
 * L1 can wait for far fewer lines at once than L2 can. While they come from L3 that hardly matters, and the
 * second hop would cost more. When many come from memory, it is what limits a gather on Intel's processors.
 * On AMD's the second hop costs more even then, and others have not been measured. */
#pragma once

#include "element.h"

/* From this size, a good part of an operand is in no cache. */
enum { FAR_BYTES = 8 << 20 };

STAGE bool is_far(int64_t rows, int64_t row_bytes) {
    return is_intel() && (double)rows * (double)llabs(row_bytes) > FAR_BYTES;
}

STAGE void prefetch_line(const void *address, bool far) {
    far ? __builtin_prefetch(address, 0, 2) : __builtin_prefetch(address);
}

/* `prefetch_items`, with that choice. */
STAGE void prefetch_gathered(const stored_t *start, int64_t most, int64_t count, bool far) {
    enum { LINE_ITEMS = CACHE_LINE / sizeof(stored_t) };
    if (!far) {
        prefetch_items(start, most, count);
        return;
    }
    __asm__("" : "+r"(start)); /* Or GCC would work out every address before the branch, and spill them. */
    _Pragma("GCC unroll 8") for (int64_t at = 0; at < most; at += LINE_ITEMS) prefetch_line(start + at, true);
    prefetch_line(start + count - 1, true);
}
