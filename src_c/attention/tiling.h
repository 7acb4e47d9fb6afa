/* Prepares a mask: finds the keys of each block of queries, and chooses those that are worth a dense tile. */
#pragma once

#include "attention.h"
#include "common/rows.h"

static bool tile_entries(const so_view *by_key, const so_tiles *all) {
    const index_t *indptr = by_key->indptr, *queries = by_key->indices;
    const int64_t blocks = ceil_div(by_key->columns, SO_BLOCK);
    index_t *starts = all->indptr, *keys = all->keys;
    struct {
        index_t last_key, count;
    } *seen = allocate(blocks, sizeof *seen);
    if (!seen)
        return false;
    for (int64_t block = 0; block < blocks; block++)
        seen[block].last_key = -1, seen[block].count = keys ? starts[block] : 0;
    for (index_t key = 0; key < by_key->rows; key++)
        for (int64_t e = indptr[key], end = indptr[key + 1]; e < end;) {
            const int64_t block = queries[e] / SO_BLOCK;
            uint32_t holders = 0;
            for (; e < end && queries[e] / SO_BLOCK == block; e++)
                holders |= UINT32_C(1) << queries[e] % SO_BLOCK;
            const bool is_new = seen[block].last_key != key;
            const index_t at = (seen[block].count += is_new) - 1;
            seen[block].last_key = key;
            if (keys)
                keys[at] = key, all->holders[at] = is_new ? holders : holders | all->holders[at];
        }
    for (int64_t block = 0; !keys && block <= blocks; block++)
        starts[block] = block ? starts[block - 1] + seen[block - 1].count : 0;
    free(seen);
    return true;
}

enum { DENSE_RUN = 16 };

/* The holders of a run of up to DENSE_RUN keys. */
STAGE void find_holders(const uint8_t *mask, int64_t row, int64_t queries, int64_t keys, uint32_t *holders) {
    typedef uint8_t run __attribute__((vector_size(DENSE_RUN)));
    memset(holders, 0, DENSE_RUN * sizeof *holders);
    for (int64_t first = 0; first < queries; first += 8) {
        run bits = {0};
        for (int64_t q = smaller(first + 8, queries) - 1; q >= first; q--) {
            run flags = {0};
            memcpy(&flags, mask + q * row, (size_t)keys);
            bits = bits + bits - (run)(flags != 0);
        }
        uint8_t bytes[DENSE_RUN];
        memcpy(bytes, &bits, sizeof bytes);
        for (int i = 0; i < DENSE_RUN; i++)
            holders[i] |= (uint32_t)bytes[i] << first;
    }
}

static void tile_dense(const uint8_t *mask, int64_t queries, int64_t keys, int64_t row, const so_tiles *all) {
    index_t *starts = all->indptr, at = 0;
    for (int64_t block = 0; block * SO_BLOCK < queries; block++) {
        const int64_t count = smaller(SO_BLOCK, queries - block * SO_BLOCK);
        /* The caller's mask may have gained entries since they were counted. */
        const int64_t end = all->keys ? starts[block + 1] : INT64_MAX;
        starts[block] = at;
        for (int64_t key = 0; key < keys; key += DENSE_RUN) {
            uint32_t holders[DENSE_RUN];
            const uint8_t *corner = mask + block * SO_BLOCK * row + key;
            if (key + DENSE_RUN <= keys)
                find_holders(corner, row, count, DENSE_RUN, holders);
            else
                find_holders(corner, row, count, keys - key, holders);
            for (int i = 0; i < DENSE_RUN && at < end; i++) {
                if (all->keys)
                    ((index_t *)all->keys)[at] = (index_t)(key + i), all->holders[at] = holders[i];
                at += holders[i] != 0;
            }
        }
    }
    starts[ceil_div(queries, SO_BLOCK)] = at;
}

/* How many holders a key of a block needs to be tiled: any, enough to pay for itself, or more than there are.
 */
static int fewest_holders(const uint32_t *holders, int64_t count) {
    int64_t scattered = 0, mixed = SO_TILED_BLOCK_COST + SO_MIXED_BLOCK_COST;
    for (int64_t i = 0; i < count; i++) {
        const int held = __builtin_popcount(holders[i]);
        scattered += held, mixed += smaller(held, SO_TILED_KEY_COST);
    }
    const int64_t tiled = SO_TILED_BLOCK_COST + count * SO_TILED_KEY_COST;
    return scattered <= smaller(tiled, mixed) ? SO_BLOCK + 1 : tiled <= mixed ? 1 : SO_TILED_KEY_COST;
}

static void split_tiles(const so_tiles *all, int64_t queries, const so_tiles *kept, void *indptr_,
                        void *indices_) {
    const index_t *starts = all->indptr, *keys = all->keys;
    index_t *indptr = indptr_, *indices = indices_, *kept_starts = kept->indptr, at = 0;
    indptr[0] = kept_starts[0] = 0;
    for (int64_t block = 0, first = 0; first < queries; block++, first += SO_BLOCK) {
        const int fewest = fewest_holders(all->holders + starts[block], starts[block + 1] - starts[block]);
        const int64_t count = smaller(SO_BLOCK, queries - first);
        index_t next[SO_BLOCK] = {0};
        if (indices)
            memcpy(next, indptr + first, (size_t)count * sizeof *next);
        for (int64_t i = starts[block]; i < starts[block + 1]; i++) {
            const bool is_kept = __builtin_popcount(all->holders[i]) >= fewest;
            if (is_kept && indices)
                ((index_t *)kept->keys)[at] = keys[i], kept->holders[at] = all->holders[i];
            at += is_kept;
            for (uint32_t left = is_kept ? 0 : all->holders[i]; left; left &= left - 1) {
                const index_t place = next[__builtin_ctz(left)]++;
                if (indices)
                    indices[place] = keys[i];
            }
        }
        kept_starts[block + 1] = at;
        for (int64_t q = 0; !indices && q < count; q++)
            indptr[first + q + 1] = indptr[first + q] + next[q];
    }
}

enum {
    SHARING_SAMPLES = 32,
    /* A sampled entry's key is looked for in the query this far away, within its block. */
    SHARING_DISTANCE = SO_BLOCK / 4,
};

static bool shares_keys(const so_view *view) {
    const index_t *indptr = view->indptr, *keys = view->indices;
    int shared = 0;
    for (int64_t i = 0; i < SHARING_SAMPLES && view->nnz; i++) {
        /* Steps of the golden ratio do not fall in with the period of a regular mask. */
        const int64_t entry = (int64_t)((double)(i * 40503 % 65536) / 65536 * (double)view->nnz);
        const int64_t neighbour = row_at(indptr, view->rows, 0, entry) ^ SHARING_DISTANCE;
        if (neighbour >= view->rows)
            continue;
        int64_t e = indptr[neighbour];
        while (e < indptr[neighbour + 1] && keys[e] != keys[entry])
            e++;
        shared += e < indptr[neighbour + 1];
    }
    return 2 * shared >= SHARING_SAMPLES;
}
