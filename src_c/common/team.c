/* The one OpenMP region, and the policy for how many threads enter it. */
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "runtime.h"

static int quota;
static atomic_int chosen;            /* By so_set_threads; 0 if never. */
static atomic_int limit_when_chosen; /* A lower OpenMP limit than this is threadpoolctl's doing. */
static bool forked;

/* libgomp's workers do not survive a fork, and a child that waited for them would hang. */
static void note_fork(void) { forked = true; }

static int team_size(void) {
    if (forked)
        return 1;
    const int limit = omp_get_max_threads(), wanted = chosen;
    if (!wanted)
        return (int)smaller(limit, quota);
    return limit < limit_when_chosen ? (int)smaller(limit, wanted) : wanted;
}

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} task_queue;

/* A thread starts on its own share, which its cache may hold from the last call, and then helps others. */
static void drain(task_queue *queues, int count, int own, so_task *task, const void *job) {
    for (int i = 0; i < count; i++) {
        task_queue *queue = &queues[(own + i) % count];
        while (atomic_load_explicit(&queue->next, memory_order_relaxed) < queue->end) {
            const int64_t claimed = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed);
            if (claimed < queue->end)
                task(job, claimed);
        }
    }
}

static void run(so_task *task, const void *job, int64_t tasks) {
    /* All threads or one: libgomp ends the workers that a smaller region leaves out, and must start them
     * again. */
    const int threads = tasks > 1 ? team_size() : 1;
    if (threads == 1 || tasks * 8 < threads) {
        for (int64_t i = 0; i < tasks; i++)
            task(job, i);
        return;
    }
    const int count = (int)smaller(threads, tasks);
    task_queue queues[count];
    for (int i = 0; i < count; i++) {
        atomic_init(&queues[i].next, part_start(tasks, count, i));
        queues[i].end = part_start(tasks, count, i + 1);
    }
#pragma omp parallel num_threads(threads)
    drain(queues, count, omp_get_thread_num(), task, job);
}

const so_team *so_start_team(int cpu_quota) {
    static const so_team team = {.run = run, .size = team_size};
    quota = cpu_quota;
    pthread_atfork(NULL, NULL, note_fork);
    return &team;
}

void so_set_threads(int count) {
    limit_when_chosen = omp_get_max_threads();
    chosen = count;
}
