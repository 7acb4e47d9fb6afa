#pragma once

#pragma GCC visibility push(hidden)
// Returns a fiber that will run `entry`, which must never return. `stack_top` is aligned to 16 bytes.
void *start_fiber(void *stack_top, void (*entry)());
// Stores the running fiber in `*suspended`, and continues `next`.
extern "C" void switch_fiber(void **suspended, void *next);
#pragma GCC visibility pop
