// A masked product as a dot product of a row and a column for each entry of the mask. Each entry of the
// shorter is a probe, which is looked up in the longer. To rows.cuh, the mask's entries are rows and the
// probes entries.
#pragma once

#include "common/numbers.cuh"
#include "common/rows.cuh"
#include "common/search.cuh"

struct Range {
    int64_t begin, end;

    INLINE int64_t length() const { return end - begin; }
};

// The rows of the left matrix, or the columns of the right, each sorted.
struct Lines {
    Indices ids;    // For each entry of the mask, its line.
    Indices indptr; // Null if there are too many lines for one.
    Indices major, minor, order;
    int64_t nnz;
    const void *values; // In entry order, or null for ones.

    INLINE Range line_for(int64_t entry) const {
        const int64_t id = ids[entry];
        if (indptr.data)
            return {indptr[id], indptr[id + 1]};
        const int64_t begin = lower_bound(major, 0, nnz, id);
        return {begin, lower_bound(major, begin, nnz, id + 1)};
    }

    template <class T> INLINE Wide<T> value(int64_t at) const {
        return values ? widen(static_cast<const T *>(values)[order.read(at)]) : one<Wide<T>>();
    }
};

struct ProbeCountArguments {
    Lines left, right;
    Indices counts;
    int64_t nnz;
};

KERNEL(count_probes, ProbeCountArguments, 4) {
    for (int64_t entry = grid_thread(); entry < a.nnz; entry += grid_threads())
        a.counts.set(entry, lesser(a.left.line_for(entry).length(), a.right.line_for(entry).length()));
}

struct DotsArguments {
    Rows rows;
    Lines sides[2];
    int64_t first_entry; // The entry of the mask that is row 0.
    void *out;           // For all entries of the mask.
};

template <class T> struct Dots : Summing<Wide<T>, 1> {
    using typename Summing<Wide<T>, 1>::State;
    using Entry = Wide<T>;

    const DotsArguments &a;
    int64_t entry, shift; // A probe's position in the shorter line is its number plus `shift`.
    Range searched;
    bool right_is_shorter;

    INLINE Dots(const DotsArguments &arguments, int64_t row, int64_t, int)
        : a(arguments), entry(a.first_entry + row) {
        const Range left = a.sides[0].line_for(entry), right = a.sides[1].line_for(entry);
        right_is_shorter = right.length() < left.length();
        searched = right_is_shorter ? left : right;
        shift = (right_is_shorter ? right : left).begin - a.rows.indptr[row];
    }

    // A probe meets each duplicate on its own, as one of them may be 0 and the probe infinite.
    INLINE Entry probe(int64_t at) const {
        const Lines &shorter = a.sides[right_is_shorter], &longer = a.sides[!right_is_shorter];
        const int64_t inner = shorter.minor[at];
        Entry sum = {}, run = {};
#pragma unroll 1
        for (int64_t found = lower_bound(longer.minor, searched.begin, searched.end, inner);
             found < searched.end && longer.minor[found] == inner; ++found) {
            if (found % LONGEST_RUN == 0)
                sum = sum + run, run = {};
            run = multiply_add(shorter.value<T>(at), longer.value<T>(found), run);
        }
        return sum + run;
    }

    // One probe after another, so that the code of the search is there only once.
    INLINE void stage(const int64_t (&at)[STEP], Entry (&terms)[STEP]) const {
        Entry term = {};
        int64_t last = -1;
#pragma unroll 1
        for (int turn = 0; turn < STEP; ++turn) {
            int64_t own = at[0];
#pragma unroll
            for (int i = 1; i < STEP; ++i)
                own = i == turn ? at[i] : own;
            if (own != last)
                term = probe(own + shift);
            last = own;
#pragma unroll
            for (int i = 0; i < STEP; ++i)
                if (i >= turn)
                    terms[i] = term;
        }
    }

    INLINE void add(State &state, const Entry (&terms)[STEP], int count) const {
#pragma unroll
        for (int i = 0; i < STEP; ++i)
            if (i < count)
                state.sum[0] = state.sum[0] + terms[i];
    }

    INLINE void finish(const State &state, int64_t) const {
        static_cast<T *>(a.out)[entry] = T(state.sum[0]);
    }
};

#define KERNELS(dtype, T)                                                                                    \
    KERNEL(sparse_dots_##dtype, DotsArguments, sizeof(T) < 16 ? 3 : 2) { reduce_rows<Dots<T>>(a); }
PRODUCT_DTYPES(KERNELS)
