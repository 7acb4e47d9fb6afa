/* pow for the constant exponents at which one correctly rounded operation is enough. */
#pragma once

#include "reals.h"

/* False, with nothing done, for any other exponent. */
STAGE bool raise_simply(const char *x, real_t exponent, char *out, int64_t count) {
    if (exponent != 2 && exponent != 1 && exponent != (real_t)0.5 && exponent != -1)
        return false;
    for (int64_t at = 0; at < count * ITEM_BYTES; at += REAL_LANES * ITEM_BYTES) {
        prefetch_operands(x, NULL, out, at, SO_RIGHT_CONSTANT);
        realvec value = load_reals(x + at);
        if (exponent == 2)
            value *= value;
        else if (exponent == -1)
            value = 1 / value;
        else if (exponent != 1)
            value = SELECT(value == -INFINITY, -value, REAL(sqrt)(value) + 0);
        store_reals(out + at, value);
    }
    return true;
}
