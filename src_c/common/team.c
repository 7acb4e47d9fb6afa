/* The team that kernels see: how many threads a job gets, and from which pool. */
#define _GNU_SOURCE
#include <limits.h>
#include <math.h>

#include "pool.h"
#include "shared_pool.h"

/* How many jobs of a thread go to PyTorch's pool after it has read a tensor. More than one call makes, and
 * few enough that a program which has moved on to NumPy soon leaves the barrier behind. */
enum { JOBS_AFTER_TENSOR = 32 };

static int quota;
static atomic_int cores;         /* That the process could use when it last chose its threads. */
static atomic_int assumed_cores; /* By so_assume_cores; 0 if never. */
static atomic_int chosen;        /* By so_set_threads; 0 if never. */
/* OpenMP's own thread count is a limit on `chosen`, unless it is still the one that the process began with,
 * or one that a library with the same runtime had set for itself. */
static int first_count;
static atomic_int others_count;
static _Thread_local int limit; /* By so_set_limit; 0 if none. */
static _Thread_local int jobs_for_shared_pool;
static _Thread_local double *overlap; /* By so_record_overlap. */

static void count_cores(void) {
    cores = assumed_cores ? assumed_cores : (int)smaller(omp_get_num_procs(), quota);
}

int so_get_threads(void) {
    const int count = omp_get_max_threads(), wanted = chosen;
    const bool is_limit = !wanted || (count != first_count && count != others_count);
    const int64_t size = smaller(wanted ? wanted : quota, is_limit ? count : INT_MAX);
    return (int)smaller(size, limit ? limit : INT_MAX);
}

/* Kernels that cut their work by this number often repeat some of it in each part, such as reading every
 * index. Threads that have no core of their own would only add those repeats. */
static int team_size(void) { return (int)smaller(so_get_threads(), cores); }

/* The pool's one long region. Where OpenMP binds threads to places, its first thread gets the place of the
 * program's main thread, and so does no work. */
static void start_openmp_workers(int count, void (*serve_slot)(int slot)) {
    const int idle = omp_get_proc_bind() != omp_proc_bind_false && startable(count + 1) > count;
#pragma omp parallel num_threads(count + idle)
    {
        const int slot = omp_get_thread_num() + (!idle || omp_get_num_threads() == 1);
        if (slot)
            serve_slot(slot);
    }
    omp_pause_resource_all(omp_pause_soft);
}

static void run_together(const work *w, int64_t tasks, int threads) {
    shared_pool *shared = NULL;
    if (jobs_for_shared_pool)
        jobs_for_shared_pool--, shared = find_shared_pool();
    shared ? run_on_shared_pool(shared, w, tasks, threads) : run_on_pool(w, tasks, threads);
}

/* Runs the tasks one after another, and adds the seconds that enough cores would have saved to `overlap`. */
static void run_recorded(const work *w, int64_t tasks) {
    const double start = now();
    double end = start, longest = 0;
    for (int64_t next = 0; next < tasks && do_task(w, next, (int)(next % w->slots)); next++) {
        const double before = end;
        end = now();
        longest = fmax(longest, end - before);
    }
    *overlap += end - start - fmax(longest, (end - start) / w->slots);
}

static bool run_work(work w, int64_t tasks) {
    w.interruptible = is_interruptible();
    if (w.interruptible && is_still_interrupted())
        return false;
    const int threads = tasks > 1 && w.slots > 1 ? so_get_threads() : 1;
    if (threads > 1) {
        overlap ? run_recorded(&w, tasks) : run_together(&w, tasks, threads);
    } else {
        for (int64_t next = 0; next < tasks && do_task(&w, next, 0);)
            next++;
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

/* A forked child is mostly one of several, such as a data loader's, so it has one thread until it asks for
 * more. */
static void after_fork_in_child(void) {
    chosen = 1;
    if (!on_main_thread())
        signals.main_thread = pthread_self(), signals.holds = 0, signals.raised = false;
}

const so_team *so_start_team(int cpu_quota, so_signal_check *check, unsigned long main_thread) {
    static const so_team team = {run, run_in_slots, interrupted, team_size};
    quota = cpu_quota, first_count = omp_get_max_threads();
    count_cores();
    signals.check = check, signals.main_thread = (pthread_t)main_thread;
    init_pool(start_openmp_workers);
    init_shared_pools();
    pthread_atfork(NULL, NULL, after_fork_in_child);
    return &team;
}

void so_note_tensor(void) { jobs_for_shared_pool = JOBS_AFTER_TENSOR; }

void so_hold_interrupts(int change) {
    if (on_main_thread())
        signals.holds += change;
}

void so_set_threads(int count) {
    if (!limit)
        others_count = global_runtime().parallel ? omp_get_max_threads() : 0;
    chosen = count;
    count_cores();
}

int so_assume_cores(int count) {
    const int before = atomic_exchange(&assumed_cores, count);
    count_cores();
    return before;
}

void so_record_overlap(double *seconds) { overlap = seconds; }

void so_set_limit(int count) { limit = count; }

int so_get_limit(void) { return limit; }

int so_openmp_threads(void) { return omp_get_max_threads(); }
