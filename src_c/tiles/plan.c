/* Cuts a pattern into tiles: one walk over each strip counts them, and a second writes them. */
#include "plan.h"

#include <stdatomic.h>

enum {
    /* A shorter run saves less as a block than the extra segments on either side of it cost. */
    MIN_BLOCK_COLUMNS = 12,
    ENTRY_CYCLES = 4,
};

/* A strip's entries in one band. Beside a block, a row has a single segment before it and one after. */
typedef struct {
    so_segment in_blocks[STRIP_ROWS], singles[2 * STRIP_ROWS];
    int32_t blocks, single_count, offset_count;
} tile_segments;

static void add_single(tile_segments *tile, int row, int32_t start, int32_t end) {
    tile->singles[tile->single_count++] = (so_segment){start, (uint16_t)(end - start), (uint8_t)row, false};
    tile->offset_count += end - start;
}

/* The length of the run that all rows share from the last of their first columns on, and where it starts. */
static int32_t shared_run(const int32_t *indices, const int32_t *begin, const int32_t *end, int32_t *starts) {
    int32_t column = 0, length = MAX_BAND;
    for (int r = 0; r < BLOCK_ROWS; r++) {
        if (end[r] - begin[r] < MIN_BLOCK_COLUMNS)
            return 0;
        column = (int32_t)larger(column, indices[begin[r]]);
    }
    for (int r = 0; r < BLOCK_ROWS; r++) {
        for (starts[r] = begin[r]; starts[r] < end[r] && indices[starts[r]] < column;)
            starts[r]++;
        int32_t same = 0;
        while (same < length && same < end[r] - starts[r] &&
               indices[starts[r] + same] == indices[starts[0] + same])
            same++;
        length = same;
    }
    return length < MIN_BLOCK_COLUMNS ? 0 : length;
}

static void find_segments(const int32_t *indices, const int32_t *begin, const int32_t *end,
                          tile_segments *tile) {
    tile->blocks = tile->single_count = tile->offset_count = 0;
    for (int first = 0; first < STRIP_ROWS; first += BLOCK_ROWS) {
        int32_t starts[BLOCK_ROWS];
        const int32_t shared = shared_run(indices, begin + first, end + first, starts);
        for (int r = 0, row = first; r < BLOCK_ROWS; r++, row++) {
            int32_t rest = begin[row];
            if (shared) {
                tile->in_blocks[tile->blocks * BLOCK_ROWS + r] =
                    (so_segment){starts[r], (uint16_t)shared, (uint8_t)row, false};
                if (starts[r] > rest)
                    add_single(tile, row, rest, starts[r]);
                rest = starts[r] + shared;
            }
            if (end[row] > rest)
                add_single(tile, row, rest, end[row]);
        }
        tile->blocks += shared > 0;
        tile->offset_count += shared;
    }
}

/* Segments of one length then follow each other, so the ends of their loops are predicted. */
static void sort_by_length(so_segment *segments, int count) {
    for (int i = 1; i < count; i++) {
        const so_segment next = segments[i];
        int at = i;
        for (; at && segments[at - 1].count < next.count; at--)
            segments[at] = segments[at - 1];
        segments[at] = next;
    }
}

typedef struct {
    so_tally at;
    bool has_begun[STRIP_ROWS];
} strip_writer;

static void write_tile(const so_plan *plan, int32_t band, tile_segments *tile, strip_writer *writer) {
    const int in_blocks = tile->blocks * BLOCK_ROWS;
    uint8_t *offsets = plan->offsets + writer->at.offsets;
    plan->tiles[writer->at.tiles] =
        (so_tile){writer->at.segments, (int32_t)writer->at.offsets, band, tile->blocks, tile->single_count};
    sort_by_length(tile->singles, tile->single_count);
    for (int i = 0; i < in_blocks + tile->single_count; i++) {
        so_segment segment = i < in_blocks ? tile->in_blocks[i] : tile->singles[i - in_blocks];
        segment.is_first = !writer->has_begun[segment.row];
        writer->has_begun[segment.row] = true;
        plan->segments[writer->at.segments + i] = segment;
        if (i < in_blocks && i % BLOCK_ROWS)
            continue;
        const int32_t *columns = plan->pattern.indices + segment.start, base = band * (int32_t)plan->band;
        for (int e = 0; e < segment.count; e++)
            *offsets++ = (uint8_t)(columns[e] - base);
    }
}

/* Adds the strip's tiles to the writer's tally, and writes them too if `writes`. The columns must rise. */
static void walk_strip(const so_plan *plan, int64_t strip, bool writes, strip_writer *writer) {
    const int32_t *indptr = plan->pattern.indptr + strip * STRIP_ROWS, *indices = plan->pattern.indices;
    const int64_t rows = smaller(STRIP_ROWS, plan->pattern.rows - strip * STRIP_ROWS);
    int32_t begin[STRIP_ROWS] = {0}, end[STRIP_ROWS] = {0};
    memcpy(end, indptr, (size_t)rows * sizeof *end);
    for (bool is_first = true;; is_first = false) {
        int64_t column = INT64_MAX;
        for (int r = 0; r < rows; r++)
            column = end[r] < indptr[r + 1] ? smaller(column, indices[end[r]]) : column;
        if (column == INT64_MAX && !is_first)
            return;
        const int64_t band = column == INT64_MAX ? 0 : column / plan->band, limit = (band + 1) * plan->band;
        for (int r = 0; r < rows; r++) {
            int32_t e = begin[r] = end[r];
            while (e < indptr[r + 1] && indices[e] < limit)
                e++;
            end[r] = e;
        }
        tile_segments tile;
        find_segments(indices, begin, end, &tile);
        for (int r = 0; is_first && r < rows; r++) {
            if (indptr[r] == indptr[r + 1])
                add_single(&tile, r, 0, 0);
        }
        if (writes)
            write_tile(plan, (int32_t)band, &tile, writer);
        writer->at.tiles++;
        writer->at.segments += tile.blocks * BLOCK_ROWS + tile.single_count;
        writer->at.offsets += tile.offset_count;
    }
}

static bool columns_rise(const so_rows *pattern, int64_t strip) {
    bool falls = false;
    for (int64_t row = rows_before(pattern, strip); row < rows_before(pattern, strip + 1); row++) {
        for (int64_t e = pattern->indptr[row] + 1, end = pattern->indptr[row + 1]; e < end; e++)
            falls |= pattern->indices[e] <= pattern->indices[e - 1];
    }
    return !falls;
}

typedef struct {
    const so_plan *plan;
    int64_t tasks;
    atomic_bool *is_unsorted; /* NULL in the walk that writes. */
} planning;

static void plan_strips(const void *job_, int64_t task) {
    const planning *job = job_;
    const so_plan *plan = job->plan;
    const int64_t strips = strips_of(&plan->pattern), end = part_start(strips, job->tasks, task + 1);
    for (int64_t strip = part_start(strips, job->tasks, task); strip < end; strip++) {
        strip_writer writer = {0};
        if (!job->is_unsorted) {
            writer.at = plan->before[strip];
            walk_strip(plan, strip, true, &writer);
        } else if (!*job->is_unsorted && columns_rise(&plan->pattern, strip)) {
            walk_strip(plan, strip, false, &writer);
            plan->before[strip + 1] = writer.at;
        } else {
            *job->is_unsorted = true;
        }
    }
}

static bool plan_all_strips(const so_team *team, const so_plan *plan, atomic_bool *is_unsorted) {
    const double cycles = ENTRY_CYCLES * (double)plan->pattern.indptr[plan->pattern.rows];
    const planning job = {plan, smaller(task_count(cycles), strips_of(&plan->pattern)), is_unsorted};
    return team->run(plan_strips, &job, job.tasks);
}

bool so_measure_tiles(const so_team *team, so_plan *plan) {
    atomic_bool is_unsorted = false;
    if (!plan_all_strips(team, plan, &is_unsorted) || is_unsorted)
        return false;
    plan->before[0] = (so_tally){0};
    for (so_tally *tally = plan->before; tally < plan->before + strips_of(&plan->pattern); tally++) {
        tally[1].tiles += tally->tiles;
        tally[1].segments += tally->segments;
        tally[1].offsets += tally->offsets;
    }
    return true;
}

void so_cut_tiles(const so_team *team, const so_plan *plan) {
    const so_tally total = plan->before[strips_of(&plan->pattern)];
    memset(plan->segments + total.segments, 0, PLAN_PADDING * sizeof *plan->segments);
    memset(plan->offsets + total.offsets, 0, PLAN_PADDING);
    plan_all_strips(team, plan, NULL);
}
