/* Decides which patterns get tiles or a bitmap, and how wide their bands are. */
#include "plan.h"

#include <math.h>

enum {
    SAMPLED_STRIPS = 8,
    /* Bands that a sample can tell apart. */
    SEEN_BANDS = 1024,
    /* A band's panel should fit in this much of L1. A wider one spills, but is taken to get long segments. */
    PANEL_BYTES = 32 << 10,
    BAND_STEP = 64,
    GOOD_SEGMENT_ENTRIES = 18,
    /* Tasks are cut by strips, so threads would idle with fewer, or if one had more times the mean's entries.
     */
    MIN_STRIPS = 4,
    MAX_IMBALANCE = 3,
    /* With shorter rows, the detour of the sums through a buffer costs more than tiles save. */
    MIN_ROW_ENTRIES = 48,
    /* A bitmap's cost follows the matrix's size, and beats that of indices if one item in so many is an
       entry. */
    BITMAP_ITEMS_PER_ENTRY = 4,
    /* Shorter rows are faster side by side; with longer ones, the vector leaves L2. */
    MIN_BITMAP_COLUMNS = 128,
    MAX_BITMAP_COLUMNS = 1 << 16,
};

/* The entries that must share the cost of a segment, and of packing a dense row. Narrow rows need more, since
 * other kernels find them in the cache too. */
static const struct {
    double segment, packed_row;
} min_entries[] = {[SO_NARROW_PRODUCT] = {17, 40}, [SO_WIDE_PRODUCT] = {10, 6}};

/* What a product costs beside its entries, for each of them: segments, and rows of the dense operand to pack.
 */
typedef struct {
    double segments, packed_rows;
} overhead;

/* Adds the strip's runs of entries within a band, and the bands that it touches. */
static void sample_strip(const so_rows *pattern, int64_t strip, int64_t band, int64_t *runs, int64_t *bands) {
    bool is_seen[SEEN_BANDS] = {0};
    for (int64_t row = rows_before(pattern, strip); row < rows_before(pattern, strip + 1); row++) {
        for (int64_t e = pattern->indptr[row], limit = 0; e < pattern->indptr[row + 1]; e++) {
            if (pattern->indices[e] < limit)
                continue;
            const int64_t number = pattern->indices[e] / band;
            ++*runs;
            *bands += !is_seen[number % SEEN_BANDS];
            is_seen[number % SEEN_BANDS] = true;
            limit = (number + 1) * band;
        }
    }
}

static overhead sampled_overhead(const so_rows *pattern, int64_t band) {
    const int64_t strips = strips_of(pattern), samples = smaller(strips, SAMPLED_STRIPS);
    int64_t runs = 0, bands = 0, entries = 1;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t strip = (2 * i + 1) * strips / (2 * samples);
        sample_strip(pattern, strip, band, &runs, &bands);
        entries += entries_before(pattern, strip + 1) - entries_before(pattern, strip);
    }
    const double for_each_tile = (double)(bands * band) / (double)entries;
    const double for_each_range = (double)ceil_div(strips, RANGE_STRIPS) * (double)pattern->columns /
                                  (double)entries_before(pattern, strips);
    return (overhead){(double)runs / (double)entries, fmin(for_each_tile, for_each_range)};
}

int64_t so_band_for(const so_rows *pattern, int64_t row_bytes) {
    int64_t band = smaller(PANEL_BYTES / row_bytes / BAND_STEP * BAND_STEP, MAX_BAND);
    while (band < MAX_BAND && sampled_overhead(pattern, band).segments * GOOD_SEGMENT_ENTRIES > 1)
        band += BAND_STEP;
    return band;
}

static bool is_balanced(const so_rows *pattern) {
    const int64_t strips = strips_of(pattern),
                  most = MAX_IMBALANCE * entries_before(pattern, strips) / strips;
    for (int64_t strip = 0; strip < strips; strip++) {
        if (entries_before(pattern, strip + 1) - entries_before(pattern, strip) > most)
            return false;
    }
    return true;
}

bool so_tiles_pay(const so_rows *pattern, so_tile_use use) {
    const int64_t entries = pattern->indptr[pattern->rows];
    const bool is_large = strips_of(pattern) >= MIN_STRIPS && entries >= MIN_ROW_ENTRIES * pattern->rows;
    if (!entries || !(is_large || use == SO_TRANSPOSED_PRODUCT) || !is_balanced(pattern))
        return false;
    const overhead cost = sampled_overhead(pattern, MAX_BAND);
    if (use != SO_TRANSPOSED_PRODUCT)
        return cost.segments * min_entries[use].segment <= 1 &&
               cost.packed_rows * min_entries[use].packed_row <= 1;
    /* In units of a packed row: a segment costs 2, a row of a transposed copy 4, and tiles save 1/4 an entry.
     */
    const double copied_rows = (double)(pattern->rows + pattern->columns) / (double)entries;
    return 2 * cost.segments + cost.packed_rows <= 4 * copied_rows + 0.25;
}

bool so_bitmap_pays(const so_rows *pattern) {
    return pattern->columns >= MIN_BITMAP_COLUMNS && pattern->columns <= MAX_BITMAP_COLUMNS &&
           pattern->rows * pattern->columns <=
               (int64_t)BITMAP_ITEMS_PER_ENTRY * pattern->indptr[pattern->rows];
}
