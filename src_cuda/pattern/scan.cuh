// Prefix sums, and lists of the positions that meet a condition. Each warp owns a span of the positions.
#pragma once

#include "common/indexing.cuh"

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

// A warp replaces each count by the sum of those before it, and returns the sum of all.
INLINE int64_t scan_in_place(int64_t *counts, int64_t length) {
    int64_t total = 0;
    for (int64_t at = lane(); warp_below(at, length); at += WARP) {
        const int64_t before = scan_warp(at < length ? counts[at] : 0, total);
        if (at < length)
            counts[at] = before;
    }
    return total;
}

// What a position counts for. In the order of _TALLIES in sparseops/_backends/cuda/scan.py.
enum Tally : int64_t { VALUES, CHANGES, FALSEHOODS, TRUTHS };

struct ScanArguments {
    Tally tally;
    Indices first, second; // For CHANGES, the second may be null. After that, the first holds bools.
    int64_t count, span, spans;
    int64_t *totals; // (spans + 1,): each span's sum; after the scan, the sum of the earlier spans
    Indices out;

    INLINE int64_t tally_at(int64_t at) const {
        if (tally == VALUES)
            return first[at];
        if (tally != CHANGES)
            return (static_cast<const uint8_t *>(first.data)[at] != 0) == (tally == TRUTHS);
        return at == 0 || first[at] != first[at - 1] || (second.data && second[at] != second[at - 1]);
    }
};

KERNEL(scan_count, ScanArguments, 4) {
    for (int64_t span = grid_thread() / WARP; span < a.spans; span += grid_threads() / WARP) {
        int64_t total[1] = {};
        for (int64_t at = span * a.span + lane(); at < lesser(a.count, (span + 1) * a.span); at += WARP)
            total[0] += a.tally_at(at);
        sum_over_group(total, WARP);
        if (lane() == 0)
            a.totals[span] = total[0];
    }
}

KERNEL(scan_totals, ScanArguments, 4) {
    if (grid_thread() >= WARP)
        return;
    const int64_t total = scan_in_place(a.totals, a.spans);
    if (lane() == 0)
        a.totals[a.spans] = total;
}

// For VALUES, out[i] is the sum before position i. Otherwise `out` lists the positions that count. Either way
// it ends with what the position after the last would get.
KERNEL(scan_write, ScanArguments, 4) {
    const auto write = [&](int64_t at, int64_t before) {
        a.tally == VALUES ? a.out.set(at, before) : a.out.set(before, at);
    };
    for (int64_t span = grid_thread() / WARP; span < a.spans; span += grid_threads() / WARP) {
        const int64_t end = lesser(a.count, (span + 1) * a.span);
        int64_t running = a.totals[span];
        for (int64_t at = span * a.span + lane(); warp_below(at, end); at += WARP) {
            const int64_t own = at < end ? a.tally_at(at) : 0, before = scan_warp(own, running);
            if (at < end && (own || a.tally == VALUES))
                write(at, before);
        }
    }
    if (grid_thread() == 0)
        write(a.count, a.totals[a.spans]);
}
