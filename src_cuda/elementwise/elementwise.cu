// The elementwise operations, as src_c defines them. A thread makes 128 bits of the contiguous result at a
// time.
#include "common/indexing.cuh"
#include "common/numbers.cuh"
#include "elementwise/scalar.h"

// How an operand's items for one pack of the result lie. As in sparseops/_cuda/elementwise.py.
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
    int64_t operation;
    Source x, y;
    void *out;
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

template <class Integer> INLINE Integer apply(so_operation operation, Integer x, Integer y) {
    if constexpr (Integer(-1) < 0)
        return Integer(so_apply_signed(operation, x, y, 8 * sizeof x));
    else
        return Integer(so_apply_unsigned(operation, x, y, 8 * sizeof x));
}

// Division and powers are long enough that one copy serves all the items of a pack.
template <class T> __device__ __noinline__ T apply_by_call(so_operation operation, T x, T y) {
    return apply(operation, x, y);
}

// The short operations in INLINED each get a loop of their own, with the operation a constant.
template <so_operation... INLINED, class T, int N>
INLINE void apply_to_packs(so_operation operation, const Pack<T, N> &x, const Pack<T, N> &y, T (&result)[N]) {
    [[maybe_unused]] const auto apply_if = [&](so_operation constant) {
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

template <class T, int N, int64_t Offsets::*SIDE>
INLINE Pack<T, N> fetch(const Source &source, const Nest &nest, int64_t position) {
    const T *const data = static_cast<const T *>(source.data);
    if (source.access == SCATTERED) {
        Pack<T, N> pack;
#pragma unroll
        for (int i = 0; i < N; ++i)
            pack.item[i] = data[nest.locate(position + i).*SIDE];
        return pack;
    }
    const int64_t offset = source.access <= FLAT ? position : nest.locate(position).*SIDE;
    return source.access == FLAT || source.access == PACKED ? load<N>(data + offset)
                                                            : splat<N>(item_of<T>(source, offset));
}

template <class T, so_operation... INLINED> INLINE void apply_to_arrays(const ElementwiseArguments &a) {
    constexpr int N = VECTOR<T>;
    const auto operation = so_operation(a.operation);
    T *const out = static_cast<T *>(a.out);
    for (int64_t pack = grid_thread(); pack < a.packs; pack += grid_threads()) {
        Pack<T, N> x, y;
        if (a.x.access == FLAT && a.y.access == FLAT) { // No branch between the loads, so they overlap.
            x = load<N>(static_cast<const T *>(a.x.data) + pack * N);
            y = load<N>(static_cast<const T *>(a.y.data) + pack * N);
        } else {
            x = fetch<T, N, &Offsets::first>(a.x, a.nest, pack * N);
            y = fetch<T, N, &Offsets::second>(a.y, a.nest, pack * N);
        }
        T result[N];
        apply_to_packs<INLINED...>(operation, x, y, result);
        store(out + pack * N, result);
    }
    for (int64_t position = a.packs * N + grid_thread(); position < a.size; position += grid_threads()) {
        const Offsets at = a.nest.locate(position);
        out[position] = apply_by_call(operation, item_of<T>(a.x, at.first), item_of<T>(a.y, at.second));
    }
}

#define ORDER SO_MAXIMUM, SO_MINIMUM
#define LOGIC ORDER, SO_AND, SO_OR, SO_XOR, SO_NOT
#define BITS LOGIC, SO_LEFT_SHIFT, SO_RIGHT_SHIFT, SO_LOGICAL_RIGHT_SHIFT
#define ELEMENTWISE_KERNEL(dtype, ...)                                                                       \
    KERNEL(elementwise_##dtype, ElementwiseArguments) { apply_to_arrays<__VA_ARGS__>(a); }
#define FLOAT_KERNEL(dtype, T) ELEMENTWISE_KERNEL(dtype, T, ORDER)
#define INTEGER_KERNELS(bits)                                                                                \
    ELEMENTWISE_KERNEL(int##bits, int##bits##_t, BITS) ELEMENTWISE_KERNEL(uint##bits, uint##bits##_t, BITS)

ELEMENTWISE_KERNEL(bool, Boolean, LOGIC)
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_DTYPES(FLOAT_KERNEL)
ELEMENTWISE_KERNEL(complex64, Complex<float>)
ELEMENTWISE_KERNEL(complex128, Complex<double>)
