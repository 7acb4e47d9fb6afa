/* Decides which patterns get tiles, a bitmap or offsets, and how wide their bands are. */
#include "plan.h"

enum {
    /* The sample: every few rows of a few ranges of strips. The step is odd, so as to fall out of step with
       blocks. */
    SAMPLED_RANGES = 5,
    SAMPLED_STRIPS = RANGE_STRIPS / 2, /* Ranges are often cut, to give threads more tasks. */
    ROW_STEP = 7,
    /* Bands that a sample can tell apart. */
    SEEN_BANDS = 1024,
    /* A band's panel should fit in this much of L1. A wider one spills, but is taken to get long segments. */
    PANEL_BYTES = 24 << 10,
    BAND_STEP = 64,
    MIN_BAND = 128,
    /* What a segment should read of the panel. */
    GOOD_SEGMENT_BYTES = 4608,
    /* Tasks are cut by strips, so threads would idle with fewer, or if one had more times the mean's entries.
     */
    MIN_STRIPS = 4,
    MAX_IMBALANCE = 3,
    /* With shorter rows, the detour of the sums through a buffer costs more than tiles save. */
    MIN_ROW_ENTRIES = 64,
    /* With entries further apart, the offsets of too many groups would not fit a byte. */
    OFFSET_ITEMS_PER_ENTRY = 20,
    /* Shorter rows spend more on their ends than offsets save. */
    MIN_OFFSET_ROW_ENTRIES = 32,
    /* Shorter rows are faster side by side; with longer ones, the vector leaves L2. */
    MIN_BITMAP_COLUMNS = 384,
    MAX_MV_COLUMNS = 1 << 16,
    /* Each band or group of offsets in a row is one addition to its sums. Longer chains lose accuracy. */
    MOST_ROW_ADDITIONS = 1024,
};

/* The entries that must share the cost of a segment, and of packing a dense row. Narrow rows need more, since
 * other kernels find them in the cache too. */
static const struct {
    double segment, packed_row;
} min_entries[] = {[SO_NARROW_PRODUCT] = {17, 40}, [SO_WIDE_PRODUCT] = {12, 16}};

/* What a product costs beside its entries, for each of them: segments, and rows of the dense operand to pack.
 */
typedef struct {
    double segments, packed_rows;
} overhead;

typedef struct {
    int64_t entries, runs, bands;
} sample;

/* Counts the runs of entries within a band, and the bands that they touch. */
static sample sample_rows(const so_rows *pattern, int64_t first, int64_t end, int64_t band) {
    bool is_seen[SEEN_BANDS] = {0};
    sample found = {0};
    for (int64_t row = first; row < end; row += ROW_STEP) {
        found.entries += pattern->indptr[row + 1] - pattern->indptr[row];
        for (int64_t e = pattern->indptr[row], limit = 0; e < pattern->indptr[row + 1]; e++) {
            if (pattern->indices[e] < limit)
                continue;
            const int64_t number = pattern->indices[e] / band;
            found.runs++;
            found.bands += !is_seen[number % SEEN_BANDS];
            is_seen[number % SEEN_BANDS] = true;
            limit = (number + 1) * band;
        }
    }
    return found;
}

static overhead sampled_overhead(const so_rows *pattern, int64_t band) {
    const int64_t strips = strips_of(pattern), ranges = ceil_div(strips, SAMPLED_STRIPS);
    const int64_t samples = smaller(ranges, SAMPLED_RANGES);
    int64_t runs = 0, sampled_entries = 1, packed_rows = 0, entries = 1;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t range = (2 * i + 1) * ranges / (2 * samples);
        const int64_t first = rows_before(pattern, part_start(strips, ranges, range));
        const int64_t end = rows_before(pattern, part_start(strips, ranges, range + 1));
        const sample found = sample_rows(pattern, first, end, band);
        runs += found.runs, sampled_entries += found.entries;
        /* Where many bands look alike to the sample, or most lie in the rows that it skips, assume all. */
        const bool is_whole = found.bands < SEEN_BANDS / 2 && found.runs >= 2 * found.bands;
        packed_rows += is_whole ? smaller(found.bands * band, pattern->columns) : pattern->columns;
        entries += pattern->indptr[end] - pattern->indptr[first];
    }
    return (overhead){(double)runs / (double)sampled_entries, (double)packed_rows / (double)entries};
}

/* Whether a row may meet too many bands of that width. Its columns are taken to rise. */
static bool has_long_sums(const so_rows *pattern, int64_t band) {
    for (int64_t row = 0; pattern->columns > MOST_ROW_ADDITIONS * band && row < pattern->rows; row++) {
        const int64_t begin = pattern->indptr[row], end = pattern->indptr[row + 1];
        if (end - begin > MOST_ROW_ADDITIONS &&
            pattern->indices[end - 1] - pattern->indices[begin] > MOST_ROW_ADDITIONS * band)
            return true;
    }
    return false;
}

int64_t so_band_for(const so_rows *pattern, int64_t row_bytes) {
    int64_t band = smaller(larger(PANEL_BYTES / row_bytes / BAND_STEP * BAND_STEP, MIN_BAND), MAX_BAND);
    while (band < MAX_BAND &&
           (sampled_overhead(pattern, band).segments * GOOD_SEGMENT_BYTES > (double)row_bytes ||
            has_long_sums(pattern, band)))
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
    if (!entries || !(is_large || use == SO_TRANSPOSED_PRODUCT) || !is_balanced(pattern) ||
        has_long_sums(pattern, MAX_BAND))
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

bool so_bitmap_pays(const so_rows *pattern, double density) {
    return pattern->columns >= MIN_BITMAP_COLUMNS && pattern->columns <= MAX_MV_COLUMNS &&
           density * (double)(pattern->rows * pattern->columns) <= pattern->indptr[pattern->rows];
}

bool so_offsets_pay(const so_rows *pattern) {
    const int64_t entries = pattern->indptr[pattern->rows];
    bool pays = pattern->columns <= MAX_MV_COLUMNS && entries >= MIN_OFFSET_ROW_ENTRIES * pattern->rows &&
                pattern->rows * pattern->columns <= OFFSET_ITEMS_PER_ENTRY * entries;
    for (int64_t row = 0; pays && row < pattern->rows; row++)
        pays = pattern->indptr[row + 1] - pattern->indptr[row] <= MOST_ROW_ADDITIONS * OFFSET_GROUP;
    return pays;
}
