/* Writes a pattern's columns as a byte for each entry. */
#include "plan.h"

enum { ENTRY_CYCLES = 2 };

typedef struct {
    const so_offsets *offsets;
    int64_t tasks;
} encoding;

static void encode_rows(const void *job_, int64_t task) {
    const encoding *job = job_;
    const so_rows pattern = job->offsets->pattern;
    uint8_t *bytes = job->offsets->bytes;
    const int64_t end_row = part_start(pattern.rows, job->tasks, task + 1);
    for (int64_t row = part_start(pattern.rows, job->tasks, task); row < end_row; row++) {
        int32_t base = 0;
        for (int64_t first = pattern.indptr[row]; first < pattern.indptr[row + 1]; first += OFFSET_GROUP) {
            const int64_t end = smaller(first + OFFSET_GROUP, pattern.indptr[row + 1]);
            uint32_t all_bits = 0;
            for (int64_t e = first; e < end; e++) {
                all_bits |= (uint32_t)(pattern.indices[e] - base);
                bytes[e] = (uint8_t)(pattern.indices[e] - base);
            }
            if (all_bits > UINT8_MAX)
                memset(bytes + first, 0, (size_t)(end - first));
            base = pattern.indices[end - 1];
        }
    }
}

void so_encode_offsets(const so_team *team, const so_offsets *offsets) {
    const int64_t entries = offsets->pattern.indptr[offsets->pattern.rows];
    const encoding job = {offsets, task_count(ENTRY_CYCLES * (double)entries)};
    memset(offsets->bytes + entries, 0, OFFSET_GROUP);
    team->run(encode_rows, &job, job.tasks);
}
