/* Clocks, in seconds. They bound waits and space out the looks for Ctrl-C; no work is routed by them. */
#pragma once

#include <time.h>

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
