/* State of the process: its instruction set and its threads. Linked into one extension module only. */
#pragma once

#include "team.h"

enum { SO_MAX_THREADS = 1024 };

/* SO_BASELINE, SO_AVX2 or SO_AVX512: the best that the processor and the operating system support. */
int so_best_isa(void);

/* Runs Python's signal handlers, and returns whether an exception is now pending. */
typedef bool so_signal_check(void);

/* Call once. `cpu_quota` caps the default thread count. `main_thread` is Python's identifier of it. */
const so_team *so_start_team(int cpu_quota, so_signal_check *check, unsigned long main_thread);
void so_set_threads(int count);
/* The calling thread's. The team's `size` is this or the number of cores, whichever is lower. */
int so_get_threads(void);
/* For tests and the benchmark: cuts work as on a machine with that many cores, or with 0 as on this one.
 * Returns the count before. */
int so_assume_cores(int count);
/* For the benchmark. Until this is called with NULL, the calling thread does all its tasks itself, and adds
 * to `seconds` the time that they would have overlapped on enough cores. */
void so_record_overlap(double *seconds);
/* A cap on the calling thread's team, or 0 for none. */
void so_set_limit(int count);
/* Exported, because threadpoolctl recognises a library by a symbol. */
__attribute__((visibility("default"))) int so_get_limit(void);
int so_openmp_threads(void);
/* Says that the calling thread has read one of PyTorch's tensors, so that its next jobs join PyTorch's pool.
 */
void so_note_tensor(void);
/* Between a change of 1 and one of -1, the calling thread's kernels run to their end. */
void so_hold_interrupts(int change);
