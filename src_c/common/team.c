/* The one OpenMP region, and the policy for how many threads enter it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "contention.h"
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

typedef struct {
    so_task *task;
    const void *job;
    task_queue *queues;
    int count;
    int (*thread_number)(void);
    double start;
    _Atomic double late; /* How long after the start a worker came, if that is a stall. */
    thread_clock worker;
    /* The calling thread's share: its start, its end and its number of tasks. */
    _Alignas(CACHE_LINE) double began, ended;
    int64_t done;
} region;

/* A thread starts on its own share, which its cache may hold from the last call, and then helps others. */
static void drain(void *region_) {
    region *r = region_;
    const int own = r->thread_number();
    int64_t done = 0;
    const double time = now();
    if (own == 1)
        r->worker = own_clock();
    if (own == 0)
        r->began = time;
    else if (time - r->start > STALL)
        atomic_store_explicit(&r->late, time - r->start, memory_order_relaxed);
    for (int i = 0; i < r->count; i++) {
        task_queue *queue = &r->queues[(own + i) % r->count];
        while (atomic_load_explicit(&queue->next, memory_order_relaxed) < queue->end) {
            const int64_t claimed = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed);
            if (claimed < queue->end)
                r->task(r->job, claimed), done++;
        }
    }
    if (own == 0)
        r->ended = now(), r->done = done;
}

/* A wheel carries its own OpenMP runtime. One that PyTorch has loaded for the whole process would have been
 * linked in its place, had it come first; using it after all leaves one pool where two would fight. */
typedef struct {
    void (*parallel)(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
    int (*thread_number)(void);
} openmp_runtime;

static openmp_runtime global_runtime(void) {
    const openmp_runtime found = {dlsym(RTLD_DEFAULT, "GOMP_parallel"),
                                  dlsym(RTLD_DEFAULT, "omp_get_thread_num")};
    return found.thread_number && found.thread_number != omp_get_thread_num ? found : (openmp_runtime){0};
}

/* OpenMP keeps a pool for each calling thread. */
static _Thread_local contention pool;
static _Thread_local openmp_runtime adopted;

static void run_together(so_task *task, const void *job, int64_t first, int64_t end, int threads) {
    const int count = (int)smaller(threads, end - first);
    task_queue queues[count];
    for (int i = 0; i < count; i++) {
        atomic_init(&queues[i].next, first + part_start(end - first, count, i));
        queues[i].end = first + part_start(end - first, count, i + 1);
    }
    region r = {.task = task, .job = job, .queues = queues, .count = count, .start = now()};
    r.thread_number = adopted.parallel ? adopted.thread_number : omp_get_thread_num;
    if (adopted.parallel) {
        adopted.parallel(drain, &r, (unsigned)threads, 0);
    } else {
#pragma omp parallel num_threads(threads)
        drain(&r);
    }
    /* Waiting for the last task of another thread is no stall. */
    const double worked = r.ended - r.began, last_task = worked / (double)larger(r.done, 1);
    const double waited = now() - r.start - worked - last_task, late = r.late;
    pool.worker = r.worker, pool.workers = threads - 1;
    if (book_region(&pool, worked, waited > late ? waited : late) && !adopted.parallel) {
        adopted = global_runtime();
        if (adopted.parallel)
            pool = (contention){0};
    }
}

static void run(so_task *task, const void *job, int64_t tasks) {
    /* All threads or one: libgomp ends the workers that a smaller region leaves out, and must start them
     * again. */
    const int threads = tasks > 1 ? team_size() : 1;
    bool alone = threads == 1 || tasks * 8 < threads;
    int64_t next = 0;
    if (!alone && is_resting(&pool)) {
        const double start = now();
        task(job, next++);
        alone = tasks == 2 || (now() - start) * (double)tasks < LONG_JOB;
    }
    if (alone) {
        for (; next < tasks; next++)
            task(job, next);
    } else {
        run_together(task, job, next, tasks, threads);
    }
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
