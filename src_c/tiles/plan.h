/* A pattern cut into tiles. It says nothing of the values, which kernels read where they lie.
 *
 * Rows go in strips and columns in bands, and a tile is what a strip has in a band. Its entries are listed in
 * segments: runs of adjacent entries of one row. Where BLOCK_ROWS neighbouring rows have a run of columns in
 * common, their segments make a block, which kernels treat as a dense matrix. */
#pragma once

#include "common/team.h"

enum {
    STRIP_ROWS = 64,
    BLOCK_ROWS = 4,
    /* A column within its band fits a byte. */
    MAX_BAND = 256,
    /* Strips that share a packed band of the dense operand. More spread its cost; fewer leave L2 to the
       values. */
    RANGE_STRIPS = 24,
};

/* Compressed rows with 32-bit indices. */
typedef struct {
    const int32_t *indptr;  /* [rows + 1] */
    const int32_t *indices; /* [indptr[rows]], each below `columns` */
    int64_t rows, columns;
} so_rows;

typedef struct {
    int32_t start; /* The position of its first entry. */
    uint16_t count;
    uint8_t row;   /* Within the strip. */
    bool is_first; /* Every row has one first segment, which may be empty. */
} so_segment;

/* The segments of its blocks come first. Each block, and then each other segment, has `count` offsets. */
typedef struct {
    int64_t first_segment;
    int32_t first_offset, band;
    int32_t blocks, singles;
} so_tile;

typedef struct {
    int64_t tiles, segments, offsets;
} so_tally;

typedef struct {
    so_rows pattern;
    int64_t band;         /* Its width, at most MAX_BAND. */
    so_tally *before;     /* [strips + 1]: what the strips before each hold */
    so_tile *tiles;       /* Each strip has at least one, in the order of their bands. */
    so_segment *segments; /* Followed by PLAN_PADDING empty ones. */
    uint8_t *offsets;     /* Columns within their band, followed by PLAN_PADDING zeros. */
} so_plan;

/* How far beyond the last segment, and the last offset, kernels may read. */
enum { PLAN_PADDING = 16 };

static inline int64_t strips_of(const so_rows *pattern) { return ceil_div(pattern->rows, STRIP_ROWS); }

static inline int64_t rows_before(const so_rows *pattern, int64_t strip) {
    return smaller(strip * STRIP_ROWS, pattern->rows);
}

static inline int64_t entries_before(const so_rows *pattern, int64_t strip) {
    return pattern->indptr[rows_before(pattern, strip)];
}

typedef enum {
    SO_NARROW_PRODUCT,     /* A panel's rows fill at most two cache lines. */
    SO_WIDE_PRODUCT,       /* They are longer. */
    SO_TRANSPOSED_PRODUCT, /* Other kernels would need transposed copies of the dense operand and result. */
} so_tile_use;

/* Whether tiles beat the kernels of src_c/products, judged from a small sample of the rows. */
bool so_tiles_pay(const so_rows *, so_tile_use);
/* How wide its bands should be, for panels with rows of that many bytes. */
int64_t so_band_for(const so_rows *, int64_t row_bytes);
/* Fills in `before`, given the pattern and the band. Returns false unless every row's columns rise. */
bool so_measure_tiles(const so_team *, so_plan *);
/* Fills in the rest of a measured plan. */
void so_cut_tiles(const so_team *, const so_plan *);

/* For mv: a bit for each item of the matrix, set where it has an entry. */
typedef struct {
    so_rows pattern;
    uint64_t *words; /* [rows][words_of(pattern)] */
} so_bitmap;

static inline int64_t words_of(const so_rows *pattern) { return ceil_div(pattern->columns, WORD_BITS); }

/* `density` is the least share of entries at which it does. */
bool so_bitmap_pays(const so_rows *, double density);
/* Fills in the words. Returns false, with some of them filled in, unless every row's columns rise. */
bool so_mark_entries(const so_team *, const so_bitmap *);

enum { OFFSET_GROUP = 8 };

/* For mv: a byte for each entry. A row's entries go in groups of OFFSET_GROUP, and a byte is its entry's
 * column less that of the entry before the group, if the row has one. Where that does not fit, the group's
 * bytes are all 0, and kernels read the pattern's indices. */
typedef struct {
    so_rows pattern;
    uint8_t *bytes; /* [entries + OFFSET_GROUP] */
} so_offsets;

bool so_offsets_pay(const so_rows *);
void so_encode_offsets(const so_team *, const so_offsets *);
