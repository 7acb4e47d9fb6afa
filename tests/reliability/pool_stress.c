/* The pool alone, for ThreadSanitizer. Its workers are plain threads, since the sanitizer cannot see
 * libgomp's barriers. All that tasks read and write is plain memory, so any missing order in the pool is a
 * data race. */
#define _GNU_SOURCE
#define RETIREMENT 0.02
#include <assert.h>
#include <stdio.h>

#include "common/pool.h"

enum { MOST_THREADS = 65, MOST_TASKS = 300 };

typedef struct {
    pthread_t thread;
    void (*serve)(int slot);
    int slot;
} plain_thread;

static atomic_int living_workers;
static atomic_bool holds_workers_back;

static void *run_worker(void *worker_) {
    const plain_thread *w = worker_;
    while (w->slot > 1 && holds_workers_back && !pool.dismissed)
        usleep(100);
    w->serve(w->slot);
    return NULL;
}

static void start_workers(int count, void (*serve_slot)(int slot)) {
    plain_thread workers[MOST_THREADS];
    assert(!atomic_exchange(&living_workers, count));
    for (int i = 0; i < count; i++) {
        workers[i] = (plain_thread){.serve = serve_slot, .slot = i + 1};
        assert(!pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
    }
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    living_workers = 0;
}

typedef struct {
    int input, slots, rounding;
    int64_t slow_task, interrupting_task;
    int outputs[MOST_TASKS], scratch[MOST_THREADS];
} sums;

/* Stands for Python's: whether an exception is pending. The main thread alone uses these. */
static bool is_pending, has_signal;

static void check_job(unsigned *seed, int64_t tasks, int threads, bool interrupts);

static bool check_signals(void) {
    if (has_signal) {
        has_signal = false;
        check_job(&(unsigned){1}, 20, 3, false); /* A handler may call a kernel. */
        is_pending = true;
    }
    return is_pending;
}

static void add(const void *job, int64_t task, int slot) {
    sums *s = (sums *)job;
    assert(slot < s->slots && fegetround() == s->rounding);
    s->outputs[task] += s->input;
    s->scratch[slot]++;
    if (task == s->slow_task)
        usleep(3000); /* Long enough for the caller to fall asleep. */
    else if (task % 16 == 0)
        sched_yield();
    if (!slot && task >= s->interrupting_task && !is_pending)
        has_signal = true, signals.next_look = 0;
}

static int interrupted_jobs;

/* Each task runs once, or after an interrupt at most once, and none outlasts the call. */
static void check_job(unsigned *seed, int64_t tasks, int threads, bool interrupts) {
    const int own_rounding = fegetround(), slots = 1 + rand_r(seed) % (2 * threads);
    sums *s = malloc(sizeof *s);
    *s = (sums){.input = 1 + rand_r(seed) % 1000,
                .slots = (int)smaller(slots, threads),
                .rounding = rand_r(seed) % 2 ? FE_UPWARD : FE_TONEAREST,
                .slow_task = rand_r(seed) % 16 ? -1 : tasks - 1,
                .interrupting_task = interrupts ? rand_r(seed) % (tasks + 1) : tasks};
    fesetround(s->rounding);
    run_on_pool(&(work){.slot_task = add, .job = s, .slots = slots, .interruptible = interrupts}, tasks,
                threads);
    fesetround(own_rounding);
    int done = 0, counted = 0;
    for (int i = 0; i < MOST_TASKS; i++) {
        assert(s->outputs[i] == 0 || (i < tasks && s->outputs[i] == s->input));
        done += s->outputs[i] != 0;
    }
    for (int i = 0; i < MOST_THREADS; i++)
        counted += s->scratch[i];
    assert(counted == done && (done == tasks || (interrupts && has_raised())));
    free(s);
    if (interrupts) {
        interrupted_jobs += done < tasks;
        is_pending = has_signal = false;
        assert(!is_still_interrupted());
    }
}

typedef struct {
    unsigned seed;
    int most_threads, jobs;
    pthread_t thread;
} caller;

static void *make_calls(void *caller_) {
    caller *c = caller_;
    for (int i = 0; i < c->jobs; i++) {
        const int64_t tasks = rand_r(&c->seed) % (i % 3 ? 5 : MOST_TASKS);
        const int threads = i % 2 ? c->most_threads : 1 + rand_r(&c->seed) % c->most_threads;
        check_job(&c->seed, tasks, threads, on_main_thread() && i % 2);
        const int next = rand_r(&c->seed) % 100;
        if (next < 10)
            usleep((unsigned)(rand_r(&c->seed) % 2000)); /* Catches workers as they fall asleep. */
        if (next == 10) {
            empty_pool_for_fork();
            resume_pool_after_fork();
        }
    }
    return NULL;
}

static void call_at_once(int callers, int most_threads, int jobs) {
    caller all[callers];
    for (int i = 0; i < callers; i++)
        all[i] =
            (caller){.seed = (unsigned)(100 * most_threads + i), .most_threads = most_threads, .jobs = jobs};
    for (int i = 1; i < callers; i++)
        assert(!pthread_create(&all[i].thread, NULL, make_calls, &all[i]));
    make_calls(&all[0]);
    for (int i = 1; i < callers; i++)
        pthread_join(all[i].thread, NULL);
}

static atomic_int arrivals;
static int full_meetings;

/* A caller that comes just as the workers retire has no board, and nobody to wait for. */
static void meet(const void *threads, int64_t task) {
    (void)task;
    if (++arrivals == *(const int *)threads && pool.taken == 1)
        full_meetings++;
    while (arrivals < *(const int *)threads && pool.taken == 1)
        usleep(100);
}

/* Ends only if that many threads each take a task, so a lost wake-up is a hang. */
static void gather(int threads) {
    arrivals = 0;
    run_on_pool(&(work){.task = meet, .job = &threads, .slots = threads}, threads, threads);
}

static void wait_for_retirement(void) {
    while (living_workers)
        usleep(1000);
}

int main(void) {
    puts("started");
    fflush(stdout);
    signals.check = check_signals, signals.main_thread = pthread_self();
    init_pool(start_workers);

    holds_workers_back = true;
    call_at_once(1, 8, 20); /* Workers that never come keep nobody waiting. */
    holds_workers_back = false;

    static const int workers[] = {1, 2, 3, 8, 1, 33, 64, 5};
    for (size_t i = 0; i < sizeof workers / sizeof *workers; i++) {
        const int threads = workers[i] + 1;
        if (i % 2 == 0)
            wait_for_retirement();
        call_at_once(3, threads, 150);
        call_at_once(BOARDS + 4, threads, 30);
        call_at_once(1, threads, 100);
        for (unsigned pause = 0; pause < 2000; pause += 100)
            usleep(pause), gather(threads);
    }
    for (int pause = -10; pause < 10; pause++) /* A job meets the retirement. */
        gather(3), usleep((unsigned)(1e6 * RETIREMENT + 100 * (pause + 5))), call_at_once(2, 3, 2);
    wait_for_retirement();
    assert(interrupted_jobs > 0 && full_meetings > 100);
    empty_pool_for_fork();
    resume_pool_after_fork();
    puts("passed");
}
