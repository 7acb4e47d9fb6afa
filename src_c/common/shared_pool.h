/* Runs a job on the OpenMP pool of another library: PyTorch's, for calls on its tensors.
 *
 * That pool's idle threads spin for milliseconds, so a second pool would have to fight them for the cores.
 * The price is OpenMP's barrier, at which PyTorch's own operations wait too. */
#pragma once

#include <dlfcn.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>

#include "board.h"
#include "thread_limits.h"

typedef struct {
    void (*parallel)(void (*body)(void *), void *argument, unsigned threads, unsigned flags);
    int (*thread_number)(void);
    int (*pause)(omp_pause_resource_t);
} openmp_runtime;

/* The runtime that another library has loaded for the whole process; all null if none. A wheel of ours
 * carries a runtime of its own, which is a different one unless that library came first. */
static inline openmp_runtime global_runtime(void) {
    void *process = dlopen(NULL, RTLD_LAZY);
    const openmp_runtime found = {dlsym(process, "GOMP_parallel"), dlsym(process, "omp_get_thread_num"),
                                  dlsym(process, "omp_pause_resource_all")};
    dlclose(process);
    return found.parallel && found.thread_number && found.pause ? found : (openmp_runtime){0};
}

/* Whether this process is a fork that has not started a new program since. */
static inline bool was_forked(void) {
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    char line[256] = "";
    unsigned flags = 0;
    FILE *file = fopen("/proc/self/stat", "r");
    if (!file)
        return false;
    const char *name_end = fread(line, 1, sizeof line - 1, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && sscanf(name_end, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
           flags & FORKED_WITHOUT_EXEC;
}

/* OpenMP keeps a pool for each calling thread, and the other library may end its workers at any time. */
typedef struct {
    atomic_int members; /* The caller and each living worker that has served it. The last one frees this. */
    openmp_runtime runtime;
    trial_record trial;
    int members_after_trial;
    bool has_run;
} shared_pool;

static pthread_key_t pool_led, pool_joined;
/* libgomp's workers do not survive a fork, and a child's region that waited for them would hang. */
static bool may_share;

static void leave_shared_pool(void *pool_) {
    shared_pool *p = pool_;
    if (p && !--p->members)
        free(p);
}

static inline void count_member(shared_pool *p) {
    shared_pool *before = pthread_getspecific(pool_joined);
    if (before == p || pthread_setspecific(pool_joined, p))
        return;
    p->members++;
    leave_shared_pool(before);
}

/* The calling thread's; NULL if there is none that it can use. */
static inline shared_pool *find_shared_pool(void) {
    if (!may_share)
        return NULL;
    shared_pool *p = pthread_getspecific(pool_led);
    if (!p && (p = malloc(sizeof *p))) {
        *p = (shared_pool){.members = 1, .runtime = global_runtime()};
        if (pthread_setspecific(pool_led, p))
            free(p), p = NULL;
    }
    return p && p->runtime.parallel ? p : NULL;
}

/* The size of a region that can be entered, up to `wanted`. */
static inline int region_size(shared_pool *p, int wanted) {
    const int members = p->members;
    if (wanted <= members)
        return wanted;
    if (members >= p->members_after_trial && was_refused(&p->trial, wanted))
        return (int)smaller(p->trial.granted, wanted);
    return p->members_after_trial = affordable_threads(&p->trial, members, wanted);
}

typedef struct {
    shared_pool *pool;
    board board;
} shared_region;

static void enter_shared_region(void *region_) {
    shared_region *region = region_;
    const int slot = region->pool->runtime.thread_number();
    /* The caller waits here, since the barrier would be deaf to signals until the last task ends. */
    if (!slot) {
        finish_job(&region->board);
        return;
    }
    count_member(region->pool);
    task_search search = begin_search(&region->board, slot);
    const int64_t task = next_task(&search);
    if (task >= 0)
        help(&search, task, INFINITY);
}

/* Runs the tasks [0, tasks). All threads or one: libgomp ends the workers that a smaller region leaves out,
 * and must start them again. */
static void run_on_shared_pool(shared_pool *p, const work *w, int64_t tasks, int threads) {
    threads = tasks * 8 < threads ? 1 : region_size(p, threads);
    shared_region region;
    region.pool = p, p->has_run = true;
    init_semaphore(&region.board.finished);
    for (int64_t next = 0; next < tasks; next += MAX_POSTED_TASKS) {
        const int64_t count = smaller(tasks - next, MAX_POSTED_TASKS);
        post_job(&region.board, w, next, count, (int)smaller(smaller(threads, w->slots), count));
        if (threads > 1)
            p->runtime.parallel(enter_shared_region, &region, (unsigned)threads, 0);
        else
            finish_job(&region.board);
    }
    destroy_semaphore(&region.board.finished);
    /* OpenMP may have given fewer, which is no reason for another trial. */
    p->members_after_trial = (int)smaller(p->members_after_trial, p->members);
}

/* Ends the workers of the forking thread, the only one that the child will have. Otherwise the other library
 * would wait for them there. libgomp leaves the pools of other threads alone. */
static void empty_shared_pool_for_fork(void) {
    shared_pool *p = pthread_getspecific(pool_led);
    if (!may_share || !p || !p->has_run)
        return;
    p->has_run = false;
    p->runtime.pause(omp_pause_soft);
}

static void stop_sharing(void) { may_share = false; }

/* Call once. */
static inline void init_shared_pools(void) {
    may_share = !was_forked();
    pthread_key_create(&pool_led, leave_shared_pool);
    pthread_key_create(&pool_joined, leave_shared_pool);
    pthread_atfork(empty_shared_pool_for_fork, NULL, stop_sharing);
}
