/* The one OpenMP region, and the policy for how many threads enter it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <limits.h>
#include <math.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

#include "contention.h"
#include "interrupts.h"
#include "runtime.h"

static int quota;
static atomic_int chosen;            /* By so_set_threads; 0 if never. */
static atomic_int limit_when_chosen; /* A lower OpenMP limit than this is threadpoolctl's doing. */
static bool forked;

/* libgomp's workers do not survive a fork, and a child that waited for them would hang. */
static void note_fork(void) {
    forked = true;
    if (!on_main_thread())
        signals.main_thread = pthread_self(), signals.holds = 0, signals.raised = false;
}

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

/* One of `task` and `slot_task` is set. */
typedef struct {
    so_task *task;
    so_slot_task *slot_task;
    const void *job;
    int slots;
    bool interruptible;
} work;

/* Slot 0 is the calling thread's. Returns false, with nothing done, if the call must stop. */
static bool do_task(const work *w, int64_t task, int slot) {
    if (w->interruptible && (slot ? has_raised() : look_for_signals()))
        return false;
    w->task ? w->task(w->job, task) : w->slot_task(w->job, task, slot);
    return true;
}

typedef struct {
    work work;
    task_queue *queues;
    int count;
    int (*thread_number)(void);
    fenv_t float_mode; /* The caller's. */
    double start;
    _Atomic double late; /* How long after the start a worker came, if that is a stall. */
    thread_clock worker;
    _Alignas(CACHE_LINE) atomic_int busy_workers;
    /* The calling thread's share: its start, its end and its number of tasks. */
    _Alignas(CACHE_LINE) double began, ended;
    int64_t done;
} region;

/* Holds a worker's `work`. The first use of a thread-local variable would allocate, which can abort. */
static pthread_key_t workers_work;

/* A thread starts on its own share, which its cache may hold from the last call, and then helps others.
 * Returns how many tasks it did. */
static int64_t drain(const region *r, int own) {
    int64_t done = 0;
    for (int i = 0; i < r->count; i++) {
        task_queue *queue = &r->queues[(own + i) % r->count];
        while (atomic_load_explicit(&queue->next, memory_order_relaxed) < queue->end) {
            const int64_t claimed = atomic_fetch_add_explicit(&queue->next, 1, memory_order_relaxed);
            if (claimed >= queue->end)
                break;
            if (!do_task(&r->work, claimed, own))
                return done;
            done++;
        }
    }
    return done;
}

static void serve(region *r, int own) {
    const double delay = now() - r->start;
    if (own == 1)
        r->worker = own_clock();
    if (delay > STALL)
        atomic_store_explicit(&r->late, delay, memory_order_relaxed);
    if (own >= r->work.slots)
        return;
    /* The pool may be PyTorch's too, so the worker gets its own mode back. */
    fenv_t own_mode;
    fegetenv(&own_mode);
    fesetenv(&r->float_mode);
    pthread_setspecific(workers_work, &r->work);
    r->busy_workers++;
    drain(r, own);
    r->busy_workers--;
    pthread_setspecific(workers_work, NULL);
    fesetenv(&own_mode);
}

/* OpenMP's barrier would be deaf to signals for as long as the last task takes. */
static void wait_for_workers(region *r) {
    while (r->busy_workers && !look_for_signals()) {
        const double waited = now() - r->ended;
        if (waited > STALL)
            nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * fmin(waited, SIGNAL_INTERVAL) / 16)}, NULL);
    }
}

static void enter_region(void *region_) {
    region *r = region_;
    const int own = r->thread_number();
    if (own) {
        serve(r, own);
        return;
    }
    r->began = now();
    r->done = drain(r, 0);
    r->ended = now();
    if (r->work.interruptible)
        wait_for_workers(r);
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

static void run_together(const work *w, int64_t first, int64_t end, int threads) {
    const int count = (int)smaller(smaller(threads, w->slots), end - first);
    task_queue queues[count];
    for (int i = 0; i < count; i++) {
        atomic_init(&queues[i].next, first + part_start(end - first, count, i));
        queues[i].end = first + part_start(end - first, count, i + 1);
    }
    region r = {.work = *w, .queues = queues, .count = count, .start = now()};
    fegetenv(&r.float_mode);
    r.thread_number = adopted.parallel ? adopted.thread_number : omp_get_thread_num;
    if (adopted.parallel) {
        adopted.parallel(enter_region, &r, (unsigned)threads, 0);
    } else {
#pragma omp parallel num_threads(threads)
        enter_region(&r);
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

static bool run_work(work w, int64_t tasks) {
    w.interruptible = is_interruptible();
    if (w.interruptible && is_still_interrupted())
        return false;
    /* All threads or one: libgomp ends the workers that a smaller region leaves out, and must start them
     * again. */
    const int threads = tasks > 1 && w.slots > 1 ? team_size() : 1;
    bool alone = threads == 1 || tasks * 8 < threads;
    int64_t next = 0;
    if (!alone && is_resting(&pool)) {
        const double start = now();
        do_task(&w, next++, 0);
        alone = tasks == 2 || (now() - start) * (double)tasks < LONG_JOB;
    }
    if (alone) {
        while (next < tasks && do_task(&w, next, 0))
            next++;
    } else {
        run_together(&w, next, tasks, threads);
    }
    return !(w.interruptible && has_raised());
}

static bool run(so_task *task, const void *job, int64_t tasks) {
    return run_work((work){.task = task, .job = job, .slots = INT_MAX}, tasks);
}

static bool run_in_slots(so_slot_task *task, const void *job, int64_t tasks, int slots) {
    return run_work((work){.slot_task = task, .job = job, .slots = slots}, tasks);
}

static bool interrupted(void) {
    const work *w = pthread_getspecific(workers_work);
    return w ? w->interruptible && has_raised()
             : is_interruptible() && (is_still_interrupted() || look_for_signals());
}

const so_team *so_start_team(int cpu_quota, so_signal_check *check, unsigned long main_thread) {
    static const so_team team = {run, run_in_slots, interrupted, team_size};
    quota = cpu_quota;
    signals.check = check, signals.main_thread = (pthread_t)main_thread;
    pthread_key_create(&workers_work, NULL);
    pthread_atfork(NULL, NULL, note_fork);
    return &team;
}

void so_hold_interrupts(int change) {
    if (on_main_thread())
        signals.holds += change;
}

void so_set_threads(int count) {
    limit_when_chosen = omp_get_max_threads();
    chosen = count;
}
