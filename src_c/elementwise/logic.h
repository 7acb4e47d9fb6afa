/* and, or, xor and not on vectors. */
#pragma once

#include "item.h"

/* A bool array that views other bytes may hold more than 0 and 1. */
STAGE vec canonical(vec x) { return IS_BOOL ? (vec)(x != 0) & 1 : x; }

STAGE vec bit_and(vec x, vec y) { return canonical(x) & canonical(y); }
STAGE vec bit_or(vec x, vec y) { return canonical(x | y); }
STAGE vec bit_xor(vec x, vec y) { return canonical(x) ^ canonical(y); }

#define OPERATION bit_and
#include "loop.h"
#define OPERATION bit_or
#include "loop.h"
#define OPERATION bit_xor
#include "loop.h"

KERNEL bool bit_not_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    (void)y;
    const unsigned_t ones = (unsigned_t)-1;
    if (form == SO_LEFT_CONSTANT)
        return by_items(SO_NOT, x, x, out, count, form);
    return bit_xor_loop(x, (const char *)&ones, out, count, SO_RIGHT_CONSTANT);
}
