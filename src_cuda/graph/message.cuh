// The value that gsddmm writes for an edge, and that gspmm reduces.
#pragma once

#include "common/operand.cuh"

// In the order of MESSAGES in sparseops/_backends/interface.py.
enum Operation : int64_t { ADD, SUBTRACT, MULTIPLY, DIVIDE, COPY };

struct Message {
    Operation operation;
    Operand lhs, rhs; // A copy reads only lhs.
    Divisor packs;    // The packs in a result row.
    Nest nest;        // Where each of those is in a row of lhs and of rhs.

    // The same pack of the messages of COUNT edges.
    template <class T, int N, int COUNT>
    INLINE void compute(const int64_t (&lhs_id)[COUNT], const int64_t (&rhs_id)[COUNT], Offsets at,
                        Wide<T> (&values)[COUNT][N]) const {
        Pack<T, N> left[COUNT], right[COUNT];
        const auto apply = [&](auto function) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) {
#pragma unroll
                for (int j = 0; j < N; ++j)
                    values[i][j] = function(widen(left[i].item[j]), right[i].item[j]);
            }
        };
        lhs.gather(lhs_id, at.first, left);
        if (operation == COPY)
            return apply([](Wide<T> x, const T &) { return x; });
        rhs.gather(rhs_id, at.second, right);
        if (operation == MULTIPLY)
            return apply([](Wide<T> x, T y) { return x * widen(y); });
        if (operation == DIVIDE)
            return apply([](Wide<T> x, T y) { return x / widen(y); });
        const Wide<T> sign = operation == ADD ? 1 : -1;
        apply([=](Wide<T> x, T y) { return multiply_add(sign, widen(y), x); });
    }
};
