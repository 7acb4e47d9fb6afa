/* The elementwise kernels of one instruction set and dtype. */
#include "items.h"

#if IS_BOOL || IS_INTEGER
#include "logic.h"
#endif
#if IS_INTEGER || IS_FLOAT
#include "extremes.h"
#endif
#if IS_INTEGER
#include "integer_division.h"
#include "integer_power.h"
#include "shifts.h"
#elif IS_FLOAT && SO_HAS_FMA
#include "float_division.h"
#include "float_power.h"
#endif

const so_elementwise_kernels SO_VARIANT(so_elementwise) = {
    .lanes = LANES,
    .items = by_items,
    .has_zero = has_zero,
    .copy = copy,
    .convert = convert,
#if IS_BOOL
    .vectors[SO_MAXIMUM] = bit_or_loop,
    .vectors[SO_MINIMUM] = bit_and_loop,
#elif !IS_COMPLEX
    .vectors[SO_MAXIMUM] = maximum_loop,
    .vectors[SO_MINIMUM] = minimum_loop,
#endif
#if IS_INTEGER || (IS_FLOAT && SO_HAS_FMA)
    .vectors[SO_REMAINDER] = floor_remainder_loop,
    .vectors[SO_FLOOR_DIVIDE] = floor_divide_loop,
    .vectors[SO_POW] = power_loop,
#endif
#if IS_BOOL || IS_INTEGER
    .vectors[SO_AND] = bit_and_loop,
    .vectors[SO_OR] = bit_or_loop,
    .vectors[SO_XOR] = bit_xor_loop,
    .vectors[SO_NOT] = bit_not_loop,
#endif
#if IS_INTEGER
    .vectors[SO_LEFT_SHIFT] = left_shift_loop,
    .vectors[SO_RIGHT_SHIFT] = right_shift_loop,
    .vectors[SO_LOGICAL_RIGHT_SHIFT] = logical_right_shift_loop,
#endif
};
