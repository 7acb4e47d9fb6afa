/* What each thread does within the parallel region. */
#pragma once

#include <fenv.h>
#include <math.h>

#include "contention.h"
#include "interrupts.h"
#include "workers.h"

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
    crew *crew;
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
    join_crew(r->crew);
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
