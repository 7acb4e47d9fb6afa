/* The benchmark's floor: a loop that reads the rows which a kernel gathers, and does next to nothing else. */
#pragma once

#include "message.h"

typedef struct {
    so_side side;
    int64_t count, width, tasks;
    uint16_t *checksums; /* [tasks] */
} read_job;

STAGE u16v read_items(const stored_t *source, int64_t count) {
    u16v bits = {0};
    if (count < LANES)
        return (u16v)load_items(source, count, sizeof *source);
    memcpy(&bits, source, LANES * sizeof *source);
    return bits;
}

STAGE u16v read_range(so_side side, int64_t width, int64_t begin, int64_t end) {
    u16v bits = {0};
    for (int64_t e = begin; e < end; e++) {
        const stored_t *row = side_row(&side, e);
        u16v own = width % LANES ? read_items(row + width - width % LANES, width % LANES) : (u16v){0};
        if (side.prefetch)
            prefetch_row(&side, e, width);
        _Pragma("GCC unroll 4") for (int64_t k = 0; k + LANES <= width; k += LANES) own ^=
            read_items(row + k, LANES);
        bits ^= own;
    }
    return bits;
}

static void read_task(const void *job_, int64_t task) {
    read_job job = *(const read_job *)job_;
    const int64_t begin = part_start(job.count, job.tasks, task),
                  end = part_start(job.count, job.tasks, task + 1);
    stop_prefetch_at_end(&job.side, &job.side, end, job.count);
    /* A loop of unknown length would cost more than the reading of a short row. */
    const u16v bits = job.width == LANES       ? read_range(job.side, LANES, begin, end)
                      : job.width == 2 * LANES ? read_range(job.side, 2 * LANES, begin, end)
                      : job.width == 4 * LANES ? read_range(job.side, 4 * LANES, begin, end)
                                               : read_range(job.side, job.width, begin, end);
    uint16_t checksum = 0;
    for (size_t i = 0; i < sizeof bits / sizeof checksum; i++)
        checksum ^= bits[i];
    job.checksums[task] = checksum;
}

static uint16_t read_rows(const so_team *team, const so_side *side, int64_t count, int64_t width) {
    uint16_t checksums[MAX_TASKS] = {0}, checksum = 0;
    read_job job = {*side, count, width, task_count((double)count * (2 + (double)width / LANES)), checksums};
    choose_prefetch(&job.side, count);
    team->run(read_task, &job, job.tasks);
    for (int64_t task = 0; task < job.tasks; task++)
        checksum ^= checksums[task];
    return checksum;
}
