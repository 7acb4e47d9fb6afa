/* How kernels use threads: they cut their work into tasks and hand them to the team.
 *
 * The cut depends on the problem alone, never on the number of threads, so results repeat bit for bit. */
#pragma once

#include "base.h"

typedef void so_task(const void *job, int64_t task);
typedef void so_slot_task(const void *job, int64_t task, int slot);

typedef struct {
    /* Calls task(job, i) once for each i in [0, tasks), in any order, and returns true when all are done.
     *
     * After Ctrl-C it skips the remaining tasks and returns false, as does every later run of the same call.
     * The kernel must then free its scratch and return, trusting nothing that the tasks should have written.
     * What it returns does not matter: the exception is pending, and the Cython side raises it. */
    bool (*run)(so_task *task, const void *job, int64_t tasks);
    /* The same on at most `slots` threads, for scratch that is kept for each thread. A task is given a slot
     * in [0, slots) that no other task has meanwhile. `slot_count` suggests how many. */
    bool (*run_in_slots)(so_slot_task *task, const void *job, int64_t tasks, int slots);
    /* For a task that can take longer than about 0.1 s: whether to return early, in which case its run
     * returns false. It costs a reading of the clock, so ask every 10 microseconds at most. */
    bool (*interrupted)(void);
    /* The number of threads, which may change at any time. A result must not depend on it. */
    int (*size)(void);
} so_team;

enum {
    /* Below this, waking a second thread costs more than it saves. */
    PARALLEL_CYCLES = 12000,
    /* Smaller tasks balance better; larger ones spend less on being claimed. */
    TASK_CYCLES = 30000,
    /* Enough to balance a large server, and bounds the scratch memory kept for each task. */
    MAX_TASKS = 512,
    /* About 30 ms. */
    LONGEST_TASK_CYCLES = 100000000,
};

/* How many tasks to make of work that takes one core about `cycles`. Even, so that two threads tie. */
static inline int64_t task_count(double cycles) {
    if (cycles < PARALLEL_CYCLES)
        return 1;
    return cycles >= (double)TASK_CYCLES * MAX_TASKS ? MAX_TASKS
                                                     : 2 + 2 * (int64_t)(cycles / (2 * TASK_CYCLES));
}

/* `task_count` for a kernel that keeps nothing for each task, and has `most` pieces of work. A huge job gets
 * more tasks, since Ctrl-C is noticed between them. */
static inline int64_t short_task_count(double cycles, int64_t most) {
    const double needed = cycles / LONGEST_TASK_CYCLES;
    return larger(task_count(cycles), needed < (double)most ? (int64_t)needed : most);
}

static inline int slot_count(const so_team *team, int64_t tasks) {
    return (int)larger(smaller(team->size(), tasks), 1);
}
