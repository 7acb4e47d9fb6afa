// A stable radix sort.
#pragma once

#include "scan.cuh"

// One pass of the sort orders the keys by one digit. Each warp owns a span of them, and walks it in order.
constexpr int DIGITS = 256;

struct SortArguments {
    Indices keys, order; // A null order stands for 0, 1, 2, ...
    Indices sorted_keys, sorted_order;
    int64_t count, span, spans, shift;
    // (DIGITS, spans): how often a span holds a digit; after the scan, how often earlier spans do
    int64_t *counts;
    int64_t *totals;               // (DIGITS,)
    const int64_t *first_decrease; // Where the keys first decrease, or -1 if a pass need only copy them.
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

KERNEL(sort_count, SortArguments, 4) {
    if (*a.first_decrease < 0)
        return;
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
    if (*a.first_decrease < 0)
        return;
    for (int64_t digit = grid_thread() / WARP; digit < DIGITS; digit += grid_threads() / WARP) {
        const int64_t total = scan_in_place(a.counts + digit * a.spans, a.spans);
        if (lane() == 0)
            a.totals[digit] = total;
    }
}

KERNEL(sort_scatter, SortArguments, 4) {
    const auto place = [&](int64_t at, int64_t key, int64_t slot) {
        a.sorted_keys.set(slot, key);
        a.sorted_order.set(slot, a.order.read(at));
    };
    if (*a.first_decrease < 0) {
        for (int64_t at = grid_thread(); at < a.count; at += grid_threads())
            place(at, a.keys[at], at);
        return;
    }
    __shared__ int64_t slots[BLOCK / WARP][DIGITS];
    int64_t *const next = slots[threadIdx.x / WARP];
    for (int64_t span = grid_thread() / WARP; span < a.spans; span += grid_threads() / WARP) {
        int64_t total = 0;
        for (int digit = lane(); digit < DIGITS; digit += WARP)
            next[digit] = scan_warp(a.totals[digit], total) + a.counts[digit * a.spans + span];
        assign_slots(a, span, next, place);
    }
}
