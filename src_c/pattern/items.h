/* Loops over items of any dtype, which only need to know their size. */
#pragma once

#include "common/base.h"

/* Calls a stage with the size as its last argument, and as a constant. */
#define WITH_ITEM_BYTES(item_bytes, stage, ...)                                                              \
    ((item_bytes) == 8   ? stage(__VA_ARGS__, 8)                                                             \
     : (item_bytes) == 4 ? stage(__VA_ARGS__, 4)                                                             \
     : (item_bytes) == 1 ? stage(__VA_ARGS__, 1)                                                             \
     : (item_bytes) == 2 ? stage(__VA_ARGS__, 2)                                                             \
                         : stage(__VA_ARGS__, 16))

STAGE void move_item(void *target, int64_t to, const void *source, int64_t from, int size) {
    memcpy((char *)target + to * size, (const char *)source + from * size, (size_t)size);
}
