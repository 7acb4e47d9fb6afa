/* maximum and minimum on vectors. */
#pragma once

#include "item.h"

#if IS_HALF
enum { SIZE_BITS = 0x7fff, INFINITE_SIZE = SO_DTYPE == SO_FLOAT16 ? 0x7c00 : 0x7f80 };

/* Integers in the order of the values, with the two zeros equal. Comparing these saves two conversions. */
STAGE signedvec rank_of(vec x) {
    const signedvec sign = (signedvec)x >> 15;
    return ((signedvec)(x & SIZE_BITS) ^ sign) - sign;
}
STAGE signedvec is_nan(vec x) { return (signedvec)(x & SIZE_BITS) > INFINITE_SIZE; }
STAGE vec maximum(vec x, vec y) { return SELECT(((rank_of(x) > rank_of(y)) & ~is_nan(y)) | is_nan(x), x, y); }
STAGE vec minimum(vec x, vec y) { return SELECT(((rank_of(x) < rank_of(y)) & ~is_nan(y)) | is_nan(x), x, y); }
#elif IS_FLOAT
STAGE vec maximum(vec x, vec y) { return SELECT(x != x, x, REAL(max)(x, y)); }
STAGE vec minimum(vec x, vec y) { return SELECT(x != x, x, REAL(min)(x, y)); }
#else
/* GCC finds the instructions for these in a loop, but not in SELECT. */
STAGE vec extreme(vec x, vec y, bool is_maximum) {
    item_t a[LANES], b[LANES];
    store((char *)a, x);
    store((char *)b, y);
    VECTORIZE for (int i = 0; i < LANES; i++) a[i] = (is_maximum ? a[i] > b[i] : a[i] < b[i]) ? a[i] : b[i];
    return load((const char *)a);
}
STAGE vec maximum(vec x, vec y) { return extreme(x, y, true); }
STAGE vec minimum(vec x, vec y) { return extreme(x, y, false); }
#endif

#define OPERATION maximum
#define IS_CHEAP
#include "loop.h"
#define OPERATION minimum
#define IS_CHEAP
#include "loop.h"
