/* Part of scalar.h: bool and the integers. Arithmetic is unsigned, so it wraps, and a zero divisor gives 0.
 */
#pragma once

SO_SCALAR bool so_apply_bool(so_operation operation, bool x, bool y) {
    switch (operation) {
    case SO_MAXIMUM:
    case SO_OR: return x || y;
    case SO_MINIMUM:
    case SO_AND: return x && y;
    case SO_XOR: return x != y;
    default: return !x;
    }
}

SO_SCALAR uint64_t so_pow_unsigned(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* The result is the low `bits` bits, which is the dtype's width. */
SO_SCALAR uint64_t so_apply_unsigned(so_operation operation, uint64_t x, uint64_t y, unsigned bits) {
    switch (operation) {
    case SO_MAXIMUM: return x > y ? x : y;
    case SO_MINIMUM: return x < y ? x : y;
    case SO_REMAINDER: return y ? x % y : 0;
    case SO_FLOOR_DIVIDE: return y ? x / y : 0;
    case SO_POW: return so_pow_unsigned(x, y);
    case SO_AND: return x & y;
    case SO_OR: return x | y;
    case SO_XOR: return x ^ y;
    case SO_NOT: return ~x;
    case SO_LEFT_SHIFT: return y < bits ? x << y : 0;
    default: return y < bits ? (x & (UINT64_MAX >> (64 - bits))) >> y : 0;
    }
}

SO_SCALAR uint64_t so_divide_signed(int64_t x, int64_t y, bool want_quotient) {
    if (y == 0 || y == -1)
        return want_quotient && y ? 0 - (uint64_t)x : 0;
    const int64_t quotient = x / y, rest = x % y;
    const int64_t rounded_up = (rest != 0) & ((rest ^ y) < 0);
    return (uint64_t)(want_quotient ? quotient - rounded_up : rest + (y & -rounded_up));
}

SO_SCALAR uint64_t so_apply_signed(so_operation operation, int64_t x, int64_t y, unsigned bits) {
    const uint64_t left = (uint64_t)x, right = (uint64_t)y, sign = x < 0 ? UINT64_MAX : 0;
    switch (operation) {
    case SO_MAXIMUM: return x > y ? left : right;
    case SO_MINIMUM: return x < y ? left : right;
    case SO_REMAINDER: return so_divide_signed(x, y, false);
    case SO_FLOOR_DIVIDE: return so_divide_signed(x, y, true);
    case SO_POW: return y >= 0 ? so_pow_unsigned(left, right) : x != 1 && x != -1 ? 0 : right & 1 ? left : 1;
    case SO_RIGHT_SHIFT: return sign ^ (right < bits ? (left ^ sign) >> right : 0);
    default: return so_apply_unsigned(operation, left, right, bits);
    }
}
