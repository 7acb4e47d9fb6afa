// out = alpha * product + beta * input, from a product that has not been rounded.
#include "common/indexing.cuh"
#include "common/numbers.cuh"

struct EpilogueArguments {
    const void *product; // (rows, columns), wide. It may be `out`.
    const void *input;   // Null if beta is 0. It may be `out`.
    int64_t row_stride, column_stride;
    void *out;
    int64_t size;
    Divisor columns;
    uint64_t factors[4]; // Alpha and beta, wide, side by side.
};

template <class T> INLINE T add_scaled(T factor, T x, T sum) { return multiply_add(factor, x, sum); }

// A real factor leaves the parts apart, so that an infinity in one does not make the other NaN.
template <class Real>
INLINE Complex<Real> add_scaled(Complex<Real> factor, Complex<Real> x, Complex<Real> sum) {
    if (factor.im != 0)
        return multiply_add(factor, x, sum);
    return {multiply_add(factor.re, x.re, sum.re), multiply_add(factor.re, x.im, sum.im)};
}

template <class T> INLINE void apply_epilogue(const EpilogueArguments &a) {
    Wide<T> factors[2];
    memcpy(factors, a.factors, sizeof factors);
    for (int64_t i = grid_thread(); i < a.size; i += grid_threads()) {
        Wide<T> sum = add_scaled(factors[0], static_cast<const Wide<T> *>(a.product)[i], Wide<T>{});
        if (a.input) {
            const int64_t row = a.columns.quotient(i), column = i - row * a.columns.value;
            const T item = static_cast<const T *>(a.input)[row * a.row_stride + column * a.column_stride];
            sum = add_scaled(factors[1], widen(item), sum);
        }
        static_cast<T *>(a.out)[i] = T(sum);
    }
}

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(epilogue_##dtype, EpilogueArguments, 4) { apply_epilogue<T>(a); }
PRODUCT_DTYPES(KERNELS)
