// The value that gsddmm writes for an edge, and that gspmm reduces.
#pragma once

#include "common/operand.cuh"

// In the order of MESSAGES in sparseops/_backends/interface.py.
enum Operation : int64_t { ADD, SUBTRACT, MULTIPLY, DIVIDE, COPY };

// What a kernel knows of its messages when it is compiled. The common ones need fewer registers on their own.
enum class Form {
    ANY,
    COPIED,     // lhs, which is no splat
    WEIGHTED,   // lhs, which is no splat, times rhs, which is one
    MULTIPLIED, // lhs times rhs, of which neither is a splat
};

struct Message {
    Operation operation;
    Operand lhs, rhs; // A copy reads only lhs.
    Divisor packs;    // The packs in a result row.
    Nest nest;        // Where each of those is in a row of lhs and of rhs.

    // The same pack of the messages of COUNT edges.
    template <class T, Form FORM, int N, class Number, int COUNT>
    INLINE void compute(const Number (&lhs_id)[COUNT], const Number (&rhs_id)[COUNT], Offsets at,
                        Wide<T> (&values)[COUNT][N]) const {
        Packed<T, N> left[COUNT];
        Packed<T, FORM == Form::WEIGHTED ? 1 : N> right[COUNT] = {};
        const auto apply = [&](auto function) {
#pragma unroll
            for (int i = 0; i < COUNT; ++i) {
#pragma unroll
                for (int j = 0; j < N; ++j)
                    values[i][j] = function(left[i][j], right[i][FORM == Form::WEIGHTED ? 0 : j]);
            }
        };
        constexpr bool IS_ANY = FORM == Form::ANY;
        IS_ANY ? lhs.gather(lhs_id, at.first, left) : lhs.load(lhs_id, at.first, left);
        if (IS_ANY ? operation == COPY : FORM == Form::COPIED)
            return apply([](Wide<T> x, Wide<T>) { return x; });
        IS_ANY ? rhs.gather(rhs_id, at.second, right) : rhs.load(rhs_id, at.second, right);
        if (!IS_ANY || operation == MULTIPLY)
            return apply([](Wide<T> x, Wide<T> y) { return x * y; });
        if (operation == DIVIDE)
            return apply([](Wide<T> x, Wide<T> y) { return x / y; });
        const Wide<T> sign = operation == ADD ? 1 : -1;
        apply([=](Wide<T> x, Wide<T> y) { return multiply_add(sign, y, x); });
    }
};
