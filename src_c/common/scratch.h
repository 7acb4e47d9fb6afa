/* How much memory a kernel may take beside its result: the result's size, and a little for each thread. */
#pragma once

#include "base.h"

enum { THREAD_SCRATCH_BYTES = 1 << 20 };

/* What may be shared by all threads. It decides how work is cut, so it counts only one of them. */
STAGE int64_t scratch_limit(int64_t result_bytes) { return result_bytes + THREAD_SCRATCH_BYTES; }
