/* How kernels use threads: they cut their work into tasks and hand them to the team.
 *
 * The cut depends on the problem alone, never on the number of threads, so results repeat bit for bit. */
#pragma once

#include "base.h"

typedef void so_task(const void *job, int64_t task);

typedef struct {
    /* Calls task(job, i) once for each i in [0, tasks), in any order, and returns when all are done. */
    void (*run)(so_task *task, const void *job, int64_t tasks);
    /* For the few kernels whose result does not depend on their cut. */
    int (*size)(void);
} so_team;

enum {
    /* Below this, waking a second thread costs more than it saves. */
    PARALLEL_CYCLES = 12000,
    /* Smaller tasks balance better; larger ones spend less on being claimed. */
    TASK_CYCLES = 30000,
    /* Enough to balance a large server, and bounds the scratch memory kept for each task. */
    MAX_TASKS = 512,
};

/* How many tasks to make of work that takes one core about `cycles`. Even, so that two threads tie. */
static inline int64_t task_count(double cycles) {
    if (cycles < PARALLEL_CYCLES)
        return 1;
    return cycles >= (double)TASK_CYCLES * MAX_TASKS ? MAX_TASKS
                                                     : 2 + 2 * (int64_t)(cycles / (2 * TASK_CYCLES));
}
