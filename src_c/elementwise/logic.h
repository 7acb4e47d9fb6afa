/* and, or, xor and not on vectors. */
#pragma once

#include "item.h"

/* A bool array that views other bytes may hold more than 0 and 1. */
STAGE vec canonical(vec x) { return IS_BOOL ? (vec)(x != 0) & 1 : x; }

STAGE vec bit_and(vec x, vec y) { return canonical(x) & canonical(y); }
STAGE vec bit_or(vec x, vec y) { return canonical(x | y); }
STAGE vec bit_xor(vec x, vec y) { return canonical(x) ^ canonical(y); }

#define OPERATION bit_and
#define IS_CHEAP
#include "loop.h"
#define OPERATION bit_or
#define IS_CHEAP
#include "loop.h"
#define OPERATION bit_xor
#define IS_CHEAP
#include "loop.h"

/* The unused y is a scalar, so it is never x that is constant. */
KERNEL bool bit_not_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    (void)y, (void)form;
    const unsigned_t ones = (unsigned_t)-1;
    return bit_xor_loop(x, (const char *)&ones, out, count, SO_RIGHT_CONSTANT);
}
