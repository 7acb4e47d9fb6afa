/* A thread's scratch memory, which it keeps from row to row, and the loop that hands tasks their rows. */
#pragma once

#include "common/carries.h"
#include "common/scratch.h"
#include "repeats.h"

enum {
    /* Beyond a thread's own allowance, all together may spend the result's size over this. */
    RESULT_SHARE = 4,
    /* Clearing this many bytes costs about as much as hashing a term. */
    CLEARED_BYTES_PER_TERM = 128,
    /* What a hash table takes for each of its entries, at least. */
    HASHED_ENTRY_BYTES = 6 * sizeof(index_t),
};

typedef struct {
    void *data;
    int64_t bytes;
} buffer;

typedef struct {
    known_rows known;
    tile tile;
    buffer sums;   /* One for each column. All zeros between rows, unless a kernel says otherwise. */
    buffer stamps; /* One for each column: the stamp of the last row that had it. */
    uint16_t stamp;
    /* These hold nothing between rows. */
    buffer list, cells, row_sums, heap, carried;
    carries carries; /* Those of the row in hand; all zeros until it has been drawn from. */
    int64_t tiles;   /* The full tiles of that row so far. */
    int64_t slot;    /* The workspace's number. */
    int64_t drafted; /* The entries in its part of a draft. */
    int votes;       /* For taking short rows together: see sorted_row.h. */
    /* In the rows that it has lately drafted: the share of terms that met another, by the bits in their
     * number. */
    float overlaps[WORD_BITS];
} workspace;

KERNEL void *grow(workspace *w, buffer *b, int64_t bytes) {
    bytes = larger(bytes, b->bytes + b->bytes / 2);
    char *data = allocate(bytes, 1);
    if (!data) {
        stop_job(&w->tile);
        return NULL;
    }
    if (b->data)
        memcpy(data, b->data, (size_t)b->bytes);
    memset(data + b->bytes, 0, (size_t)(bytes - b->bytes));
    free(b->data);
    *b = (buffer){data, bytes};
    return data;
}

/* Room for `count` items. What the buffer held stays, and new room is zeros. NULL stops the whole job. */
STAGE void *reserve(workspace *w, buffer *b, int64_t count, int64_t size) {
    return UNLIKELY(count * size >= b->bytes) ? grow(w, b, count * size + 1) : b->data;
}

/* The same for a buffer whose contents do not matter, so that pages which are never used cost nothing. */
static inline void *reserve_uncleared(workspace *w, buffer *b, int64_t count, int64_t size) {
    if (!b->data || count * size > b->bytes) {
        free(b->data);
        *b = (buffer){allocate(count, size), count * size};
    }
    if (!b->data)
        stop_job(&w->tile);
    return b->data;
}

enum {
    /* A short row of a has long sums only where b has duplicates. Its sums are carried once they have been
     * drawn this often, so that ordinary ones keep the bits of a plain sum, and it draws from none of its
     * first tiles, so that ordinary rows pay nothing. */
    SPARED_DRAWS = 12,
    SPARED_TILES = 4,
};

_Static_assert((int)TILE_TERMS == (int)LONGEST_CHAIN, "each full tile is drawn from");

STAGE int64_t most_drawn_columns(const so_product *p, double terms) {
    return most_drawn((int64_t)fmin(terms, 0x1p62), smaller(p->b.columns, p->b.nnz) + 1);
}

/* After a full tile has been added to `sums`, at its columns. */
KERNEL void carry_tile(const so_product *p, workspace *w, number *sums) {
    const tile *t = &w->tile;
    const bool is_short = !is_long_sum(t->end - t->begin);
    const int64_t turn = w->tiles++ - is_short * SPARED_TILES;
    if (turn == 0) {
        const int64_t most = most_drawn_columns(p, (double)terms_left(p, t));
        void *memory = reserve_uncleared(w, &w->carried, most, drawn_row_bytes(PARTS));
        w->carries = memory ? start_carries(memory, most, PARTS) : (carries){0};
    }
    for (int draw = 0; w->carries.cell_count && draw < DRAWS; draw++)
        carry_row(&w->carries, (real_t *)sums, t->columns[drawn_term(turn * TILE_TERMS, draw)],
                  is_short * SPARED_DRAWS);
}

/* For an accumulator that has added the tile to `sums`: replaces the tile with the row's next one, or else
 * completes the sums and returns false. */
STAGE bool more_terms(const so_product *p, workspace *w, number *sums) {
    if (!row_is_done(&w->tile)) {
        if (LIMITS_CHAINS)
            carry_tile(p, w, sums);
        expand_terms(p, &w->tile);
        return true;
    }
    if (LIMITS_CHAINS && w->tiles) {
        settle_carries(&w->carries, (real_t *)sums);
        w->carries = (carries){0}, w->tiles = 0;
    }
    return false;
}

/* Adds all the terms of a row that has been started to `sums`, by column. */
STAGE void add_row_terms(const so_product *p, workspace *w, number *sums) {
    for (bool has_tile = next_terms(p, &w->tile); has_tile; has_tile = more_terms(p, w, sums))
        add_terms(&w->tile, sums);
}

static inline double bytes_of(const so_rows *m) {
    return (double)m->nnz * (sizeof(index_t) + PARTS * sizeof(stored_t)) + (double)m->rows * sizeof(index_t);
}

/* Whether each thread can afford `column_bytes` for each of `columns`: in memory beside a result of that
 * size, and in the time to clear it. */
static inline bool affords_width(const so_team *team, const so_cut *cut, int64_t columns, double column_bytes,
                                 double result_bytes) {
    const double bytes = (double)columns * column_bytes, all_bytes = bytes * slot_count(team, cut->tasks);
    return (bytes <= THREAD_SCRATCH_BYTES || all_bytes * RESULT_SHARE <= result_bytes) &&
           all_bytes <= cut->terms * CLEARED_BYTES_PER_TERM;
}

/* Whether a hash table for a row of that many entries would be as large. */
STAGE bool outgrows_width(double entries, int64_t columns, double column_bytes) {
    return entries * HASHED_ENTRY_BYTES >= (double)columns * column_bytes;
}

/* The choice for a kernel that does not know its rows' sizes. The right operand stands in for the result. */
static inline bool prefers_width(const so_team *team, const so_product *p, double column_bytes) {
    const double row_terms = p->cut->terms / (double)larger(p->a.rows, 1);
    return affords_width(team, p->cut, p->b.columns, column_bytes, bytes_of(&p->b)) ||
           outgrows_width(fmin(row_terms, (double)p->b.nnz), p->b.columns, column_bytes);
}

typedef void rows_task(const void *job, workspace *, int64_t task);

typedef struct {
    rows_task *task;
    const void *job;
    int slots;
    int64_t sums, drawn; /* There is room for that many sums, and drawn columns, before any task starts. */
    workspace *spaces;
} crew;

static void crew_task(const void *crew_, int64_t task, int slot) {
    const crew *c = crew_;
    c->task(c->job, c->spaces + slot, task);
}

/* Runs every task with a workspace. False if memory ran out, or after an interrupt. */
static bool run_crew(const so_team *team, crew c, int64_t tasks) {
    const int slots = c.slots;
    c.spaces = allocate(slots, sizeof(workspace));
    if (!c.spaces)
        return false;
    _Alignas(CACHE_LINE) bool stopped = false;
    for (workspace *w = c.spaces; w < c.spaces + slots; w++) {
        memset(&w->tile.count, 0, sizeof *w - offsetof(workspace, tile.count));
        forget_rows(&w->known);
        w->tile.team = team, w->tile.stopped = &stopped, w->slot = w - c.spaces;
        if (c.sums)
            reserve(w, &w->sums, c.sums, sizeof(number));
        if (c.drawn)
            reserve_uncleared(w, &w->carried, c.drawn, drawn_row_bytes(PARTS));
    }
    const bool done = !stopped && team->run_in_slots(crew_task, &c, tasks, slots) && !stopped;
    for (workspace *w = c.spaces; w < c.spaces + slots; w++) {
        const buffer buffers[] = {w->sums, w->stamps, w->list, w->cells, w->row_sums, w->heap, w->carried};
        for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
            free(buffers[i].data);
    }
    free(c.spaces);
    return done;
}

/* The same for tasks that reserve memory as they go. */
static bool run_tasks(const so_team *team, rows_task *task, const void *job, int64_t tasks) {
    return run_crew(team, (crew){task, job, .slots = slot_count(team, tasks)}, tasks);
}
