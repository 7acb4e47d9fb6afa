/* Carries out an so_epilogue on vectors. Columns and counts are in stored items. */
#pragma once

#include "common/element.h"
#include "epilogue.h"

/* A real factor leaves the parts apart, so that an infinity in one does not make the other NaN. */
STAGE vec times_scalar(vec x, so_scalar factor) {
    if (SO_DTYPE == SO_INT64)
        return x * (real_t)factor.integer;
    const vec scaled = x * (real_t)factor.real;
    if (!IS_COMPLEX || factor.imag == 0)
        return scaled;
    return scaled + SHUFFLE(x, x, FLIP, 1) * (vec){EACH_LANE(ALTERNATE, (real_t)factor.imag)};
}

STAGE vec load_input(const so_epilogue *e, int64_t row, int64_t column, int64_t count) {
    const stored_t *start = (const stored_t *)e->input + row * e->row + column / PARTS * e->column;
    if (e->column == PARTS)
        return count == LANES ? load(start) : load_first(start, count);
    if (e->column == 0 && !IS_COMPLEX)
        return load_splat(start);
    stored_t items[LANES] = {0};
    for (int64_t i = 0; i < count; i++)
        items[i] = start[i / PARTS * e->column + i % PARTS];
    return load(items);
}

/* The results for `count` sums of a row, from 1 to LANES, the first of which belongs in `column`. */
STAGE vec combined(const so_epilogue *e, vec sums, int64_t row, int64_t column, int64_t count) {
    sums = times_scalar(sums, e->alpha);
    return e->input ? sums + times_scalar(load_input(e, row, column, count), e->beta) : sums;
}

/* Stores the results for any number of sums of a row. `out` is the place of the first, in `column`. */
STAGE void store_combined(const so_epilogue *e, const real_t *sums, int64_t row, int64_t column,
                          int64_t count, stored_t *out) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(out + i, combined(e, load_real(sums + i), row, column + i, LANES));
    if (i < count)
        store_first(out + i, combined(e, load_real_first(sums + i, count - i), row, column + i, count - i),
                    count - i);
}

/* The same epilogue, for the transpose of the result. */
STAGE so_epilogue transposed_epilogue(so_epilogue e) {
    return (so_epilogue){e.alpha, e.beta, e.input, e.column, e.row};
}
