/* Sorts each compressed row by index, where it lies.
 *
 * A row is sorted digit by digit, from the lowest, and most need a single digit. In a short row, a digit and
 * the entry's position make one key for a sorting network. A long row counts its digits. Indices of both
 * widths are read by the same build, since the network needs its wide vectors. */
#pragma once

#include "common/sort.h"
#include "items.h"
#include "row_order.h"

enum {
    /* The longest row that is sorted by insertion, which mispredicts a branch for most entries. */
    INSERTED_ROW = 6,
    /* The longest row for the network, whose cost for each entry grows with the length. */
    NETWORK_ROW = 1024,
    /* The counts of a digit of this many bits stay in L1. */
    COUNTED_BITS = 11,
    KEY_BITS = 8 * sizeof(sort_key),
    SORT_ENTRY_CYCLES = 12,
};

typedef struct {
    so_rows r;
    int64_t tasks;
    bool *lacks_memory;
} sort_job;

STAGE int bit_length(uint64_t bits) { return bits ? WORD_BITS - __builtin_clzll(bits) : 0; }

typedef struct {
    void *indices, *values;
} row_entries;

/* The `bits` bits from `shift` on, of an index less the row's lowest. */
typedef struct {
    uint64_t lowest;
    int shift, bits;
} digit;

STAGE uint64_t digit_of(row_entries row, int64_t i, digit d, int index_bytes) {
    return ((uint64_t)read_index(row.indices, i, index_bytes) - d.lowest) >> d.shift &
           (((uint64_t)1 << d.bits) - 1);
}

STAGE void move_entry(row_entries target, int64_t to, row_entries source, int64_t from, int index_bytes,
                      int size) {
    move_item(target.indices, to, source.indices, from, index_bytes);
    move_item(target.values, to, source.values, from, size);
}

/* Also copies the row to `spare`, and from there back in its new order. */
STAGE void sort_by_network(row_entries row, row_entries spare, int64_t count, digit d, int index_bytes,
                           int size) {
    _Alignas(VECTOR_BYTES) sort_key keys[NETWORK_ROW];
    const int position_bits = KEY_BITS - d.bits;
    for (int64_t i = 0; i < count; i++) {
        keys[i] = (sort_key)(digit_of(row, i, d, index_bytes) << position_bits | (uint64_t)i);
        move_entry(spare, i, row, i, index_bytes, size);
    }
    sort_keys(keys, count);
    for (int64_t i = 0; i < count; i++)
        move_entry(row, i, spare, (int64_t)(keys[i] & (((sort_key)1 << position_bits) - 1)), index_bytes,
                   size);
}

STAGE void sort_by_counts(row_entries row, row_entries spare, int64_t count, digit d, int index_bytes,
                          int size) {
    int64_t places[1 << COUNTED_BITS];
    memset(places, 0, sizeof *places << d.bits);
    memcpy(spare.indices, row.indices, (size_t)(count * index_bytes));
    memcpy(spare.values, row.values, (size_t)(count * size));
    for (int64_t i = 0; i < count; i++)
        places[digit_of(spare, i, d, index_bytes)]++;
    for (int64_t i = 0, start = 0; i < 1 << d.bits; i++) {
        const int64_t entries = places[i];
        places[i] = start, start += entries;
    }
    for (int64_t i = 0; i < count; i++)
        move_entry(row, places[digit_of(spare, i, d, index_bytes)]++, spare, i, index_bytes, size);
}

/* The first `sorted` entries are in order. */
STAGE void sort_by_insertion(row_entries row, int64_t sorted, int64_t count, int index_bytes, int size) {
    int64_t index, value[2];
    const row_entries held = {&index, value};
    for (int64_t i = sorted, place; i < count; i++) {
        const int64_t key = read_index(row.indices, i, index_bytes);
        move_entry(held, 0, row, i, index_bytes, size);
        for (place = i; place && read_index(row.indices, place - 1, index_bytes) > key; place--)
            move_entry(row, place, row, place - 1, index_bytes, size);
        move_entry(row, place, held, 0, index_bytes, size);
    }
}

/* False, with the row unchanged, if memory runs out. */
STAGE bool sort_row(row_entries row, int64_t count, int index_bytes, int size) {
    int64_t sorted = 1;
    while (sorted < count &&
           read_index(row.indices, sorted - 1, index_bytes) <= read_index(row.indices, sorted, index_bytes))
        sorted++;
    if (sorted == count || count <= INSERTED_ROW) {
        sort_by_insertion(row, sorted, count, index_bytes, size);
        return true;
    }
    int64_t low = read_index(row.indices, 0, index_bytes),
            high = read_index(row.indices, sorted - 1, index_bytes);
    for (int64_t i = sorted; i < count; i++) {
        const int64_t index = read_index(row.indices, i, index_bytes);
        low = smaller(low, index), high = larger(high, index);
    }
    const int bits = bit_length((uint64_t)high - (uint64_t)low);
    if (count <= NETWORK_ROW) {
        int64_t indices[NETWORK_ROW], values[2 * NETWORK_ROW];
        for (digit d = {(uint64_t)low, 0, KEY_BITS - bit_length((uint64_t)count - 1)}; d.shift < bits;
             d.shift += d.bits)
            sort_by_network(row, (row_entries){indices, values}, count, d, index_bytes, size);
        return true;
    }
    char *spare = allocate(count, index_bytes + size);
    if (!spare)
        return false;
    for (digit d = {(uint64_t)low, 0, (int)ceil_div(bits, ceil_div(bits, COUNTED_BITS))}; d.shift < bits;
         d.shift += d.bits)
        sort_by_counts(row, (row_entries){spare, spare + count * index_bytes}, count, d, index_bytes, size);
    free(spare);
    return true;
}

STAGE void sort_share(const sort_job *job, int64_t task, int index_bytes, int size) {
    const so_rows r = job->r;
    const int64_t end = first_row_of_task(&r, job->tasks, task + 1);
    for (int64_t row = first_row_of_task(&r, job->tasks, task); row < end; row++) {
        const int64_t start = read_index(r.indptr, row, index_bytes);
        const int64_t count = read_index(r.indptr, row + 1, index_bytes) - start;
        const row_entries entries = {(char *)r.indices + start * index_bytes,
                                     (char *)r.values + start * size};
        if (count > 1 && !sort_row(entries, count, index_bytes, size))
            __atomic_store_n(job->lacks_memory, true, __ATOMIC_RELAXED);
    }
}

static void sort_task(const void *job_, int64_t task) {
    const sort_job *job = job_;
    job->r.is_wide ? WITH_ITEM_BYTES(job->r.item_bytes, sort_share, job, task, 8)
                   : WITH_ITEM_BYTES(job->r.item_bytes, sort_share, job, task, 4);
}

static bool sort_rows(const so_team *team, const so_rows *r) {
    bool lacks_memory = false;
    const double entries = (double)start_of_row(r, r->rows);
    const sort_job job = {*r, task_count(SORT_ENTRY_CYCLES * entries + 2 * (double)r->rows), &lacks_memory};
    team->run(sort_task, &job, job.tasks);
    return !lacks_memory;
}
