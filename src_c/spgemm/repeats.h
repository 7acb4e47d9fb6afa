/* Recognises rows of a product whose columns are those of an earlier row, all shifted by one amount, and so
 * need neither counting nor sorting. Most rows are such in a stencil, a band, a coarsened grid, or a mesh
 * with several unknowns at each node.
 *
 * A row of one tile is known by its terms' columns, and a longer one by its entries in a, with no shift. */
#pragma once

#include "common/bits.h"
#include "common/sort.h"
#include "terms.h"

enum {
    /* More slots hold more kinds of row, and take more of L1. */
    SLOT_BITS = 7,
    /* Room for the indices by which rows are known. When it is full, all are forgotten. */
    KNOWN_INDICES = 16 * TILE_TERMS,
};

typedef struct {
    uint64_t signature;     /* A hash that a shift leaves alone, above the exact length of the key. */
    const index_t *key;     /* NULL until a second row has the signature, so that random rows copy nothing. */
    const index_t *columns; /* The row in the result. */
    int64_t count;          /* Its entries; 0 if they are not known. */
} known_row;

typedef struct {
    known_row slots[1 << SLOT_BITS];
    int64_t used;
    index_t keys[KNOWN_INDICES + INDEX_LANES];
} known_rows;

STAGE void forget_rows(known_rows *known) { memset(known, 0, offsetof(known_rows, keys)); }

/* Whether x[i] - y[i] is `shift` throughout. */
STAGE bool is_shifted(const index_t *x, const index_t *y, int64_t count, index_t shift) {
    index_vec others = {0};
    for (int64_t i = 0; i < count; i += INDEX_LANES)
        others |= (wrapping_difference(load_indices(x + i), load_indices(y + i)) != shift) &
                  ((index_vec)KEY_LANES < (index_t)(count - i));
    return !any_lane((u8v)others);
}

/* The slot for a row, given its first tile, which is not empty. Unless it has a count, the caller works the
 * row out and fills that in. */
STAGE known_row *look_up_row(known_rows *known, const so_product *p, const tile *t, int64_t row,
                             index_t *shift) {
    const bool is_long = !row_is_done(t);
    const int64_t first_entry = ((const index_t *)p->a.indptr)[row];
    const index_t *key = is_long ? (const index_t *)p->a.indices + first_entry : t->columns;
    const int64_t length = is_long ? smaller(t->end - first_entry, TILE_TERMS + 1) : t->count;
    const uint64_t base = is_long ? 0 : (uint64_t)key[0], last = (uint64_t)key[length - 1] - base;
    const uint64_t middle = (uint64_t)key[length / 2] - base, early = (uint64_t)key[length / 4] - base;
    const uint64_t signature =
        ((last << 32) + (middle << 16) + early) * 4 * TILE_TERMS + 2 * (uint64_t)length + is_long;
    known_row *slot = known->slots + hash_to_bits(signature, SLOT_BITS);
    if (slot->signature == signature && slot->key) {
        *shift = key[0] - slot->key[0];
        if (slot->count && (is_long ? !memcmp(key, slot->key, (size_t)length * sizeof *key)
                                    : is_shifted(key, slot->key, length, *shift)))
            return slot;
    }
    const bool keeps_key = is_long ? length <= TILE_TERMS : slot->signature == signature;
    if (keeps_key && known->used + length > KNOWN_INDICES)
        forget_rows(known);
    *slot = (known_row){.signature = signature};
    if (keeps_key) {
        slot->key = memcpy(known->keys + known->used, key, (size_t)length * sizeof *key);
        known->used += length;
    }
    return slot;
}
