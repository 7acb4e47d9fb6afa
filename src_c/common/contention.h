/* Notices when the team's workers have to fight for their cores, and keeps them out of the way meanwhile.
 *
 * Idle thread pools spin. When a program alternates between ours and another (BLAS within a solver), each
 * waits whole scheduler slices for its workers, and one thread is faster than all. Times are in seconds. */
#pragma once

#include <time.h>

#include "base.h"

/* Waking a sleeping worker takes less than this; waiting for the scheduler takes more. */
static const double STALL = 0.5e-3;
/* How much waiting is forgiven after a good run, so that a hiccup of the machine changes nothing. */
static const double MOST_DEBT = 12e-3;
/* A rest doubles between these while the stalls keep coming. Each try at ending one may cost a stall. */
static const double SHORTEST_REST = 5e-3, LONGEST_REST = 0.16;
/* A job that takes one thread longer than this gains more from the workers than their stalls cost. */
static const double LONG_JOB = 25e-3;

typedef struct {
    double debt;        /* Time lost waiting for workers, less the time that they have saved since. */
    double rest;        /* The length of the latest rest. */
    double since;       /* When the present rest began, or 0. */
    double looked;      /* When it was last asked whether other threads are busy, ... */
    double others_used; /* ... and their CPU time then. */
} contention;

static inline double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static inline double now(void) { return read_clock(CLOCK_MONOTONIC); }

static inline double others_cpu_time(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID);
}

/* Books a region in which the caller worked that long, and a worker held it up or came late by `delay`.
 * Returns whether a rest has now begun. */
static inline bool book_region(contention *c, double worked, double delay) {
    c->debt += delay > STALL && delay > worked / 4 ? delay : -worked / 2;
    c->debt = c->debt > 0 ? c->debt : 0;
    if (c->debt <= MOST_DEBT)
        return false;
    c->since = now();
    c->rest =
        c->since - c->looked > LONGEST_REST ? SHORTEST_REST : c->rest * (c->rest < LONGEST_REST ? 2 : 1);
    c->looked = c->since;
    c->others_used = others_cpu_time();
    return true;
}

/* A rest goes on while other threads of the process keep most of the workers' cores busy, but not for ever:
 * those may be our own workers, shared with PyTorch. */
static inline bool is_resting(contention *c, int workers) {
    if (!c->since)
        return false;
    const double time = now(), passed = time - c->looked;
    if (passed < c->rest)
        return true;
    const double used = others_cpu_time();
    const bool quiet = used - c->others_used < passed * workers / 2;
    if (quiet || time - c->since > 2 * LONGEST_REST) {
        c->since = 0;
        c->debt = quiet ? 0 : MOST_DEBT;
    }
    c->looked = time;
    c->others_used = used;
    return c->since;
}
