/* Marks a pattern's entries in a bitmap. */
#include "plan.h"

#include <stdatomic.h>

enum { ENTRY_CYCLES = 3 };

typedef struct {
    const so_bitmap *bitmap;
    int64_t tasks;
    atomic_bool *is_unsorted;
} marking;

static void mark_rows(const void *job_, int64_t task) {
    const marking *job = job_;
    const so_rows pattern = job->bitmap->pattern;
    const int64_t end = part_start(pattern.rows, job->tasks, task + 1);
    for (int64_t row = part_start(pattern.rows, job->tasks, task); row < end; row++) {
        uint64_t *words = job->bitmap->words + row * words_of(&pattern);
        memset(words, 0, (size_t)words_of(&pattern) * sizeof *words);
        for (int32_t e = pattern.indptr[row], previous = -1; e < pattern.indptr[row + 1]; e++) {
            const int32_t column = pattern.indices[e];
            if (column <= previous) {
                *job->is_unsorted = true;
                return;
            }
            words[column / WORD_BITS] |= UINT64_C(1) << column % WORD_BITS;
            previous = column;
        }
    }
}

bool so_mark_entries(const so_team *team, const so_bitmap *bitmap) {
    atomic_bool is_unsorted = false;
    const double entries = bitmap->pattern.indptr[bitmap->pattern.rows];
    const marking job = {bitmap, task_count(ENTRY_CYCLES * entries), &is_unsorted};
    return team->run(mark_rows, &job, job.tasks) && !is_unsorted;
}
