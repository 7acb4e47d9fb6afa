// Checks on index arrays, searches in them, and a stable radix sort.
#include "common/indexing.cuh"

struct CheckArguments {
    Indices values;
    int64_t count, limit;
    unsigned long long *first; // Starts as all ones, and is lowered to the first position that fails.
};

template <class Fails> INLINE void find_first(const CheckArguments &a, Fails fails) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        if (fails(i)) {
            atomicMin(a.first, static_cast<unsigned long long>(i));
            return;
        }
    }
}

KERNEL(first_outside, CheckArguments, 4) {
    find_first(a, [&](int64_t i) { return uint64_t(a.values[i]) >= uint64_t(a.limit); });
}

KERNEL(first_fall, CheckArguments, 4) {
    find_first(a, [&](int64_t i) { return a.values[i + 1] < a.values[i]; });
}

struct SearchArguments {
    Indices sorted;
    int64_t length, slope, start, step;
    Indices out;
    int64_t count;
};

// out[i] = how many positions p have sorted[p] + slope * p < start + step * i.
KERNEL(count_below, SearchArguments, 4) {
    for (int64_t i = grid_thread(); i < a.count; i += grid_threads()) {
        const int64_t bound = a.start + a.step * i;
        int64_t low = 0;
        for (int64_t high = a.length; low < high;) {
            const int64_t middle = low + (high - low) / 2;
            if (a.sorted[middle] + a.slope * middle < bound)
                low = middle + 1;
            else
                high = middle;
        }
        a.out.set(i, low);
    }
}

// One pass of the sort orders the keys by one digit. Each warp owns a span of them, and walks it in order.
constexpr int DIGITS = 256;

struct SortArguments {
    Indices keys, order; // A null order stands for 0, 1, 2, ...
    Indices sorted_keys, sorted_order;
    int64_t count, span, spans, shift;
    // (DIGITS, spans): how often a span holds a digit; after the scan, how often earlier spans do
    int64_t *counts;
    int64_t *totals; // (DIGITS,)
};

// Calls place(position, key, slot) for each key of a span. `next` holds each digit's next slot, and is
// advanced.
template <class Place>
INLINE void assign_slots(const SortArguments &a, int64_t span, int64_t *next, Place place) {
    const int64_t end = lesser(a.count, (span + 1) * a.span);
    for (int64_t at = span * a.span + lane(); warp_below(at, end); at += WARP) {
        const bool busy = at < end;
        const int64_t key = busy ? a.keys[at] : 0;
        const unsigned digit = busy ? unsigned(key >> int(a.shift)) % DIGITS : DIGITS;
        const unsigned alike = __match_any_sync(WHOLE_WARP, digit);
        const int rank = __popc(alike & ((1u << lane()) - 1));
        __syncwarp();
        if (busy)
            place(at, key, next[digit] + rank);
        __syncwarp();
        if (busy && rank == 0)
            next[digit] += __popc(alike);
    }
    __syncwarp();
}

// Returns `running` plus the values of the lanes before this one, and adds those of all lanes to `running`.
INLINE int64_t scan_warp(int64_t value, int64_t &running) {
    int64_t sum = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int64_t earlier = from_lane(sum, greater(lane() - distance, 0));
        if (lane() >= distance)
            sum += earlier;
    }
    const int64_t before = running + sum - value;
    running += from_lane(sum, WARP - 1);
    return before;
}

KERNEL(sort_count, SortArguments, 4) {
    __shared__ int64_t tallies[BLOCK / WARP][DIGITS];
    int64_t *const tally = tallies[threadIdx.x / WARP];
    for (int64_t span = grid_thread() / WARP; span < a.spans; span += grid_threads() / WARP) {
        for (int digit = lane(); digit < DIGITS; digit += WARP)
            tally[digit] = 0;
        assign_slots(a, span, tally, [](int64_t, int64_t, int64_t) {});
        for (int digit = lane(); digit < DIGITS; digit += WARP)
            a.counts[digit * a.spans + span] = tally[digit];
    }
}

KERNEL(sort_scan, SortArguments, 4) {
    for (int64_t digit = grid_thread() / WARP; digit < DIGITS; digit += grid_threads() / WARP) {
        int64_t *const counts = a.counts + digit * a.spans;
        int64_t total = 0;
        for (int64_t span = lane(); warp_below(span, a.spans); span += WARP) {
            const int64_t before = scan_warp(span < a.spans ? counts[span] : 0, total);
            if (span < a.spans)
                counts[span] = before;
        }
        if (lane() == 0)
            a.totals[digit] = total;
    }
}

KERNEL(sort_scatter, SortArguments, 4) {
    __shared__ int64_t slots[BLOCK / WARP][DIGITS];
    int64_t *const next = slots[threadIdx.x / WARP];
    for (int64_t span = grid_thread() / WARP; span < a.spans; span += grid_threads() / WARP) {
        int64_t total = 0;
        for (int digit = lane(); digit < DIGITS; digit += WARP)
            next[digit] = scan_warp(a.totals[digit], total) + a.counts[digit * a.spans + span];
        assign_slots(a, span, next, [&](int64_t at, int64_t key, int64_t slot) {
            a.sorted_keys.set(slot, key);
            a.sorted_order.set(slot, a.order.read(at));
        });
    }
}
