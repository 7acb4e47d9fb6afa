/* pow on vectors of floats: each stretch goes the fastest way that is accurate enough for it. */
#pragma once

#include "power_by_series.h"
#include "simple_power.h"

/* Items that go by series before the table is tried again. More save failed tries, fewer save slow items. */
enum { SERIES_STRETCH = BATCH * REAL_LANES };

KERNEL bool power_loop(const char *x, const char *y, char *out, int64_t count, so_form form) {
    if (form == SO_RIGHT_CONSTANT && raise_simply(x, splat_real(y)[0], out, count))
        return false;
#if HAS_POWER_TABLE
    const int64_t x_step = form == SO_LEFT_CONSTANT ? 0 : ITEM_BYTES;
    const int64_t y_step = form == SO_RIGHT_CONSTANT ? 0 : ITEM_BYTES;
    for (int64_t at = 0; at < count; at += SERIES_STRETCH) {
        at += raise_by_table(x + at * x_step, y + at * y_step, out + at * ITEM_BYTES, count - at, form);
        if (at < count)
            raise_by_series(x + at * x_step, y + at * y_step, out + at * ITEM_BYTES,
                            smaller(SERIES_STRETCH, count - at), form);
    }
#else
    raise_by_series(x, y, out, count, form);
#endif
    return false;
}
