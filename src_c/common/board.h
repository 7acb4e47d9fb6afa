/* A board holds one job while threads claim its tasks. The caller posts the job, works on it, and then
 * waits only for the tasks that others have claimed. Nobody signs in or out, so a thread that comes late,
 * or never, costs the caller nothing.
 *
 * Protocol
 * 1. The caller, who owns the board, writes the job and `unfinished`, and then each share. The stores of
 *    the shares RELEASE the job, and all that the caller had prepared for it.
 * 2. A thread claims a task with a compare-and-swap on a share, which ACQUIRES that. Claims are read-
 *    modify-writes, so each one still pairs with the caller's store. A share says by itself which threads
 *    may claim from it, and a thread reads the job only once it has claimed. So it does not matter which
 *    job a thread had in mind: what it claims is a task of the job that is on the board now.
 * 3. When a thread finds no more, it subtracts its tasks from `unfinished`, which RELEASES their results
 *    and its reads of the job. Until then the job cannot end. Afterwards it touches only the semaphore.
 * 4. The caller ACQUIRES the final count, and may then free the job and post another. Before it sleeps it
 *    sets CALLER_ASLEEP in the same word, so either it sees the final count or the last thread sees the
 *    flag and posts. One word has one order of changes, so that needs no stronger ordering.
 *
 * The other accesses are RELAXED. Step 1 publishes the first count. A share's value is only a guess until
 * the swap succeeds. A stale `share_count` makes a worker look at shares that are empty, or overlook
 * some, and the caller looks at them all. */
#pragma once

#include <fenv.h>

#include "interrupts.h"
#include "waiting.h"

/* One of `task` and `slot_task` is set. */
typedef struct {
    so_task *task;
    so_slot_task *slot_task;
    const void *job;
    int slots;
    bool interruptible;
} work;

/* Slot 0 is the calling thread's. Returns false, with nothing done, if the call must stop. */
static inline bool do_task(const work *w, int64_t task, int slot) {
    if (w->interruptible && (slot ? has_raised() : look_for_signals()))
        return false;
    w->task ? w->task(w->job, task) : w->slot_task(w->job, task, slot);
    return true;
}

enum {
    /* More threads than this double up on shares, which bounds the search for the last tasks. */
    MAX_SHARES = 64,
    TASK_BITS = 24,
    MAX_POSTED_TASKS = (1 << TASK_BITS) - 1,
    CALLER_ASLEEP = 1 << TASK_BITS,
};

/* Seconds for which a caller spins for the last tasks, and after which it stops yielding and sleeps. Yielding
 * lets a worker on the same core finish. Sleeping costs a wake-up, and may lose the core to others. */
static const double CALLER_SPIN = 100e-6, CALLER_PATIENCE = 2e-3;

/* A run of tasks that one thread starts on. From the lowest bit: the next task, the end, and the number of
 * slots. Only a thread whose slot is below that number may claim. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t word;
} share;

typedef struct {
    _Alignas(CACHE_LINE) atomic_int share_count;
    work work;
    int64_t first_task;
    fenv_t float_mode; /* The caller's. */
    _Alignas(CACHE_LINE) atomic_int unfinished;
    semaphore finished;
    share shares[MAX_SHARES];
} board;

/* Holds a worker's `work`. The first use of a thread-local variable would allocate, which can abort. */
static pthread_key_t workers_work;

/* Offers `count` tasks, from `first` on, to the threads whose slots are below `slots`. */
static inline void post_job(board *b, const work *w, int64_t first, int64_t count, int slots) {
    const int shares = (int)smaller(slots, MAX_SHARES);
    fenv_t float_mode;
    fegetenv(&float_mode);
    b->work = *w, b->work.slots = slots, b->first_task = first, b->float_mode = float_mode;
    atomic_store_explicit(&b->share_count, shares, memory_order_relaxed);
    atomic_store_explicit(&b->unfinished, (int)count, memory_order_relaxed);
    for (int i = 0; i < shares; i++) {
        const int64_t next = part_start(count, shares, i), end = part_start(count, shares, i + 1);
        const int64_t word = next | end << TASK_BITS | (int64_t)slots << 2 * TASK_BITS;
        atomic_store_explicit(&b->shares[i].word, (uint64_t)word, memory_order_release);
    }
}

/* The number of a task that is now this thread's, or -1. */
static inline int64_t claim(share *s, int slot) {
    uint64_t word = atomic_load_explicit(&s->word, memory_order_relaxed);
    while ((word & MAX_POSTED_TASKS) < (word >> TASK_BITS & MAX_POSTED_TASKS) &&
           (uint64_t)slot < word >> 2 * TASK_BITS)
        if (atomic_compare_exchange_weak_explicit(&s->word, &word, word + 1, memory_order_acquire,
                                                  memory_order_relaxed))
            return word & MAX_POSTED_TASKS;
    return -1;
}

/* A thread starts on its own share, which its cache may hold from the last call, and then helps others. */
typedef struct {
    board *board;
    int slot, shares, emptied;
} task_search;

static inline task_search begin_search(board *b, int slot) {
    return (task_search){b, slot, atomic_load_explicit(&b->share_count, memory_order_relaxed), 0};
}

static inline int64_t next_task(task_search *s) {
    for (; s->emptied < s->shares; s->emptied++) {
        const int64_t task = claim(&s->board->shares[(s->slot + s->emptied) % s->shares], s->slot);
        if (task >= 0)
            return task;
    }
    return -1;
}

/* A worker's part, beginning with a task that it has claimed. Returns false if it stopped because the time
 * `until` had come, and true if there are no more tasks. */
static inline bool help(task_search *search, int64_t task, double until) {
    board *b = search->board;
    /* The thread may be PyTorch's too, so it gets its own mode back. */
    fenv_t own_mode;
    fegetenv(&own_mode);
    fesetenv(&b->float_mode);
    pthread_setspecific(workers_work, &b->work);
    int done = 0;
    do {
        do_task(&b->work, b->first_task + task, search->slot);
        done++;
    } while (now() < until && (task = next_task(search)) >= 0);
    if (atomic_fetch_sub_explicit(&b->unfinished, done, memory_order_release) - done == CALLER_ASLEEP)
        post(&b->finished);
    pthread_setspecific(workers_work, NULL);
    fesetenv(&own_mode);
    return task < 0;
}

static inline int unfinished_tasks(board *b) {
    return atomic_load_explicit(&b->unfinished, memory_order_acquire) & MAX_POSTED_TASKS;
}

/* The caller's own `done` tasks stay in the count until it sleeps, which saves a contended write. */
static inline void wait_for_claimed_tasks(board *b, int done) {
    if (unfinished_tasks(b) == done)
        return;
    for (double start = now(), waited = 0; waited < CALLER_PATIENCE; waited = now() - start) {
        waited < CALLER_SPIN ? spin_once() : (void)sched_yield();
        if (unfinished_tasks(b) == done)
            return;
    }
    atomic_fetch_add_explicit(&b->unfinished, CALLER_ASLEEP - done, memory_order_relaxed);
    while (unfinished_tasks(b)) {
        wait_at_most(&b->finished, SIGNAL_INTERVAL);
        if (b->work.interruptible)
            look_for_signals();
    }
}

/* The caller's part. After Ctrl-C the remaining tasks are still claimed and counted, but not run. */
static inline void finish_job(board *b) {
    task_search search = begin_search(b, 0);
    int done = 0;
    for (int64_t task; (task = next_task(&search)) >= 0; done++)
        do_task(&b->work, b->first_task + task, 0);
    wait_for_claimed_tasks(b, done);
}
