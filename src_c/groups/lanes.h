/* What the family's loops do to one vector of a row. */
#pragma once

#include "common/element.h"
#include "common/locality.h"
#include "groups.h"

STAGE int64_t group_of(so_index index, int64_t row) {
    return index.is_64_bit ? ((const int64_t *)index.data)[row] : ((const int32_t *)index.data)[row];
}

/* A count that is known to be 1 or LANES needs no mask. */
#define IS_KNOWN(count, value) (__builtin_constant_p(count) && (count) == (value))

STAGE vec load_some(const stored_t *source, int64_t count) {
    return IS_KNOWN(count, LANES) ? load(source)
           : IS_KNOWN(count, 1)   ? (vec){load_one(source)}
                                  : load_first(source, count);
}

STAGE vec load_some_reals(const real_t *source, int64_t count) {
    return IS_KNOWN(count, LANES) ? load_real(source)
           : IS_KNOWN(count, 1)   ? (vec){*source}
                                  : load_real_first(source, count);
}

STAGE void store_some_reals(real_t *target, vec value, int64_t count) {
    if (IS_KNOWN(count, 1))
        *target = value[0];
    else
        store_as(target, 0, value, count, true);
}

/* Every extreme is taken as the maximum of keys: items with some bits flipped. That reverses the order for a
 * minimum, and lets signed integers compare as unsigned ones. Flipping them again gives the item back. */
STAGE bool is_extreme(so_group_reduce reduce) { return reduce == SO_GROUP_MAX || reduce == SO_GROUP_MIN; }

STAGE ivec key_bits(const so_group_reduction *r) {
    const lane_int sign = REAL_BYTES == 4 ? INT32_MIN : INT64_MIN;
    const bool is_min = r->reduce == SO_GROUP_MIN;
    return (ivec){0} + (lane_int)(IS_FLOAT ? (is_min ? sign : 0) : (r->is_unsigned ? 0 : sign) ^ -is_min);
}

STAGE vec flipped(vec x, ivec bits) { return (vec)((ivec)x ^ bits); }

#if IS_FLOAT
#define LOWEST_KEY splat(-INFINITY)
/* The first NaN beats everything; a tie goes to the earlier key. */
STAGE ivec beats(vec key, vec best) { return ~(key <= best) & (best == best); }
STAGE bool has_nan(vec x) { return any_lane((u8v)(x != x)); }
#else
#define LOWEST_KEY splat(0)
#define vec_max larger_key
#define has_nan(x) ((void)(x), false)
STAGE ivec beats(vec key, vec best) { return (ivec)(key > best); }
#endif

STAGE vec larger_key(vec best, vec key) { return SELECT(beats(key, best), key, best); }

/* An entry's number in each lane. It may be wider than a register, so it is passed by address. */
typedef index_t entry_vec __attribute__((vector_size(LANES * sizeof(index_t))));

STAGE void store_entries(index_t *target, const entry_vec *entries, int64_t count) {
    if (IS_KNOWN(count, LANES))
        memcpy(target, entries, sizeof *entries);
    else
        for (int64_t lane = 0; lane < count; lane++)
            target[lane] = (*entries)[lane];
}

STAGE void load_entries(entry_vec *entries, const index_t *source, int64_t count) {
    *entries = (entry_vec){0};
    if (__builtin_constant_p(count) || sizeof *entries > VECTOR_BYTES) {
        memcpy(entries, source, (size_t)count * sizeof *source);
    } else {
        const u8v bytes = load_items(source, count, sizeof *source);
        memcpy(entries, &bytes, smaller(sizeof *entries, sizeof bytes));
    }
}

STAGE void replace_entries(entry_vec *entries, ivec where, const entry_vec *others) {
    const entry_vec moves = __builtin_convertvector(where, entry_vec);
    *entries = (moves & *others) | (~moves & *entries);
}

/* x in the lanes whose argmax is that entry, and 0 in the others, whatever x holds there. */
STAGE vec where_chosen(vec x, const index_t *argmax, index_t entry, int64_t count) {
    entry_vec chosen;
    load_entries(&chosen, argmax, count);
    return (vec)((ivec)x & __builtin_convertvector(chosen == entry, ivec));
}
