/* The shifts on vectors. Counts are read as unsigned, so a negative one is too large. */
#pragma once

#include "item.h"

#if VECTOR_BYTES > 16 && ITEM_BYTES <= 4 && !(VECTOR_BYTES == 64 && ITEM_BYTES == 2)
/* AVX2 has no shifts by lane below 32 bits, so the items that share 32 bits are shifted in turn. */
enum { SHARERS = 4 / ITEM_BYTES };
#define LOWEST_ITEM (UINT32_MAX >> (32 - BITS))

STAGE vec shift(vec x, vec counts, so_operation how) {
    u32v result = {0};
    UNROLL for (int i = 0; i < SHARERS; i++) {
        const uint32_t own = LOWEST_ITEM << i * BITS, above = 32 - BITS - i * BITS;
        const u32v count = (u32v)counts >> i * BITS & LOWEST_ITEM;
        if (how == SO_LEFT_SHIFT)
            result |= shift_left_u32(i ? (u32v)x & own : (u32v)x, count) & own;
        else if (how == SO_RIGHT_SHIFT)
            result |= (u32v)shift_right_i32((i32v)((u32v)x << above), count) >> above & own;
        else
            result |= shift_right_u32(above ? (u32v)x & own : (u32v)x, count) & own;
    }
    return (vec)result;
}
#else
STAGE vec shift(vec x, vec counts, so_operation how) {
    const bitvec is_too_large = (bitvec)((bitvec)counts >= BITS);
    const bitvec count = ((bitvec)counts | is_too_large) & (BITS - 1);
    if (how == SO_RIGHT_SHIFT)
        return x >> (vec)count;
    return (vec)((how == SO_LEFT_SHIFT ? (bitvec)x << count : (bitvec)x >> count) & ~is_too_large);
}
#endif

/* One count for all lanes is a single instruction in every build. */
STAGE bool shift_by_constant(const char *x, const char *y, char *out, int64_t count, so_operation how) {
    const unsigned_t given = (unsigned_t)load_item(y), kept = given < BITS ? (unsigned_t)-1 : 0;
    const int by = given < BITS ? (int)given : BITS - 1;
    for (int64_t at = 0; at < count * ITEM_BYTES; at += VECTOR_BYTES) {
        prefetch_operands(x, y, out, at, SO_RIGHT_CONSTANT);
        const bitvec value = (bitvec)load(x + at);
        store(out + at, how == SO_RIGHT_SHIFT
                            ? (vec)value >> by
                            : (vec)((how == SO_LEFT_SHIFT ? value << by : value >> by) & kept));
    }
    return false;
}

STAGE vec left_shift(vec x, vec y) { return shift(x, y, SO_LEFT_SHIFT); }
#define OPERATION left_shift
#define BY_CONSTANT(...) shift_by_constant(__VA_ARGS__, SO_LEFT_SHIFT)
#define IS_CHEAP
#include "loop.h"

STAGE vec logical_right_shift(vec x, vec y) { return shift(x, y, SO_LOGICAL_RIGHT_SHIFT); }
#define OPERATION logical_right_shift
#define BY_CONSTANT(...) shift_by_constant(__VA_ARGS__, SO_LOGICAL_RIGHT_SHIFT)
#define IS_CHEAP
#include "loop.h"

#if IS_SIGNED
STAGE vec right_shift(vec x, vec y) { return shift(x, y, SO_RIGHT_SHIFT); }
#define OPERATION right_shift
#define BY_CONSTANT(...) shift_by_constant(__VA_ARGS__, SO_RIGHT_SHIFT)
#define IS_CHEAP
#include "loop.h"
#else
#define right_shift_loop logical_right_shift_loop
#endif
