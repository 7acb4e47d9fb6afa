/* What the pool needs of the system: spinning, a choice of core, and semaphores to sleep on.
 *
 * Posting to a semaphore never blocks. Signalling a condition variable can, on a preempted thread. */
#pragma once

#include <errno.h>
#include <sched.h>
#include <stdbool.h>

#include "clock.h"

static inline void spin_once(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* The number of the core that the thread is on, or -1. */
static inline int current_core(void) {
#ifdef __linux__
    return sched_getcpu();
#else
    return -1;
#endif
}

/* Moves the thread to another of its cores, if it has one. Its affinity is the same afterwards. */
static inline void leave_core(int core) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
#else
    (void)core;
#endif
}

/* A wait may end early, as on a signal, so each one is in a loop that looks at what it waits for.
 * `wait_at_most` returns false if its time ran out. */
#ifdef __APPLE__
#include <dispatch/dispatch.h>

typedef dispatch_semaphore_t semaphore;

static inline void init_semaphore(semaphore *s) { *s = dispatch_semaphore_create(0); }
static inline void destroy_semaphore(semaphore *s) { dispatch_release(*s); }
static inline void post(semaphore *s) { dispatch_semaphore_signal(*s); }
static inline void wait_for_post(semaphore *s) { dispatch_semaphore_wait(*s, DISPATCH_TIME_FOREVER); }
static inline bool wait_at_most(semaphore *s, double seconds) {
    return !dispatch_semaphore_wait(*s, dispatch_time(DISPATCH_TIME_NOW, (int64_t)(1e9 * seconds)));
}
#else
#include <semaphore.h>

typedef sem_t semaphore;

static inline void init_semaphore(semaphore *s) { sem_init(s, 0, 0); }
static inline void destroy_semaphore(semaphore *s) { sem_destroy(s); }
static inline void post(semaphore *s) { sem_post(s); }
static inline void wait_for_post(semaphore *s) { sem_wait(s); }
static inline bool wait_at_most(semaphore *s, double seconds) {
    const double end = read_clock(CLOCK_REALTIME) + seconds;
    const struct timespec deadline = {(time_t)end, (long)(1e9 * (end - (double)(time_t)end))};
    return !sem_timedwait(s, &deadline) || errno != ETIMEDOUT;
}
#endif
