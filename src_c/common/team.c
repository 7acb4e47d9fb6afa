/* The one OpenMP region, and the policy for how many threads enter it. */
#define _GNU_SOURCE
#include <limits.h>

#include "openmp.h"
#include "region.h"

static int quota;
static atomic_int chosen; /* By so_set_threads; 0 if never. */
/* OpenMP's own thread count is a limit on `chosen`, unless it is still the one that the process began with,
 * or one that a library with the same runtime had set for itself. */
static int first_count;
static atomic_int others_count;
static _Thread_local int limit; /* By so_set_limit; 0 if none. */

/* libgomp's workers do not survive a fork, and a region that waited for them would hang. So a child stays on
 * one thread. One that was forked before it loaded us may still use a runtime that it loaded afterwards. */
static bool stays_alone, may_adopt;

/* OpenMP keeps a pool for each calling thread. */
static _Thread_local struct {
    contention contention;
    thread_clock worker; /* One stands for all. */
    openmp_runtime adopted;
    bool used;
} pool;

static int team_size(void) {
    if (stays_alone)
        return 1;
    const int count = omp_get_max_threads(), wanted = chosen;
    const bool is_limit = !wanted || (count != first_count && count != others_count);
    const int64_t size = smaller(wanted ? wanted : quota, is_limit ? count : INT_MAX);
    return (int)smaller(size, limit ? limit : INT_MAX);
}

/* Our own workers may be spinning, or working for PyTorch. */
double so_rivals_cpu_time(void) {
    const double workers = pool.worker.known ? pool.contention.workers * read_clock(pool.worker.id) : 0;
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID) - workers;
}

static const contention_clocks clocks = {now, so_rivals_cpu_time};

/* A wheel carries its own OpenMP runtime. One that PyTorch has loaded for the whole process would have been
 * linked in its place, had it come first; using it after all leaves one pool where two would fight. */
static void adopt_global_runtime(void) {
    const openmp_runtime found = global_runtime();
    if (!found.parallel || found.thread_number == omp_get_thread_num)
        return;
    pool.adopted = found, pool.contention = (contention){0};
    forget_crew();
}

static void run_together(const work *w, int64_t first, int64_t end, crew *workers, int threads) {
    const int count = (int)smaller(smaller(threads, w->slots), end - first);
    task_queue queues[count];
    for (int i = 0; i < count; i++) {
        atomic_init(&queues[i].next, first + part_start(end - first, count, i));
        queues[i].end = first + part_start(end - first, count, i + 1);
    }
    region r = {.work = *w, .queues = queues, .count = count, .crew = workers, .start = now()};
    fegetenv(&r.float_mode);
    r.thread_number = pool.adopted.parallel ? pool.adopted.thread_number : omp_get_thread_num;
    pool.used = true;
    if (pool.adopted.parallel) {
        pool.adopted.parallel(enter_region, &r, (unsigned)threads, 0);
    } else {
#pragma omp parallel num_threads(threads)
        enter_region(&r);
    }
    /* OpenMP may have given fewer, which is no reason for another trial. */
    workers->members_then = (int)smaller(workers->members_then, workers->members);
    /* Waiting for the last task of another thread is no stall. */
    const double worked = r.ended - r.began, last_task = worked / (double)larger(r.done, 1);
    const double waited = now() - r.start - worked - last_task, late = r.late;
    pool.worker = r.worker, pool.contention.workers = threads - 1;
    if (book_region(&pool.contention, &clocks, worked, fmax(waited, late)) && may_adopt &&
        !pool.adopted.parallel)
        adopt_global_runtime();
}

static bool run_work(work w, int64_t tasks) {
    w.interruptible = is_interruptible();
    if (w.interruptible && is_still_interrupted())
        return false;
    /* All threads or one: libgomp ends the workers that a smaller region leaves out, and must start them
     * again. */
    const int size = tasks > 1 && w.slots > 1 ? team_size() : 1;
    bool alone = size == 1 || tasks * 8 < size;
    int64_t next = 0;
    if (!alone && is_resting(&pool.contention, &clocks)) {
        const double start = now();
        do_task(&w, next++, 0);
        alone = tasks == 2 || stays_alone || (now() - start) * (double)tasks < LONG_JOB;
    }
    crew *workers = alone ? NULL : own_crew();
    const int threads = workers ? affordable_threads(workers, size) : 1;
    if (threads == 1) {
        while (next < tasks && do_task(&w, next, 0))
            next++;
    } else {
        run_together(&w, next, tasks, workers, threads);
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

/* Ends the workers of the forking thread, the only one that the child will have. Otherwise a library that
 * shares the runtime would wait for them there. libgomp leaves the pools of other threads alone. */
static void before_fork(void) {
    if (!pool.used || stays_alone)
        return;
    pool.used = false;
    omp_pause_resource_all(omp_pause_soft);
    if (pool.adopted.pause)
        pool.adopted.pause(omp_pause_soft);
}

static void after_fork_in_child(void) {
    stays_alone = true;
    if (!on_main_thread())
        signals.main_thread = pthread_self(), signals.holds = 0, signals.raised = false;
}

const so_team *so_start_team(int cpu_quota, so_signal_check *check, unsigned long main_thread) {
    static const so_team team = {run, run_in_slots, interrupted, team_size};
    quota = cpu_quota, first_count = omp_get_max_threads();
    may_adopt = !was_forked();
    stays_alone = !may_adopt && runtime_came_first();
    signals.check = check, signals.main_thread = (pthread_t)main_thread;
    pthread_key_create(&workers_work, NULL);
    start_counting_workers();
    pthread_atfork(before_fork, NULL, after_fork_in_child);
    return &team;
}

void so_rest(void) {
    if (!pool.contention.workers)
        pool.contention.workers = team_size() - 1;
    begin_rest(&pool.contention, &clocks);
}

void so_hold_interrupts(int change) {
    if (on_main_thread())
        signals.holds += change;
}

void so_set_threads(int count) {
    if (!limit)
        others_count = global_runtime().parallel ? omp_get_max_threads() : 0;
    chosen = count;
}

void so_set_limit(int count) { limit = count; }

int so_get_limit(void) { return limit; }

int so_openmp_threads(void) { return omp_get_max_threads(); }
