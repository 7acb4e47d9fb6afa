// The skeleton of every reduction over the rows of a view, balanced by entries and free of atomics.
//
// The entries are cut into chunks at fixed positions. One task takes a row up to the second cut after its
// start, which for most rows is all of it. Each further chunk of a long row is a task of its own. The tasks
// of such a row leave their states in consecutive slots, which a second launch merges in a fixed order.
//
// A task is repeated for each slice of the features, and run by a group of lanes within a warp. The group is
// `columns` lanes across the slice, times some `walkers` that share out the row's entries.
//
// A Reduction is constructed from (arguments, row, slice, column), and has:
//   State, start(), merge(x, y)    the running result of one column
//   Entry, stage(at, entries)      what it needs of the STEP entries at those positions of the view
//   add(state, entries, count)     takes in the first `count` entries; the rest repeat the last of those.
//                                  The whole warp calls it, so `count` may be 0 or less.
//   finish(state, degree)          writes the result
#pragma once

#include "indexing.cuh"

struct Rows {
    int64_t log2_group;
    int64_t merging;           // Whether this is the second launch.
    Indices indptr;            // (rows + 1,)
    const int64_t *chunk_rows; // (chunks,): the row that each chunk starts in, or else the nearest
    int64_t rows, chunks;      // No chunks if it is known that no row is cut.
    int64_t log2_chunk, log2_columns;
    Divisor slices;
    void *states; // (chunks, slices, columns) of State
};

// A task's share of a row: entries, or in the second launch slots. The default is an idle task.
struct Share {
    int64_t row = 0, degree = 0, begin = 0, length = 0;
    int64_t slot = -1; // Where its state goes, if that is not the row's result.
    bool busy = false;
};

// Chunks come before rows, so that the longest tasks start first.
INLINE Share find_share(const Rows &r, int64_t task) {
    const bool is_chunk = task < r.chunks;
    const int64_t row = is_chunk ? r.chunk_rows[task] : task - r.chunks;
    const int64_t begin = r.indptr[row], end = r.indptr[row + 1];
    const int shift = int(r.log2_chunk);
    // The first task's slot is that of the one chunk that it covers in full.
    const int64_t first_slot = (begin >> shift) + 1, cut = (first_slot + 1) << shift;
    if (!is_chunk)
        return {row, end - begin, begin, lesser(end, cut) - begin, end > cut ? first_slot : -1, true};
    if (r.merging && task == first_slot && end > cut)
        return {row, end - begin, task, ((end - 1) >> shift) - task + 1, -1, true};
    if (!r.merging && task > first_slot && task << shift < end)
        return {row,  end - begin, task << shift, lesser(end - (task << shift), int64_t(1) << shift),
                task, true};
    return {};
}

// Takes in a share's entries. The group stages a tile of them in shared memory, STEP for each of its lanes.
template <class Reduction>
INLINE void walk(const Reduction &reduction, typename Reduction::State &state, const Share &share, int group,
                 int walker, int walkers) {
    __shared__ typename Reduction::Entry tile[STEP][BLOCK];
    const int member = threadIdx.x & (group - 1), length = int(share.length);
    int longest = length;
    for (int distance = group; distance < WARP; distance *= 2)
        longest = greater(longest, from_lane(longest, lane() ^ distance));

    typename Reduction::Entry entries[STEP];
    for (int done = 0; done < longest; done += group * STEP) {
        if (const int first = done + member * STEP; first < length) {
            int64_t at[STEP];
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                at[i] = share.begin + lesser(first + i, length - 1);
            reduction.stage(at, entries);
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                tile[i][threadIdx.x] = entries[i];
        }
        __syncwarp();
#pragma unroll 1
        for (int step = 0; step < group && done + step * STEP < longest; step += walkers) {
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                entries[i] = tile[i][threadIdx.x - member + step + walker];
            reduction.add(state, entries, length - done - (step + walker) * STEP);
        }
        __syncwarp();
    }
}

// Takes in the states that a long row's tasks left, several at a time if they are small.
template <class Reduction, class State>
INLINE void merge_slots(State &state, const State *slots, int64_t stride, const Share &share, int walker,
                        int walkers) {
    constexpr int COUNT = sizeof(State) <= 16 ? STEP : sizeof(State) <= 32 ? 2 : 1;
    const int length = int(share.length);
#pragma unroll 1
    for (int first = walker; first < length;) {
        State run = Reduction::start();
#pragma unroll 1
        for (const int end = lesser(first + LONGEST_RUN * walkers, length); first < end;
             first += COUNT * walkers) {
            State part[COUNT];
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                part[i] = slots[(share.begin + lesser(first + i * walkers, length - 1)) * stride];
#pragma unroll
            for (int i = 0; i < COUNT; ++i)
                run = Reduction::merge(run, first + i * walkers < length ? part[i] : Reduction::start());
        }
        state = Reduction::merge(state, run);
    }
}

template <class Reduction, class Arguments> INLINE void reduce_rows(const Arguments &a) {
    const Rows &r = a.rows;
    const int log2_columns = int(r.log2_columns), log2_group = int(r.log2_group);
    const int columns = 1 << log2_columns, group = 1 << log2_group, walkers = group >> log2_columns;
    const int column = threadIdx.x & (columns - 1), walker = (threadIdx.x & (group - 1)) >> log2_columns;
    const int64_t threads = (r.chunks + (r.merging ? 0 : r.rows)) * r.slices.value << log2_group;
    const int64_t slot_stride = r.slices.value << log2_columns;

    for (int64_t thread = grid_thread(); warp_below(thread, threads); thread += grid_threads()) {
        const int64_t task = r.slices.quotient(thread >> log2_group);
        const int64_t slice = (thread >> log2_group) - task * r.slices.value;
        const Share share = thread < threads ? find_share(r, task) : Share{};
        const Reduction reduction(a, share.row, slice, column);
        auto state = Reduction::start();
        auto *const states = static_cast<decltype(state) *>(r.states);
        const int64_t place = (slice << log2_columns) + column;

        if (r.merging)
            merge_slots<Reduction>(state, states + place, slot_stride, share, walker, walkers);
        else
            walk(reduction, state, share, group, walker, walkers);
        for (int distance = columns; distance < group; distance *= 2)
            state = Reduction::merge(state, from_lane(state, lane() ^ distance));

        if (!share.busy || walker != 0)
            continue;
        if (share.slot < 0)
            reduction.finish(state, share.degree);
        else
            states[share.slot * slot_stride + place] = state;
    }
}

// The start() and merge() of a Reduction that sums N values.
template <class Value, int N> struct Summing {
    struct alignas(N > 1 ? 16 : alignof(Value)) State {
        Value sum[N];
    };

    static INLINE State start() { return {}; }

    static INLINE State merge(State x, const State &y) {
#pragma unroll
        for (int i = 0; i < N; ++i)
            x.sum[i] = x.sum[i] + y.sum[i];
        return x;
    }
};
