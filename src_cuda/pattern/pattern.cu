// Checks on index arrays, searches in them and arithmetic on them. The headers add the scans and the sort.
#include "common/search.cuh"
#include "scan.cuh"
#include "sort.cuh"

struct CheckArguments {
    Indices values, ties; // `ties` may be null, and otherwise orders equal values.
    int64_t count, limit;
    unsigned long long *least; // Starts as all ones, and is lowered to the least of the threads' findings.

    // Most findings come too late to matter, and a load costs far less than a queue of atomics.
    INLINE void report(unsigned long long finding) const {
        if (finding < *static_cast<volatile unsigned long long *>(least))
            atomicMin(least, finding);
    }
};

template <class Fails> INLINE void find_first(const CheckArguments &a, Fails fails) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
        if (fails(i))
            return a.report(i);
}

KERNEL(first_outside, CheckArguments, 4) {
    find_first(a, [&](int64_t i) { return uint64_t(a.values[i]) >= uint64_t(a.limit); });
}

KERNEL(first_decrease, CheckArguments, 4) {
    find_first(a, [&](int64_t i) {
        const int64_t own = a.values[i], next = a.values[i + 1];
        return next < own || (a.ties.data && next == own && a.ties[i + 1] < a.ties[i]);
    });
}

// Finds the complement of one more than the largest value, which counts as -1 if it is lower.
KERNEL(largest_index, CheckArguments, 4) {
    int64_t largest = -1;
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
        largest = greater(largest, a.values[i]);
    for (int distance = 1; distance < WARP; distance *= 2)
        largest = greater(largest, from_lane(largest, lane() ^ distance));
    if (lane() == 0)
        a.report(~(uint64_t(largest) + 1));
}

struct SearchArguments {
    Indices sorted;
    int64_t length, slope, start, step, base;
    Indices out;
    int64_t count;
};

// out[i] = base + how many positions p have sorted[p] + slope * p < start + step * i.
KERNEL(count_below, SearchArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        const auto is_below = [&](int64_t p) { return a.sorted[p] + a.slope * p < a.start + a.step * i; };
        a.out.set(i, a.base + partition_point(0, a.length, is_below));
    }
}

struct ClampArguments {
    Indices values; // Null stands for 0, 1, 2, ...
    int64_t factor, largest;
    Indices out;
    int64_t count;
};

KERNEL(clamp_indices, ClampArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
        a.out.set(i, greater(lesser(a.values.read(i) * a.factor, a.largest), int64_t(0)));
}

struct UnravelArguments {
    Indices places; // In a matrix whose rows lie one after another.
    Divisor width;
    Indices rows, columns; // `rows` may be null.
    int64_t count;
};

KERNEL(unravel_places, UnravelArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        const int64_t place = a.places[i], row = a.width.quotient(place);
        if (a.rows.data)
            a.rows.set(i, row);
        a.columns.set(i, place - row * a.width.value);
    }
}
