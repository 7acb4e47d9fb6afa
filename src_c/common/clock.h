/* Clocks, in seconds. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* 0 for the clock of a thread that has ended. */
static inline double read_clock(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline double now(void) { return read_clock(CLOCK_MONOTONIC); }

/* Good to a few milliseconds. Unlike the precise clock, it does not wait for the loads and stores in flight.
 */
static inline double roughly_now(void) {
#ifdef CLOCK_MONOTONIC_COARSE
    return read_clock(CLOCK_MONOTONIC_COARSE);
#else
    return now();
#endif
}

/* A thread's CPU clock, where the system lets other threads read it. */
typedef struct {
    clockid_t id;
    bool known;
} thread_clock;

static inline thread_clock own_clock(void) {
    thread_clock clock = {0};
#ifdef __linux__
    clock.known = !pthread_getcpuclockid(pthread_self(), &clock.id);
#endif
    return clock;
}
