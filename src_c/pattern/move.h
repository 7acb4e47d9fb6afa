/* Moves items of any dtype: by an order, or from one layout to another. */
#pragma once

#include "common/rows.h"
#include "items.h"

typedef struct {
    const char *source;
    const index_t *order;
    int64_t count, tasks;
    int item_bytes;
    char *target;
} take_job;

STAGE void take_items(take_job job, int64_t task, int size) {
    const int64_t end = part_start(job.count, job.tasks, task + 1);
    for (int64_t i = part_start(job.count, job.tasks, task); i < end; i++)
        move_item(job.target, i, job.source, job.order[i], size);
}

static void take_task(const void *job_, int64_t task) {
    const take_job *job = job_;
    WITH_ITEM_BYTES(job->item_bytes, take_items, *job, task);
}

static void take(const so_team *team, const void *source, const void *order, int64_t count, int item_bytes,
                 void *target) {
    const take_job job = {source, order, count, task_count(3.0 * (double)count), item_bytes, target};
    team->run(take_task, &job, job.tasks);
}

typedef struct {
    const char *source;
    char *target;
    int64_t bytes, tasks;
} bytes_job;

static void copy_bytes_task(const void *job_, int64_t task) {
    const bytes_job *job = job_;
    const int64_t lines = ceil_div(job->bytes, CACHE_LINE),
                  begin = part_start(lines, job->tasks, task) * CACHE_LINE;
    const int64_t end = smaller(part_start(lines, job->tasks, task + 1) * CACHE_LINE, job->bytes);
    memcpy(job->target + begin, job->source + begin, (size_t)(end - begin));
}

static void copy_bytes(const so_team *team, const void *source, int64_t bytes, void *target) {
    const bytes_job job = {source, target, bytes, task_count((double)bytes / 16)};
    team->run(copy_bytes_task, &job, job.tasks);
}

/* A transposing copy goes tile by tile, so that the cache lines it opens on either side are used up. Few
 * columns, because with a power-of-two stride they all compete for one set of the cache. */
enum { TILE_ROWS = 128, TILE_COLUMNS = 8 };

typedef struct {
    const char *source;
    char *target;
    int64_t from[2], to[2]; /* Byte strides. */
    int64_t rows, columns, tasks;
    int item_bytes;
} copy_job;

/* A full tile whose target rows are contiguous is unrolled. */
STAGE void copy_tile(copy_job job, int64_t rows, int64_t columns, int size) {
    for (int64_t i = 0; i < rows; i++, job.source += job.from[0], job.target += job.to[0]) {
        if (columns == TILE_COLUMNS && job.to[1] == size) {
            UNROLL for (int64_t j = 0; j < TILE_COLUMNS; j++)
                memcpy(job.target + j * size, job.source + j * job.from[1], (size_t)size);
        } else {
            for (int64_t j = 0; j < columns; j++)
                memcpy(job.target + j * job.to[1], job.source + j * job.from[1], (size_t)size);
        }
    }
}

static void copy_task(const void *job_, int64_t task) {
    const copy_job *job = job_;
    const int64_t across = ceil_div(job->columns, TILE_COLUMNS),
                  tiles = ceil_div(job->rows, TILE_ROWS) * across;
    for (int64_t t = part_start(tiles, job->tasks, task); t < part_start(tiles, job->tasks, task + 1); t++) {
        const int64_t i = t / across * TILE_ROWS, j = t % across * TILE_COLUMNS;
        const int64_t rows = smaller(TILE_ROWS, job->rows - i),
                      columns = smaller(TILE_COLUMNS, job->columns - j);
        copy_job tile = *job;
        tile.source += i * job->from[0] + j * job->from[1];
        tile.target += i * job->to[0] + j * job->to[1];
        WITH_ITEM_BYTES(job->item_bytes, copy_tile, tile, rows, columns);
    }
}

static void copy(const so_team *team, const void *source, const int64_t from[2], int64_t rows,
                 int64_t columns, int item_bytes, void *target, const int64_t to[2]) {
    const int64_t tasks = task_count(2.0 * (double)rows * (double)columns);
    const copy_job job = {source,  target, {from[0], from[1]}, {to[0], to[1]}, rows,
                          columns, tasks,  item_bytes};
    team->run(copy_task, &job, tasks);
}
