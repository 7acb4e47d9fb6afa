/* Finds out how many threads can be started, since libgomp ends the process if one that it wants cannot. */
#pragma once

#include <ctype.h>
#include <pthread.h>
#include <sched.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "base.h"
#include "clock.h"

/* Requests until threads that could not start are tried again. A trial takes 30 microseconds for each. */
enum { REQUESTS_BETWEEN_TRIALS = 1000 };
/* The longest wait for the system to stop counting a trial's threads, in seconds. */
static const double EXIT_PATIENCE = 0.05;

/* Those of the threads that OpenMP starts. */
static pthread_attr_t worker_attributes;

/* OpenMP's notation: kilobytes, unless B, M or G follows. */
static inline size_t stack_bytes(const char *text) {
    char *unit;
    const size_t number = strtoull(text, &unit, 10);
    const int letter = toupper((unsigned char)unit[strspn(unit, " \t")]);
    return number << (letter == 'B' ? 0 : letter == 'M' ? 20 : letter == 'G' ? 30 : 10);
}

static inline void read_worker_attributes(void) {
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

/* The last trial of a pool that may want more threads than it has. */
typedef struct {
    int wanted, granted, requests_since;
} trial_record;

/* Whether a trial would only repeat the last one's refusal. */
static inline bool was_refused(trial_record *last, int wanted) {
    return wanted <= last->wanted && last->requests_since++ < REQUESTS_BETWEEN_TRIALS;
}

/* How many threads a pool can have that has `present`, up to `wanted`. Where threads are short it leaves half
 * of them, and so their memory, to the rest of the program. */
static inline int affordable_threads(trial_record *last, int present, int wanted) {
    /* The spare one stands for what OpenMP allocates beside the stacks. */
    const int missing = wanted - present, started = startable(missing + 1);
    const int granted = started > missing ? wanted : (int)larger(present, (present + started) / 2);
    *last = (trial_record){wanted, granted, 0};
    return granted;
}
