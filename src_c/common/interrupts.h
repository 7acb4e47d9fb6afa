/* Lets Python's signal handlers run during a long call, and stops the call if one of them raises.
 *
 * Python handles signals on its main thread alone, so no other thread's calls are ever interrupted. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "clock.h"
#include "runtime.h"

/* Seconds. Each look takes the interpreter's lock, for which a busy Python thread makes us wait 5 ms. */
static const double SIGNAL_INTERVAL = 0.1;

/* Only the main thread writes it. */
static struct {
    so_signal_check *check;
    pthread_t main_thread;
    double next_look;
    int holds;
    _Alignas(CACHE_LINE) atomic_bool raised;
} signals;

static inline bool on_main_thread(void) { return pthread_equal(pthread_self(), signals.main_thread); }

static inline bool is_interruptible(void) { return on_main_thread() && !signals.holds; }

static inline bool has_raised(void) { return atomic_load_explicit(&signals.raised, memory_order_relaxed); }

/* A handler may itself call a kernel, which then runs to its end. */
static inline void run_handlers(void) {
    signals.holds++;
    signals.raised = signals.check();
    signals.holds--;
    signals.next_look = roughly_now() + SIGNAL_INTERVAL;
}

/* For the main thread. Returns whether the call must stop. */
static inline bool look_for_signals(void) {
    if (!has_raised() && roughly_now() >= signals.next_look)
        run_handlers();
    return has_raised();
}

/* Whether an earlier stage of this very call was interrupted: its exception is then still pending. */
static inline bool is_still_interrupted(void) {
    if (has_raised())
        run_handlers();
    return has_raised();
}
