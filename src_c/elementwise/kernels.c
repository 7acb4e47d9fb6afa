/* The elementwise kernels of one instruction set and dtype. */
#include "convert.h"

#if VECTOR_BYTES > 16 || defined(__aarch64__)
#define IS_SCALAR IS_COMPLEX
#else
#define IS_SCALAR (IS_COMPLEX || IS_FLOAT) /* Their vector forms need a fused multiply-add. */
#endif
#define IS_UNSIGNED (IS_INTEGER && !IS_SIGNED)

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
#elif IS_SCALAR
#include "one_by_one.h"
#elif IS_FLOAT
#include "float_division.h"
#include "float_power.h"
#endif
#if IS_UNSIGNED || SO_DTYPE == SO_COMPLEX128
#include "copy.h"
#endif

#if !IS_COMPLEX
KERNEL void pad(const char *items, int64_t count, char *vector) {
    store(vector, load_splat(items));
    memcpy(vector, items, (size_t)count * ITEM_BYTES);
}
#endif

const so_elementwise_kernels SO_VARIANT(so_elementwise) = {
    .lanes = LANES,
    .is_scalar = IS_SCALAR,
    .convert = convert,
#if !IS_COMPLEX
    .pad = pad,
#endif
#if IS_UNSIGNED || SO_DTYPE == SO_COMPLEX128
    .copy = copy,
#endif
#if IS_UNSIGNED
    .swap_bytes = swap_bytes,
#endif
#if IS_BOOL
    .loops[SO_MAXIMUM] = bit_or_loop,
    .loops[SO_MINIMUM] = bit_and_loop,
#else
    .loops[SO_REMAINDER] = floor_remainder_loop,
    .loops[SO_POW] = power_loop,
#endif
#if IS_INTEGER || IS_FLOAT
    .loops[SO_MAXIMUM] = maximum_loop,
    .loops[SO_MINIMUM] = minimum_loop,
    .loops[SO_FLOOR_DIVIDE] = floor_divide_loop,
#endif
#if IS_BOOL || IS_INTEGER
    .loops[SO_AND] = bit_and_loop,
    .loops[SO_OR] = bit_or_loop,
    .loops[SO_XOR] = bit_xor_loop,
    .loops[SO_NOT] = bit_not_loop,
#endif
#if IS_INTEGER
    .loops[SO_LEFT_SHIFT] = left_shift_loop,
    .loops[SO_RIGHT_SHIFT] = right_shift_loop,
    .loops[SO_LOGICAL_RIGHT_SHIFT] = logical_right_shift_loop,
    .has_zero = has_zero,
#endif
};
