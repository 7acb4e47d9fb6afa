// What addmm and a linear layer's bias do to each sum of a product, before it is rounded and stored.
#pragma once

#include "common/numbers.cuh"

template <class T> INLINE T add_scaled(T factor, T x, T sum) { return multiply_add(factor, x, sum); }

// A real factor leaves the parts apart, so that an infinity in one does not make the other NaN.
template <class Real>
INLINE Complex<Real> add_scaled(Complex<Real> factor, Complex<Real> x, Complex<Real> sum) {
    if (factor.im != 0)
        return multiply_add(factor, x, sum);
    return {multiply_add(factor.re, x.re, sum.re), multiply_add(factor.re, x.im, sum.im)};
}

struct Epilogue {
    int64_t is_on;
    const void *input; // Null if beta is 0. It may be the result itself.
    int64_t row_stride, column_stride;
    uint64_t factors[4]; // Alpha and beta, wide, side by side.

    // alpha * sum + beta * input[row, column]
    template <class T> INLINE Wide<T> apply(Wide<T> sum, int64_t row, int64_t column) const {
        Wide<T> scalars[2];
        memcpy(scalars, factors, sizeof scalars);
        sum = add_scaled(scalars[0], sum, Wide<T>{});
        if (!input)
            return sum;
        const T item = static_cast<const T *>(input)[row * row_stride + column * column_stride];
        return add_scaled(scalars[1], widen(item), sum);
    }
};
