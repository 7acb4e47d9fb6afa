/* Finds out how many threads can be started, since libgomp ends the process if one that it wants cannot. */
#pragma once

#include <ctype.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "clock.h"
#include "runtime.h"

/* Seconds until threads that could not start are tried again. A trial takes about 30 microseconds each. */
static const double TRIAL_INTERVAL = 1;
/* The longest wait for the system to stop counting a trial's threads. */
static const double EXIT_PATIENCE = 0.05;

/* The OpenMP workers of one calling thread. A library that shares them may end some at any time. */
typedef struct {
    atomic_int members; /* The caller and each living worker that has served it. The last one frees this. */
    /* The last trial: when it was, what it was for, and what came of it. */
    double tried;
    int wanted, granted, members_then;
} crew;

static pthread_key_t crew_led, crew_joined;
static pthread_attr_t worker_attributes;

static void leave_crew(void *crew_) {
    crew *c = crew_;
    if (c && !--c->members)
        free(c);
}

static inline void join_crew(crew *c) {
    crew *before = pthread_getspecific(crew_joined);
    if (before == c || pthread_setspecific(crew_joined, c))
        return;
    c->members++;
    leave_crew(before);
}

/* The calling thread's; NULL if there is no memory for it. */
static inline crew *own_crew(void) {
    crew *c = pthread_getspecific(crew_led);
    if (c || !(c = malloc(sizeof *c)))
        return c;
    *c = (crew){.members = 1};
    if (!pthread_setspecific(crew_led, c))
        return c;
    free(c);
    return NULL;
}

/* For a change of OpenMP runtime, after which the old workers are of no use. */
static inline void forget_crew(void) {
    leave_crew(pthread_getspecific(crew_led));
    pthread_setspecific(crew_led, NULL);
}

/* OpenMP's notation: kilobytes, unless B, M or G follows. */
static inline size_t stack_bytes(const char *text) {
    char *unit;
    const size_t number = strtoull(text, &unit, 10);
    const int letter = toupper((unsigned char)unit[strspn(unit, " \t")]);
    return number << (letter == 'B' ? 0 : letter == 'M' ? 20 : letter == 'G' ? 30 : 10);
}

static inline void start_counting_workers(void) {
    pthread_key_create(&crew_led, leave_crew);
    pthread_key_create(&crew_joined, leave_crew);
    pthread_attr_init(&worker_attributes);
    const char *size = getenv("OMP_STACKSIZE") ? getenv("OMP_STACKSIZE") : getenv("GOMP_STACKSIZE");
    if (size)
        pthread_attr_setstacksize(&worker_attributes, stack_bytes(size));
}

typedef struct {
    pthread_mutex_t *gate;
    pthread_t thread;
    long id;
} trial_thread;

static void *wait_at_gate(void *trial_) {
    trial_thread *trial = trial_;
#ifdef __linux__
    trial->id = syscall(SYS_gettid);
#endif
    pthread_mutex_lock(trial->gate);
    pthread_mutex_unlock(trial->gate);
    return NULL;
}

/* Linux counts a thread against its limits for a moment after it has been joined. */
static inline void end_trial_thread(const trial_thread *trial, double deadline) {
    pthread_join(trial->thread, NULL);
#ifdef __linux__
    while (!syscall(SYS_tgkill, getpid(), trial->id, 0) && now() < deadline)
        sched_yield();
#else
    (void)deadline;
#endif
}

/* How many of `count` more threads can exist at once. */
static inline int startable(int count) {
    trial_thread *trials = malloc((size_t)count * sizeof *trials);
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    int started = 0;
    pthread_mutex_lock(&gate);
    for (; trials && started < count; started++) {
        trials[started].gate = &gate;
        if (pthread_create(&trials[started].thread, &worker_attributes, wait_at_gate, &trials[started]))
            break;
    }
    pthread_mutex_unlock(&gate);
    const double deadline = now() + EXIT_PATIENCE;
    for (int i = 0; i < started; i++)
        end_trial_thread(&trials[i], deadline);
    free(trials);
    return started;
}

/* The size of a region that can be entered, up to `wanted`. Where threads are short it leaves half of those
 * that could start, and so their memory, to the rest of the program. */
static inline int affordable_threads(crew *c, int wanted) {
    const int members = c->members;
    if (wanted <= members)
        return wanted;
    if (wanted == c->wanted && members >= c->members_then && now() - c->tried < TRIAL_INTERVAL)
        return c->granted;
    /* The spare one stands for what OpenMP allocates beside the stacks. */
    const int missing = wanted - members, started = startable(missing + 1);
    c->granted = started > missing ? wanted : (int)larger(members, (members + started) / 2);
    c->tried = now(), c->wanted = wanted, c->members_then = c->granted;
    return c->granted;
}
