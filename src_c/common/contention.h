/* Notices when the team's workers have to fight for their cores, and keeps them out of the way meanwhile.
 *
 * Idle thread pools spin. When a program alternates between ours and another (BLAS within a solver), each
 * waits whole scheduler slices for its workers, and one thread is faster than all. Times are in seconds. */
#pragma once

#include "base.h"

/* Waking a sleeping worker takes less than this; waiting for the scheduler takes more. */
static const double STALL = 0.5e-3;
/* How much waiting is forgiven after a good run, so that a hiccup of the machine changes nothing. */
static const double MOST_DEBT = 12e-3;
/* A rest is short, since a noisy machine may have caused it, but spans enough ticks to measure CPU time. It
 * is prolonged while a rival is busy, up to the second length. Each try at ending it may cost a stall. */
static const double REST = 12e-3, LONGEST_REST = 0.3;
/* A job that takes one thread longer than this gains more from the workers than their stalls cost. */
static const double LONG_JOB = 25e-3;

/* All that this file knows of time. */
typedef struct {
    double (*now)(void);             /* Above 0. */
    double (*rivals_cpu_time)(void); /* Of the process's threads outside the team. */
} contention_clocks;

typedef struct {
    double debt;        /* Time lost waiting for workers, less the time that they have saved since. */
    double since;       /* When the present rest began, or 0. */
    double looked;      /* When it was last asked whether rivals are busy, ... */
    double rivals_used; /* ... and their CPU time then. */
    int workers;
} contention;

static inline void begin_rest(contention *c, const contention_clocks *clocks) {
    c->since = c->looked = clocks->now();
    c->rivals_used = clocks->rivals_cpu_time();
}

/* Books a region in which the caller worked that long, and a worker held it up or came late by `delay`.
 * Returns whether a rest has now begun. */
static inline bool book_region(contention *c, const contention_clocks *clocks, double worked, double delay) {
    c->debt += delay > STALL && delay > worked / 4 ? delay : -worked / 2;
    c->debt = c->debt > 0 ? c->debt : 0;
    if (c->debt <= MOST_DEBT)
        return false;
    begin_rest(c, clocks);
    return true;
}

/* Whether to stay on one thread: for a moment after stalls, and then while another pool is using the cores.
 */
static inline bool is_resting(contention *c, const contention_clocks *clocks) {
    if (!c->since)
        return false;
    const double time = clocks->now(), passed = time - c->looked;
    if (passed < REST)
        return true;
    const double used = clocks->rivals_cpu_time();
    const bool quiet = used - c->rivals_used < passed * c->workers / 2;
    if (quiet || time - c->since > LONGEST_REST) {
        c->since = 0;
        c->debt = quiet ? 0 : MOST_DEBT;
    }
    c->looked = time;
    c->rivals_used = used;
    return c->since;
}
