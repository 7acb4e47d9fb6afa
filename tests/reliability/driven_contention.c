/* The contention logic on clocks that the test sets. */
#include "common/contention.h"

double time_now = 1, rivals_used;

static double read_time(void) { return time_now; }
static double read_rivals(void) { return rivals_used; }

static const contention_clocks clocks = {read_time, read_rivals};
static contention state;

void start(int workers) { state = (contention){.workers = workers}; }
bool book(double worked, double delay) { return book_region(&state, &clocks, worked, delay); }
bool resting(void) { return is_resting(&state, &clocks); }
