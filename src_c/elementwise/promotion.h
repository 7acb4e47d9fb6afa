/* A copy of an array in a dtype that it promotes to, on every thread. */
#pragma once

#include "elementwise.h"

typedef struct {
    const char *source;
    char *target;
    int source_dtype, target_dtype, isa;
    int64_t count;
} so_promotion;

static inline int64_t promotion_tasks(const so_promotion *p) { return task_count((double)p->count); }

static void promotion_task(const void *job, int64_t task) {
    const so_promotion *p = job;
    const int64_t first = part_start(p->count, promotion_tasks(p), task);
    so_elementwise[p->isa][p->target_dtype]->convert(
        p->source + first * SO_ITEM_BYTES(p->source_dtype), p->source_dtype,
        p->target + first * SO_ITEM_BYTES(p->target_dtype),
        part_start(p->count, promotion_tasks(p), task + 1) - first);
}

static inline void so_promote(const so_team *team, const so_promotion *p) {
    team->run(promotion_task, p, promotion_tasks(p));
}
