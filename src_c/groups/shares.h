/* Sharing out a table that is updated at scattered rows. Each task looks at all the ids, and takes those of
 * the rows that it owns. A row's updates keep their order, so the number of tasks may follow that of the
 * threads without changing a result. */
#pragma once

#include "common/bits.h"
#include "common/prefetch.h"
#include "lanes.h"

enum {
    /* Rows are owned in blocks, which a hash deals out: real graphs keep their busy nodes together. */
    OWNED_BLOCK = 64,
    /* Every task reads every id, so more of them than this would gain nothing. */
    MOST_SHARES = 16,
    LISTED_POSITIONS = 512,
    /* The most that is prefetched of each update, so that all those of a list stay in L2. */
    PREFETCHED_UPDATE_BYTES = 256,
};

typedef struct {
    uint16_t number, count;
} share;

STAGE share share_of_task(int64_t task, int64_t shares) {
    return (share){(uint16_t)(task % shares), (uint16_t)shares};
}

/* For a number or a vector of them. */
#define OWNER_OF(row, shares) (((row) / OWNED_BLOCK * UINT32_C(0x9e3779b1) >> 16) * (shares) >> 16)

STAGE bool owns(share s, int64_t row) { return OWNER_OF((uint32_t)row, s.count) == s.number; }

/* How many tasks should share each of `parts` tables, whose updates are worth `tasks` in all. */
static inline int64_t share_count(const so_team *team, int64_t parts, int64_t tasks, int64_t rows) {
    const int64_t useful = smaller(smaller(tasks / (4 * parts), rows / (4 * OWNED_BLOCK)), MOST_SHARES);
    return larger(smaller(team->size() / parts, useful), 1);
}

/* Bit i says whether the id at position `at + i` is the share's. */
STAGE uint64_t owned_bits(so_index index, int64_t at, share s) {
    enum { IDS = VECTOR_BYTES / sizeof(uint32_t) };
    typedef uint64_t long_ids __attribute__((vector_size(2 * VECTOR_BYTES), aligned(8)));
    typedef uint32_t short_ids __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
    halfv owners[WORD_BITS / IDS];
    UNROLL for (int i = 0; i < WORD_BITS / IDS; i++) {
        const u32v ids =
            index.is_64_bit
                ? __builtin_convertvector(((const long_ids *)((const int64_t *)index.data + at))[i], u32v)
                : ((const short_ids *)((const int32_t *)index.data + at))[i];
        owners[i] = truncate_to_halves(OWNER_OF(ids, s.count));
    }
    u16v joined[WORD_BITS / IDS / 2];
    UNROLL for (int i = 0; i < WORD_BITS / IDS / 2; i++) joined[i] =
        join_halves(owners[2 * i], owners[2 * i + 1]);
    return matching_bits((const uint16_t *)joined, s.number);
}

/* What is added to the table: `width` items for each id, `stride` apart. */
typedef struct {
    const stored_t *data;
    int64_t stride, width;
} updates;

/* Lists the share's next positions in [*begin, end), and advances `begin`. Returns how many there are. It
 * prefetches their updates, which are too far apart for the hardware to follow. */
KERNEL int64_t list_owned(so_index index, updates u, int64_t *begin, int64_t end, share s,
                          index_t list[LISTED_POSITIONS]) {
    index_t *next = list, *const full = list + LISTED_POSITIONS - WORD_BITS;
    int64_t at = *begin;
    for (; at + WORD_BITS <= end && next <= full; at += WORD_BITS)
        next = list_bits(owned_bits(index, at, s), (index_t)at, next);
    for (const bool has_room = next <= full; has_room && at < end; next += owns(s, group_of(index, at++)))
        *next = (index_t)at;
    const int64_t items = smaller(u.width, PREFETCHED_UPDATE_BYTES / sizeof *u.data);
    for (const index_t *position = list; position < next; position++)
        prefetch_gathered(u.data + *position * u.stride, items, items, true);
    *begin = at;
    return next - list;
}
