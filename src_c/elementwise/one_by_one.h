/* The operations that have no vector form in this build: those of scalar.h, an item at a time. */
#pragma once

#include "item.h"
#if IS_FLOAT
#include "simple_power.h"
#endif

#if IS_FLOAT
STAGE real_t apply_real(so_operation operation, real_t x, real_t y) {
    return operation == SO_POW && IS_SIMPLE(y) ? simple_power(splat(x), y)[0]
                                               : REAL(so_apply)(operation, x, y);
}
#endif

STAGE item_t apply(so_operation operation, item_t x, item_t y) {
#if IS_COMPLEX
    const so_complex z = so_apply_complex(operation, so_complex_of(x.re, x.im), so_complex_of(y.re, y.im));
    return (item_t){(real_t)z.re, (real_t)z.im};
#elif IS_HALF
    return narrow((f32v){apply_real(operation, widen((halfv){x})[0], widen((halfv){y})[0])})[0];
#else
    return apply_real(operation, x, y);
#endif
}

STAGE bool one_by_one(so_operation operation, const char *x, const char *y, char *out, int64_t count,
                      so_form form) {
    const int64_t x_step = form == SO_LEFT_CONSTANT ? 0 : ITEM_BYTES;
    const int64_t y_step = form == SO_RIGHT_CONSTANT ? 0 : ITEM_BYTES;
    for (int64_t i = 0; i < count; i++)
        store_item(out + i * ITEM_BYTES,
                   apply(operation, load_item(x + i * x_step), load_item(y + i * y_step)));
    return false;
}

KERNEL bool floor_remainder_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    return one_by_one(SO_REMAINDER, x, y, out, count, form);
}

KERNEL bool power_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
#if IS_FLOAT
    if (form == SO_RIGHT_CONSTANT && raise_simply(x, splat_real(y)[0], out, count))
        return false;
#endif
    return one_by_one(SO_POW, x, y, out, count, form);
}

#if IS_FLOAT
KERNEL bool floor_divide_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    return one_by_one(SO_FLOOR_DIVIDE, x, y, out, count, form);
}
#endif
