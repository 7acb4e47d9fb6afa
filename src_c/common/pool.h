/* The process's pool of workers, which all calling threads share. board.h has the protocol of a job.
 *
 * Protocol
 * - Boards. A caller owns a board while its bit is set in `taken`. Setting the bit ACQUIRES the board
 *   from its last owner, and clearing it RELEASES it.
 * - News. After posting a job the caller increments `news`. A worker reads `news`, looks at every board,
 *   and waits for `news` to change. That read ACQUIRES the increment, so the look finds the job. Polling
 *   is RELAXED, since a change only leads back to that read.
 * - Sleep. A worker sets its bit in `sleepers` and then reads `news`; a caller increments `news` and then
 *   reads `sleepers`. All four are SEQUENTIALLY CONSISTENT, so at least one thread sees the other's
 *   write, which release and acquire would not ensure. Whoever clears another's bit posts to its
 *   semaphore. A caller wakes a few sleepers, and so does each worker that finds a task.
 * - Dismissal. Workers end before the pool grows, before a fork, and after a long idle time. Whoever
 *   dismisses them first takes all boards at once, so no job is open or can open. Then it sets
 *   `dismissed`, and makes that news as above. The holder of `staffing` joins the old workers before it
 *   frees the boards or starts new ones, so no two workers ever have the same slot.
 * - Hints. `latest_slots` and `latest_core` are RELAXED: they only decide where and how a worker waits.
 *
 * Accesses that name no order are sequentially consistent. Where the above asks for less, the access is
 * rare, or weakening it would save next to nothing. No result depends on any worker: a caller that has no
 * board or no help does the tasks itself. */
#pragma once

#include "board.h"
#include "thread_limits.h"

enum {
    /* Jobs that can be open at once. A further caller works alone until a board is free. */
    BOARDS = 8,
    ALL_BOARDS = (1 << BOARDS) - 1,
    /* How many sleepers a thread wakes. Each costs it a system call; they wake the rest. */
    WAKES = 2,
    /* How often a worker whose core is wanted sleeps without yielding first. A sleeper runs as soon as it is
     * woken, where a thread that has yielded waits for the other's slice to end. */
    EARLY_SLEEPS = 100,
};

/* Seconds for which an idle worker spins, and after which it stops yielding and sleeps. Waking it would cost
 * the next job tens of microseconds. */
static const double WORKER_SPIN = 20e-6, WORKER_PATIENCE = 1e-3;
/* Seconds after which a worker offers its core to others, between two tasks. That is less than a scheduler's
 * slice, at whose end it would be preempted within a task, and keep the caller waiting for a whole slice. */
static const double TURN = 1e-3;
/* A yield that lasts this many seconds shows that another thread wants the core. */
static const double LONG_YIELD = 200e-6;
/* Idle seconds after which the workers end. While libgomp has more threads than cores, even sleeping ones, it
 * stops its other pools from spinning, which would slow PyTorch for good. */
#ifndef RETIREMENT
#define RETIREMENT 1.0
#endif

/* Starts `count` threads that call `serve` with the slots from 1 to `count`, and returns when they have
 * ended. The calling thread may be one of them. If there are fewer, their slots still begin at 1. */
typedef void worker_starter(int count, void (*serve)(int slot));

static struct {
    _Alignas(CACHE_LINE) atomic_uint news; /* Counts posted jobs and dismissals. */
    atomic_int latest_slots, latest_core;  /* Of the latest job, and of its caller. */
    atomic_bool dismissed;
    _Alignas(CACHE_LINE) _Atomic uint64_t sleepers[SO_MAX_THREADS / WORD_BITS]; /* A bit for each slot. */
    _Alignas(CACHE_LINE) atomic_uint taken;                                     /* A bit for each board. */
    atomic_int workers;
    board boards[BOARDS];
    semaphore alarms[SO_MAX_THREADS];
    /* The rest belongs to whoever holds the lock. */
    pthread_mutex_t staffing;
    worker_starter *start_workers;
    pthread_t host; /* The thread that calls `start_workers`. */
    bool has_host;
    semaphore started;
    trial_record trial;
} pool;

/* Wakes up to `most` sleepers whose slots are below `slots`. Whoever clears a sleeper's bit posts to it. */
static void wake_workers(int slots, int most) {
    for (int first = 0; first < slots; first += WORD_BITS) {
        _Atomic uint64_t *word = &pool.sleepers[first / WORD_BITS];
        const uint64_t wanted = ~(uint64_t)0 >> larger(first + WORD_BITS - slots, 0);
        for (uint64_t asleep; most && (asleep = atomic_load(word) & wanted);) {
            const int bit = __builtin_ctzll(asleep);
            if (atomic_fetch_and(word, ~((uint64_t)1 << bit)) >> bit & 1)
                post(&pool.alarms[first + bit]), most--;
        }
    }
}

/* Tells the workers to end, unless a job is open, and returns whether they will. */
static bool dismiss_workers(void) {
    if (!atomic_compare_exchange_strong(&pool.taken, &(unsigned){0}, ALL_BOARDS))
        return pool.dismissed;
    pool.dismissed = true;
    pool.workers = 0;
    pool.news++;
    wake_workers(SO_MAX_THREADS, SO_MAX_THREADS);
    return true;
}

static inline bool has_news(unsigned seen) {
    return atomic_load_explicit(&pool.news, memory_order_relaxed) != seen;
}

/* The first worker also sees to the retirement. */
static void sleep_until_news(int slot, unsigned seen) {
    _Atomic uint64_t *word = &pool.sleepers[slot / WORD_BITS];
    const uint64_t bit = (uint64_t)1 << slot % WORD_BITS;
    atomic_fetch_or(word, bit);
    if (pool.news == seen) {
        if (slot > 1)
            wait_for_post(&pool.alarms[slot]);
        else if (!wait_at_most(&pool.alarms[slot], RETIREMENT) && !has_news(seen))
            dismiss_workers();
    }
    atomic_fetch_and(word, ~bit);
}

typedef struct {
    int slot, early_sleeps;
    double turn_end;
    double last_needed; /* When it last finished looking at a job that it could have helped with. */
} worker;

static void offer_core(worker *w) {
    const double start = now();
    sched_yield();
    const double end = now();
    if (end - start > LONG_YIELD)
        w->early_sleeps = EARLY_SLEEPS;
    w->turn_end = end + TURN;
}

static void wait_for_news(worker *w, unsigned seen) {
    while (!has_news(seen)) {
        const double time = now(), idle = time - w->last_needed;
        if (idle > (w->early_sleeps ? WORKER_SPIN : WORKER_PATIENCE)) {
            sleep_until_news(w->slot, seen);
            w->early_sleeps -= w->early_sleeps > 0, w->turn_end = now() + TURN;
            return;
        }
        idle > WORKER_SPIN || time > w->turn_end ? offer_core(w) : spin_once();
    }
}

/* With no core idle, Linux tends to wake a thread on the waker's own, where it adds nothing. Among several
 * callers there may be no better core. */
static void avoid_callers_core(void) {
    const int core = atomic_load_explicit(&pool.latest_core, memory_order_relaxed);
    if (core >= 0 && core == current_core() && pool.taken <= 1)
        leave_core(core);
}

static void help_on_board(worker *w, board *b) {
    task_search search = begin_search(b, w->slot);
    for (int64_t task; (task = next_task(&search)) >= 0;) {
        wake_workers(b->work.slots, WAKES);
        if (!help(&search, task, w->turn_end))
            offer_core(w);
    }
}

/* A worker's life. */
static void serve(int slot) {
    if (slot == 1) {
        pool.workers = pool.trial.granted - 1;
        post(&pool.started);
    }
    worker w = {.slot = slot, .turn_end = now() + TURN};
    for (unsigned seen = pool.news; !pool.dismissed; seen = pool.news) {
        const bool is_needed = slot < atomic_load_explicit(&pool.latest_slots, memory_order_relaxed);
        if (is_needed)
            avoid_callers_core();
        for (int i = 0; i < BOARDS; i++)
            help_on_board(&w, &pool.boards[i]);
        if (is_needed)
            w.last_needed = now();
        wait_for_news(&w, seen);
    }
}

/* The trial is made here, since a thread's first allocation may itself reserve the room of several stacks. */
static void *host_workers(void *threads) {
    pool.start_workers(affordable_threads(&pool.trial, 2, (int)(intptr_t)threads) - 1, serve);
    return NULL;
}

/* Ends the workers, unless a job is open. Returns whether there are none now. For the holder of the lock. */
static bool end_workers(void) {
    if (!pool.has_host)
        return true;
    if (!dismiss_workers())
        return false;
    pthread_join(pool.host, NULL);
    pool.has_host = false;
    pool.dismissed = false;
    pool.taken = 0;
    return true;
}

/* Waits until the threads exist, lest the job take the memory that the trial found for them. */
static void hire_workers(int threads) {
    pool.trial = (trial_record){.wanted = threads, .granted = 1};
    pool.has_host = !pthread_create(&pool.host, &worker_attributes, host_workers, (void *)(intptr_t)threads);
    while (pool.has_host && !pool.workers && !pool.dismissed)
        wait_for_post(&pool.started);
}

/* Returns how many threads there are with the caller. If that is below `wanted`, it tries to start more. */
static int staff_pool(int wanted) {
    if (1 + pool.workers < wanted && !pthread_mutex_trylock(&pool.staffing)) {
        const int present = 1 + pool.workers;
        const bool is_futile = present == pool.trial.granted && was_refused(&pool.trial, wanted);
        if (present < wanted && !is_futile && end_workers())
            hire_workers(wanted);
        pthread_mutex_unlock(&pool.staffing);
    }
    return 1 + pool.workers;
}

/* The first that is free, or NULL. */
static board *take_board(void) {
    unsigned taken = atomic_load_explicit(&pool.taken, memory_order_relaxed);
    while (taken != ALL_BOARDS)
        if (atomic_compare_exchange_weak(&pool.taken, &taken, taken | (taken + 1)))
            return &pool.boards[__builtin_ctz(~taken)];
    return NULL;
}

/* Runs the tasks [0, tasks) on the calling thread and up to `threads - 1` workers. */
static void run_on_pool(const work *w, int64_t tasks, int threads) {
    for (int64_t next = 0; next < tasks;) {
        const int64_t count = smaller(tasks - next, MAX_POSTED_TASKS);
        const int wanted = (int)smaller(smaller(threads, w->slots), count);
        const int slots = wanted > 1 ? (int)smaller(wanted, staff_pool(threads)) : 1;
        board *b = slots > 1 ? take_board() : NULL;
        if (!b) {
            if (!do_task(w, next++, 0))
                return;
            continue;
        }
        post_job(b, w, next, count, slots);
        atomic_store_explicit(&pool.latest_slots, slots, memory_order_relaxed);
        atomic_store_explicit(&pool.latest_core, current_core(), memory_order_relaxed);
        pool.news++;
        wake_workers(slots, WAKES);
        finish_job(b);
        pool.taken &= ~(1u << (b - pool.boards));
        next += count;
    }
}

/* Also for a forked child, which has none of the parent's workers or other callers. */
static void reset_pool(void) {
    worker_starter *start_workers = pool.start_workers;
    memset(&pool, 0, sizeof pool);
    pool.start_workers = start_workers;
    pthread_mutex_init(&pool.staffing, NULL);
    init_semaphore(&pool.started);
    for (int i = 0; i < BOARDS; i++)
        init_semaphore(&pool.boards[i].finished);
    for (int i = 0; i < SO_MAX_THREADS; i++)
        init_semaphore(&pool.alarms[i]);
}

/* Python warns of a fork in a process that has threads. */
static void empty_pool_for_fork(void) {
    pthread_mutex_lock(&pool.staffing);
    end_workers();
}

static void resume_pool_after_fork(void) { pthread_mutex_unlock(&pool.staffing); }

/* Call once. No thread starts before a job needs it. */
static void init_pool(worker_starter *start_workers) {
    pool.start_workers = start_workers;
    reset_pool();
    read_worker_attributes();
    pthread_key_create(&workers_work, NULL);
    pthread_atfork(empty_pool_for_fork, resume_pool_after_fork, reset_pool);
}
