// The small jobs of a matrix's methods, and the look at a new pattern's row lengths.
#include <math.h>

#include "common/indexing.cuh"
#include "common/items.cuh"

struct CountArguments {
    Indices out;
    int64_t count;
};

KERNEL(count_up, CountArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
        a.out.set(i, i);
}

// In the order of ARITHMETIC in sparseops/_backends/interface.py.
enum Arithmetic : int64_t { COPY, CONJUGATE, NEGATE, MULTIPLY, DIVIDE };

struct MapArguments {
    const char *source;
    char *target;
    int64_t count, item_bytes;
    Dtype dtype;
    Arithmetic operation;
    uint64_t scalar[2]; // An item of that dtype.
};

// Smith's method, which forms no squares that could overflow.
INLINE Complex<double> quotient(Complex<double> x, Complex<double> y) {
    if (y.re == 0 && y.im == 0)
        return {x.re / 0.0, x.im / 0.0};
    if (fabs(y.re) < fabs(y.im)) // Turn both by a right angle.
        x = {x.im, -x.re}, y = {y.im, -y.re};
    const double ratio = y.im / y.re, scale = 1 / (y.re + y.im * ratio);
    return {(x.re + x.im * ratio) * scale, (x.im - x.re * ratio) * scale};
}

// A double's product or quotient of two floats rounds to the float's.
INLINE Complex<double> apply(Arithmetic operation, Complex<double> x, Complex<double> y, bool is_complex) {
    if (operation == CONJUGATE || operation == NEGATE)
        return {operation == NEGATE ? -x.re : x.re, -x.im};
    if (!is_complex)
        return {operation == MULTIPLY ? x.re * y.re : x.re / y.re, 0};
    if (operation == DIVIDE)
        return quotient(x, y);
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

// Integers are only negated and multiplied, and wrap.
KERNEL(map_values, MapArguments, 4) {
    const Pack<uint64_t, 2> held = {{a.scalar[0], a.scalar[1]}};
    const char *const scalar = reinterpret_cast<const char *>(&held);
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        const char *const source = a.source + i * a.item_bytes;
        char *const target = a.target + i * a.item_bytes;
        if (a.dtype <= UINT64) {
            const uint64_t factor = a.operation == NEGATE ? -1 : get_integer(a.dtype, scalar);
            put_as(a.dtype, target, int64_t(factor * get_integer(a.dtype, source)));
        } else {
            const Complex<double> value = apply(a.operation, get_inexact(a.dtype, source),
                                                get_inexact(a.dtype, scalar), a.dtype >= COMPLEX64);
            put_as(a.dtype, target, value.re, value.im);
        }
    }
}

struct LongRowArguments {
    Indices rows; // Each entry's row, or if there are no tallies an indptr.
    int64_t count;
    unsigned *tallies;
    Divisor size; // Of the tallies.
    int64_t limit;
    volatile int32_t *found; // Set if a row may have more entries than the limit, which ends the search.
};

KERNEL(find_long_row, LongRowArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count && !*a.found; i += grid_threads()) {
        const int64_t row = a.rows[i];
        const int64_t length =
            a.tallies ? atomicAdd(a.tallies + (row - a.size.quotient(row) * a.size.value), 1u) + 1
                      : a.rows[i + 1] - row;
        if (length > a.limit)
            *a.found = 1;
    }
}
