/* Slices for rows that share no indices. Each row is cut into segments: runs of entries within one band of
 * columns. Sorted by band and then by length, they make slices with little padding. */
#pragma once

#include "slice_writer.h"

enum {
    /* A band of x. Narrower ones miss L1 less, but cut rows into more segments. */
    BAND_BYTES = 32 << 10,
    CACHED_BAND_BITS = __builtin_ctz(BAND_BYTES / sizeof(stored_t)),
    NEAR_BAND_BITS = 16,
    ONE_BAND_BITS = 8 * sizeof(index_t) - 1,
    MAX_BANDS = 256,
    /* Segments that are sorted together. A window with more goes over its bands again. */
    MAX_SEGMENTS = 1 << 15,
    /* Entries of a row that are searched for runs together. */
    RUN_TILE = 1024,
    /* A band's headers and padding cost as much as this many segments. */
    BAND_SEGMENTS = 4 * SLICE,
    /* What repays one more segment: look-ups that no longer miss L1, or indices that shrink to 16 bits. */
    REPAYING_MISSES = 2,
    REPAYING_OFFSETS = 4,
    /* Look-ups that are tried on a model of L1, which has this many lines. */
    SAMPLED_ENTRIES = 1536,
    MODEL_LINES = 512,
    LINE_ITEMS = CACHE_LINE / sizeof(stored_t),
};

typedef struct {
    index_t begin;
    uint16_t row, class; /* Its band times LONGEST_SEGMENT, plus how much shorter than that it is. */
} segment;

/* A task's scratch memory. */
typedef struct {
    int32_t ends[MAX_BANDS * LONGEST_SEGMENT]; /* Of each class, in `order`. */
    uint16_t order[MAX_SEGMENTS];
    segment segments[MAX_SEGMENTS];
} segment_table;

/* `count` bands of 2^bits columns, from the column `low`. */
typedef struct {
    int64_t low, count;
    int bits;
} banding;

STAGE int64_t band_of(banding bands, int64_t column) { return (column - bands.low) >> bands.bits; }

STAGE banding bands_over(int64_t low, int64_t high, int bits) {
    return (banding){low, ((high - low) >> bits) + 1, bits};
}

/* What a window's rows would cost, scaled up from a sample of them. */
typedef struct {
    double entries, misses, segments; /* Those of the segments that the bands add. */
    int64_t bands;                    /* Those that hold entries. */
} estimate;

/* There are at most MAX_BANDS bands. */
KERNEL estimate estimate_for(const writer *w, const uint16_t *rows, int64_t count, banding bands) {
    index_t model[MODEL_LINES];
    bool is_used[MAX_BANDS] = {0};
    memset(model, -1, sizeof model);
    int64_t entries = 0, sampled = 0, misses = 0, cuts = 0, used = 0;
    for (int64_t i = 0; i < count; entries += row_length(w, rows[i++])) {
        if (sampled >= SAMPLED_ENTRIES)
            continue;
        const index_t *indices = w->indices + w->indptr[rows[i]];
        const int64_t length = smaller(row_length(w, rows[i]), 16 * SAMPLED_ENTRIES);
        for (int64_t e = 0, before = band_of(bands, indices[0]); e < length; e++) {
            const int64_t band = band_of(bands, indices[e]), line = (uint64_t)indices[e] / LINE_ITEMS;
            misses += model[line & (MODEL_LINES - 1)] != line;
            model[line & (MODEL_LINES - 1)] = (index_t)line;
            cuts += band != before;
            is_used[before = band] = true;
        }
        sampled += length;
    }
    for (int64_t band = 0; band < bands.count; band++)
        used += is_used[band];
    const double scale = (double)entries / (double)sampled;
    return (estimate){(double)entries, scale * (double)misses,
                      scale * (double)cuts + (double)(BAND_SEGMENTS * (used - 1)), used};
}

/* Bands that fit L1, if the misses that they save repay their segments; or else bands for 16-bit offsets, on
 * like terms; or else one. */
static banding choose_bands(const writer *w, const uint16_t *rows, int64_t count) {
    int64_t low = 0, high = w->columns - 1;
    if (high >> NEAR_BAND_BITS >= MAX_BANDS) {
        low = high, high = 0;
        for (int64_t e = w->indptr[rows[0]]; e < w->indptr[rows[count - 1] + 1]; e++)
            low = smaller(low, w->indices[e]), high = larger(high, w->indices[e]);
    }
    const banding cached = bands_over(low, high, CACHED_BAND_BITS),
                  near = bands_over(low, high, NEAR_BAND_BITS);
    if (2 * (high - low) > 3 << CACHED_BAND_BITS && cached.count <= MAX_BANDS) {
        const estimate cost = estimate_for(w, rows, count, cached);
        const int64_t first_reads = smaller(cost.bands << CACHED_BAND_BITS, high - low) / LINE_ITEMS;
        if (REPAYING_MISSES * cost.segments < cost.misses - (double)first_reads)
            return cached;
    }
    if (near.count == 1)
        return near;
    const estimate cost = near.count <= MAX_BANDS ? estimate_for(w, rows, count, near) : (estimate){0};
    return REPAYING_OFFSETS * cost.segments < cost.entries ? near : bands_over(0, high, ONE_BAND_BITS);
}

STAGE int64_t length_of(int64_t class) { return LONGEST_SEGMENT - class % LONGEST_SEGMENT; }

/* Unused lanes add nothing to the first row of the window. */
STAGE void fill_slice(const writer w, const segment_table *table, int64_t first, int64_t end, record r,
                      record_kind kind, char *slice) {
    for (int64_t lane = 0; lane < smaller(SLICE, end - first); lane++) {
        const segment s = table->segments[table->order[first + lane]];
        ((uint16_t *)slice)[lane] = s.row;
        char *step = slice + ROWS_BYTES;
        for (int64_t e = s.begin; e < s.begin + length_of(s.class); e++, step += step_bytes(kind)) {
            if (kind == NEAR_STEPS)
                ((uint16_t *)step)[lane] = (uint16_t)(w.indices[e] - r.base);
            else
                ((index_t *)step)[lane] = w.indices[e];
            ((stored_t *)(step + SLICE * lane_index_bytes(kind)))[lane] = value_at(&w, e);
        }
    }
}

/* A record for each band and number of steps. */
static void add_sorted(writer *w, segment_table *table, int64_t count, banding bands) {
    const int64_t classes = bands.count * LONGEST_SEGMENT;
    int32_t *ends = memset(table->ends, 0, (size_t)classes * sizeof *ends);
    for (int64_t i = 0; i < count; i++)
        ends[table->segments[i].class]++;
    for (int64_t class = 1; class < classes; class ++)
        ends[class] += ends[class - 1];
    if (w->bytes) {
        for (int64_t i = count - 1; i >= 0; i--)
            table->order[--ends[table->segments[i].class]] = (uint16_t)i;
        memmove(ends, ends + 1, (size_t)(classes - 1) * sizeof *ends);
        ends[classes - 1] = (int32_t)count;
    }
    const record_kind kind = bands.bits > NEAR_BAND_BITS ? FAR_STEPS : NEAR_STEPS;
    for (int64_t class = 0, next = 0; class < classes; class ++) {
        if (next >= ends[class])
            continue;
        const int64_t band = class / LONGEST_SEGMENT, end = ends[(band + 1) * LONGEST_SEGMENT - 1];
        const record r = {bands.low + (band << bands.bits), kind, (int32_t)length_of(class),
                          (int32_t)ceil_div(ends[class] - next, SLICE)};
        const int64_t slice_bytes = ROWS_BYTES + r.steps * step_bytes(kind);
        char *body = add_record(w, r, r.slices * slice_bytes);
        for (int64_t i = 0; body && i < r.slices; i++)
            fill_slice(*w, table, next + i * SLICE, end, r, kind, body + i * slice_bytes);
        next = smaller(next + r.slices * SLICE, end);
    }
}

/* The end of each run of entries within one band, for at most RUN_TILE entries. Returns how many there are.
 */
STAGE int64_t find_runs(const index_t *indices, int64_t begin, int64_t end, banding bands, index_t *ends) {
    int64_t count = 0;
    /* Every entry is written, and overwritten unless it ends a run, which needs no branch. */
    for (int64_t e = begin + 1, before = band_of(bands, indices[begin]); bands.count > 1 && e < end; e++) {
        const int64_t band = band_of(bands, indices[e]);
        ends[count] = (index_t)e;
        count += band != before;
        before = band;
    }
    ends[count] = (index_t)end;
    return count + 1;
}

/* For some rows of a window, none of them empty. */
static void add_segments(writer *w, segment_table *table, const uint16_t *rows, int64_t count) {
    const banding bands = choose_bands(w, rows, count);
    const index_t *indices = w->indices;
    index_t ends[RUN_TILE];
    int64_t made = 0;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t e = w->indptr[rows[i]], end = w->indptr[rows[i] + 1]; e < end;) {
            if (made > MAX_SEGMENTS - RUN_TILE)
                add_sorted(w, table, made, bands), made = 0;
            const int64_t runs = find_runs(indices, e, smaller(e + RUN_TILE, end), bands, ends);
            for (int64_t run = 0; run < runs; e = ends[run++]) {
                const int64_t first_class = band_of(bands, indices[e]) * LONGEST_SEGMENT;
                for (; ends[run] - e > LONGEST_SEGMENT; e += LONGEST_SEGMENT)
                    table->segments[made++] = (segment){(index_t)e, rows[i], (uint16_t)first_class};
                const int64_t class = first_class + LONGEST_SEGMENT - (ends[run] - e);
                table->segments[made++] = (segment){(index_t)e, rows[i], (uint16_t)class};
            }
        }
    }
    add_sorted(w, table, made, bands);
}
