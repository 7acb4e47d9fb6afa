// A softmax's denominator, built in one pass (Milakov and Gimelshein, 2018).
#pragma once

#include <math.h>

#include "common/numbers.cuh"

template <class Real> struct alignas(2 * sizeof(Real)) Denominator {
    Real maximum, sum; // The sum of weight(logit) so far. A NaN logit leaves the maximum, and spoils the sum.

    static INLINE Denominator empty() { return {-INFINITY, 0}; }

    // The test comes first so that -inf gets 0 also where it is the maximum.
    INLINE Real weight(Real logit) const { return logit == -INFINITY ? 0 : exp(logit - maximum); }

    // Raises the maximum to `floor`, and returns the factor that earlier weights shrink by.
    INLINE Real raise_to(Real floor) {
        const Real old = maximum;
        maximum = fmax(maximum, floor);
        const Real factor = weight(old);
        sum *= factor;
        return factor;
    }

    // Takes in logits, and turns them into their weights. Returns the factor of raise_to().
    template <int N> INLINE Real add(Real (&logits)[N]) {
        Real highest = logits[0];
#pragma unroll
        for (const Real logit : logits)
            highest = fmax(highest, logit);
        const Real factor = raise_to(highest);
#pragma unroll
        for (Real &logit : logits)
            sum += logit = weight(logit);
        return factor;
    }

    INLINE Real normalized(Real value) const { return sum == 0 ? 0 : value / sum; }
};

// N features of a sum under a softmax's weights, before it is divided.
template <class Real, int N> struct WeightedSum {
    Denominator<Real> denominator;
    Real sum[N];
};

// What a row reduction whose state is one of those has to define.
template <class Real, int N> struct SumsWithWeights {
    using State = WeightedSum<Real, N>;

    static INLINE State start() { return {Denominator<Real>::empty(), {}}; }

    static INLINE State merge(State x, State y) {
        const Real x_factor = x.denominator.raise_to(y.denominator.maximum);
        const Real y_factor = y.denominator.raise_to(x.denominator.maximum);
        x.denominator.sum += y.denominator.sum;
#pragma unroll
        for (int j = 0; j < N; ++j)
            x.sum[j] = multiply_add(x.sum[j], x_factor, y.sum[j] * y_factor);
        return x;
    }
};
