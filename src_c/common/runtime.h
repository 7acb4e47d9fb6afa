/* State of the process: its instruction set and its threads. Linked into one extension module only. */
#pragma once

#include "team.h"

enum { SO_MAX_THREADS = 1024 };

/* SO_BASELINE, SO_AVX2 or SO_AVX512: the best that the processor and the operating system support. */
int so_best_isa(void);

/* Call once. `cpu_quota` caps the default thread count. */
const so_team *so_start_team(int cpu_quota);
void so_set_threads(int count);
