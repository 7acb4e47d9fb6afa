// The elementwise operations, as src_c defines them. Threads make the contiguous result in packs of 128 bits.
#include <type_traits>

#include "common/indexing.cuh"
#include "common/numbers.cuh"
#include "elementwise/scalar.h"

// Packs that a thread has in flight; the back end's elementwise.py has the same figure. With one, an
// operation with a scalar asks for too little at a time to keep memory busy.
constexpr int PACKS = 2;

// How an operand's items for one pack of the result lie. As in the back end's elementwise.py.
enum Access : int64_t {
    IMMEDIATE, // a scalar, among the arguments
    FLAT,      // as in the result
    PACKED,    // aligned and side by side, where the nest says
    REPEATED,  // one item, where the nest says
    SCATTERED, // each where the nest says
};

struct Source {
    Access access;
    const void *data;
    uint64_t immediate[2];
};

struct ElementwiseArguments {
    Source x, y;
    void *out;      // null to only look for a zero divisor
    uint64_t *zero; // If not null, it is cleared where an integer y is zero.
    int64_t operation;
    int64_t packs, size; // The items after the packs are made one at a time.
    Nest nest;           // strides in items
};

// Any byte but 0 is true.
enum class Boolean : uint8_t {};

INLINE Boolean apply(so_operation operation, Boolean x, Boolean y) {
    return Boolean(so_apply_bool(operation, x != Boolean(), y != Boolean()));
}
INLINE double apply(so_operation operation, double x, double y) { return so_apply_f64(operation, x, y); }
INLINE float apply(so_operation operation, float x, float y) { return so_apply_f32(operation, x, y); }
INLINE __half apply(so_operation operation, __half x, __half y) {
    return apply(operation, widen(x), widen(y));
}
INLINE __nv_bfloat16 apply(so_operation operation, __nv_bfloat16 x, __nv_bfloat16 y) {
    return apply(operation, widen(x), widen(y));
}

template <class Real> INLINE Complex<Real> apply(so_operation operation, Complex<Real> x, Complex<Real> y) {
    const so_complex z = so_apply_complex(operation, {x.re, x.im}, {y.re, y.im});
    return {Real(z.re), Real(z.im)};
}

// A GPU has no divider, and its routine for 64 bits is several times as long as that for 32.
INLINE int32_t divide(so_operation operation, int32_t x, int32_t y) {
    const uint32_t dividend = x < 0 ? 0u - x : x, divisor = y < 0 ? 0u - y : y | (y == 0);
    const uint32_t whole = dividend / divisor;
    const uint32_t quotient = (x ^ y) < 0 ? 0u - whole - (whole * divisor != dividend) : whole;
    return operation == SO_FLOOR_DIVIDE ? quotient : x - quotient * y;
}

template <class Integer> INLINE Integer apply(so_operation operation, Integer x, Integer y) {
    if constexpr (std::is_unsigned_v<Integer>)
        return Integer(so_apply_unsigned(operation, x, y, 8 * sizeof x));
    else if (sizeof x <= 4 && (operation == SO_REMAINDER || operation == SO_FLOOR_DIVIDE))
        return Integer(divide(operation, int32_t(x), int32_t(y)));
    else
        return Integer(so_apply_signed(operation, x, y, 8 * sizeof x));
}

// Powers and wide divisions are long enough that one copy serves all the items of a pack.
template <class T> __device__ __noinline__ T apply_by_call(so_operation operation, T x, T y) {
    return apply(operation, x, y);
}

// The short operations in INLINED each get a loop of their own, with the operation a constant.
template <so_operation... INLINED, class T, int N>
INLINE void apply_to_packs(so_operation operation, const Pack<T, N> &x, const Pack<T, N> &y, T (&result)[N]) {
    const auto apply_if = [&](so_operation constant) {
        if (operation != constant)
            return false;
#pragma unroll
        for (int i = 0; i < N; ++i)
            result[i] = apply(constant, x.item[i], y.item[i]);
        return true;
    };
    if ((apply_if(INLINED) || ...))
        return;
#pragma unroll
    for (int i = 0; i < N; ++i)
        result[i] = apply_by_call(operation, x.item[i], y.item[i]);
}

template <class T> INLINE T item_of(const Source &source, int64_t offset) {
    if (source.access != IMMEDIATE)
        return static_cast<const T *>(source.data)[offset];
    T value;
    memcpy(static_cast<void *>(&value), source.immediate, sizeof value);
    return value;
}

// Steps through the two innermost loops, and divides again only where the second one ends.
template <class T, int N, int64_t Offsets::*SIDE>
INLINE Pack<T, N> gather(const T *data, const Nest &nest, int64_t position) {
    const auto &inner = nest.loop[0], &outer = nest.loop[1];
    const T *item = nullptr;
    int in_row = 0, rows = 0; // What is left of each loop, as far as a pack can reach.
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (in_row == 0 && rows == 0) {
            const int64_t row = inner.passes.quotient(position + i);
            item = data + nest.locate(position + i).*SIDE;
            in_row = int(lesser<int64_t>((row + 1) * inner.passes.value - (position + i), N));
            rows = int(lesser<int64_t>((outer.passes.quotient(row) + 1) * outer.passes.value - row - 1, N));
        } else if (in_row == 0) {
            item += outer.stride.*SIDE - inner.passes.value * inner.stride.*SIDE;
            in_row = int(lesser<int64_t>(inner.passes.value, N));
            --rows;
        }
        pack.item[i] = *item;
        item += inner.stride.*SIDE;
        --in_row;
    }
    return pack;
}

// Packs wait as words. Taken apart, each narrow item would fill a register.
template <class T, int N, int64_t Offsets::*SIDE>
INLINE void fetch(const Source &source, const Nest &nest, const int64_t (&positions)[PACKS],
                  uint4 (&words)[PACKS]) {
    const T *const data = static_cast<const T *>(source.data);
    if (source.access == SCATTERED) {
#pragma unroll 1
        for (int i = 0; i < PACKS; ++i) {
            words[0] = words[1];
            words[1] = bit_cast<uint4>(gather<T, N, SIDE>(data, nest, i ? positions[1] : positions[0]));
        }
        return;
    }
    int64_t offsets[PACKS];
#pragma unroll
    for (int i = 0; i < PACKS; ++i)
        offsets[i] = source.access <= FLAT ? positions[i] : nest.locate(positions[i]).*SIDE;
    if (source.access == FLAT || source.access == PACKED) {
#pragma unroll
        for (int i = 0; i < PACKS; ++i)
            words[i] = *reinterpret_cast<const uint4 *>(data + offsets[i]);
    } else {
#pragma unroll
        for (int i = 0; i < PACKS; ++i)
            words[i] = bit_cast<uint4>(splat<N>(item_of<T>(source, offsets[i])));
    }
}

template <class T, int N> INLINE void report_zero(const ElementwiseArguments &a, const T (&divisors)[N]) {
    if constexpr (std::is_integral_v<T>) {
        if (!a.zero)
            return;
        bool found = false;
#pragma unroll
        for (const T divisor : divisors)
            found |= divisor == 0;
        if (found)
            *a.zero = 0;
    }
}

template <class T, so_operation... INLINED> INLINE void apply_to_arrays(const ElementwiseArguments &a) {
    static_assert(PACKS == 2, "the rolled loops here move the second pack into the place of the first");
    constexpr int N = VECTOR<T>;
    const auto operation = so_operation(a.operation);
    T *const out = static_cast<T *>(a.out);
    for (int64_t first = int64_t(blockIdx.x) * PACKS * BLOCK + threadIdx.x; first < a.packs;
         first += PACKS * grid_threads()) {
        // Past the end, a thread reads its first pack again.
        const int count = first + BLOCK < a.packs ? 2 : 1;
        const int64_t positions[] = {first * N, (first + (count - 1) * BLOCK) * N};
        uint4 x[PACKS] = {}, y[PACKS] = {};
        fetch<T, N, &Offsets::first>(a.x, a.nest, positions, x);
        fetch<T, N, &Offsets::second>(a.y, a.nest, positions, y);
#pragma unroll 1
        for (int i = 0; i < count; ++i, x[0] = x[1], y[0] = y[1]) {
            const auto left = bit_cast<Pack<T, N>>(x[0]), right = bit_cast<Pack<T, N>>(y[0]);
            report_zero(a, right.item);
            if (!out)
                continue;
            T result[N];
            apply_to_packs<INLINED...>(operation, left, right, result);
            store(out + (first + i * BLOCK) * N, result);
        }
    }
    for (int64_t position = a.packs * N + grid_thread(); position < a.size; position += grid_threads()) {
        const Offsets at = a.nest.locate(position);
        const T x = item_of<T>(a.x, at.first), y[] = {item_of<T>(a.y, at.second)};
        report_zero(a, y);
        if (out)
            out[position] = apply_by_call(operation, x, y[0]);
    }
}

#define ORDER SO_MAXIMUM, SO_MINIMUM
#define LOGIC ORDER, SO_AND, SO_OR, SO_XOR, SO_NOT
#define BITS LOGIC, SO_LEFT_SHIFT, SO_RIGHT_SHIFT, SO_LOGICAL_RIGHT_SHIFT
#define NARROW BITS, SO_REMAINDER, SO_FLOOR_DIVIDE
#define ELEMENTWISE_KERNEL(dtype, T, ...)                                                                    \
    KERNEL(elementwise_##dtype, ElementwiseArguments, sizeof(T) > 1 ? 4 : 3) {                               \
        apply_to_arrays<T, __VA_ARGS__>(a);                                                                  \
    }
#define FLOAT_KERNEL(dtype, T) ELEMENTWISE_KERNEL(dtype, T, ORDER)
#define INTEGER_KERNELS(bits, INLINED)                                                                       \
    ELEMENTWISE_KERNEL(int##bits, int##bits##_t, INLINED)                                                    \
    ELEMENTWISE_KERNEL(uint##bits, uint##bits##_t, INLINED)

ELEMENTWISE_KERNEL(bool, Boolean, LOGIC)
INTEGER_KERNELS(8, BITS) // Sixteen inlined divisions would spill registers.
INTEGER_KERNELS(16, NARROW)
INTEGER_KERNELS(32, NARROW)
INTEGER_KERNELS(64, BITS)
FLOAT_DTYPES(FLOAT_KERNEL)
ELEMENTWISE_KERNEL(complex64, Complex<float>, SO_REMAINDER)
ELEMENTWISE_KERNEL(complex128, Complex<double>, SO_REMAINDER)
