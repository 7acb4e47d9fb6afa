// Sparse times sparse, by expanding, sorting and compressing (Dalton, Olson and Bell, 2015). A term is a pair
// of entries that meet. These kernels list the terms of some rows and deliver their sums; the sort is that of
// patterns, and the sums are an mv.
//
// A term's key is its place in those rows of the result, as if they were dense.
#include "common/items.cuh"
#include "common/search.cuh"
#include "dots.cuh"

struct TermCountArguments {
    Indices a_indices, b_indptr, counts;
    int64_t nnz;
};

KERNEL(count_terms, TermCountArguments, 4) {
    for (int64_t entry = grid_thread(); entry < a.nnz; entry += grid_threads()) {
        const int64_t inner = a.a_indices[entry];
        a.counts.set(entry, a.b_indptr[inner + 1] - a.b_indptr[inner]);
    }
}

struct Chunk {
    int64_t first_row, end_row, width;
};

struct ExpandArguments {
    Chunk chunk;
    int64_t first_term, terms;
    Indices a_indptr, a_indices, b_indptr, b_indices;
    Indices starts;            // (a's nnz + 1,): each entry's first term
    Indices keys, left, right; // (terms,). The last two get the positions in a and b, unless they are null.
};

// A thread for each term, so that the lengths of the rows do not matter.
KERNEL(expand_terms, ExpandArguments, 4) {
    const int64_t first = a.a_indptr[a.chunk.first_row], end = a.a_indptr[a.chunk.end_row];
    for (int64_t i = grid_thread(); i < a.terms; i += grid_threads()) {
        const int64_t term = a.first_term + i, left = row_holding(a.starts, first, end, term);
        const int64_t row = row_holding(a.a_indptr, a.chunk.first_row, a.chunk.end_row, left);
        const int64_t right = a.b_indptr[a.a_indices[left]] + term - a.starts[left];
        a.keys.set(i, (row - a.chunk.first_row) * a.chunk.width + a.b_indices[right]);
        if (a.left.data) {
            a.left.set(i, left);
            a.right.set(i, right);
        }
    }
}

struct DeliverArguments {
    Chunk chunk;
    Indices keys; // (count,), rising
    const void *sums;
    int64_t count, item_bytes;
    void *out;
    Indices mask_indptr, mask_indices, mask_order;
};

// `out` is dense, and has been cleared.
KERNEL(deliver_dense, DeliverArguments, 4) {
    with_word(a.item_bytes, [&](auto word) {
        using Item = decltype(word);
        Item *const rows = static_cast<Item *>(a.out) + a.chunk.first_row * a.chunk.width;
        for (int64_t i = grid_thread(); i < a.count; i += grid_threads())
            rows[a.keys[i]] = static_cast<const Item *>(a.sums)[i];
    });
}

// `out` has an item for each entry of the mask.
KERNEL(deliver_masked, DeliverArguments, 4) {
    with_word(a.item_bytes, [&](auto zero) {
        using Item = decltype(zero);
        const int64_t first = a.mask_indptr[a.chunk.first_row], end = a.mask_indptr[a.chunk.end_row];
        for (int64_t at = first + grid_thread(); at < end; at += grid_threads()) {
            const int64_t row = row_holding(a.mask_indptr, a.chunk.first_row, a.chunk.end_row, at);
            const int64_t key = (row - a.chunk.first_row) * a.chunk.width + a.mask_indices[at];
            const int64_t found = lower_bound(a.keys, 0, a.count, key);
            static_cast<Item *>(a.out)[a.mask_order.read(at)] =
                found < a.count && a.keys[found] == key ? static_cast<const Item *>(a.sums)[found] : zero;
        }
    });
}
