/* A message for each edge, in entry order. */
#pragma once

#include "head_dots.h"
#include "message.h"

typedef struct {
    so_messages messages;
    int64_t tasks;
    stored_t *out;
    bool streams;
} gsddmm_job;

/* A short run is stored as a whole vector while that stays before `limit`: the next run overwrites the
 * excess. */
STAGE void write_run(const so_messages *m, so_message op, const stored_t *a, const stored_t *b, int64_t width,
                     stored_t *out, const stored_t *limit, bool streams) {
    if (width < LANES) {
        const vec value =
            combine(op, load_run(a, m->lhs_advances, 0, width), load_run(b, m->rhs_advances, 0, width));
        limit - out >= LANES ? store(out, value) : store_first(out, value, width);
        return;
    }
    for (int64_t next = 0; next < width; next += LANES) {
        const int64_t k = smaller(next, width - LANES);
        const vec value =
            combine(op, load_run(a, m->lhs_advances, k, LANES), load_run(b, m->rhs_advances, k, LANES));
        !IS_HALF &&streams ? stream_bytes(out + k, (u8v)value) : store(out + k, value);
    }
}

STAGE void write_messages(const so_messages *m, so_message op, int64_t groups, int64_t width, int64_t begin,
                          int64_t end, stored_t *out, bool streams) {
    const int64_t lhs_items = groups > 1        ? items_read(m, &m->lhs, m->lhs_advances)
                              : m->lhs_advances ? width
                                                : 1;
    const int64_t rhs_items = groups > 1        ? items_read(m, &m->rhs, m->rhs_advances)
                              : m->rhs_advances ? width
                                                : 1;
    const stored_t *limit = out + (end - begin) * groups * width;
    for (int64_t e = begin; e < end; e++) {
        prefetch_sides(m, e, lhs_items, rhs_items);
        const stored_t *a = side_row(&m->lhs, e), *b = side_row(&m->rhs, e);
        for (int64_t g = 0; g < groups; g++, out += width)
            write_run(m, op, groups > 1 ? a + m->lhs.offsets[g] : a, groups > 1 ? b + m->rhs.offsets[g] : b,
                      width, out, limit, streams);
    }
}

/* With one item for each edge, the lanes are edges. */
#define ONE_OF(lane, rows) *(rows)[lane]
STAGE vec load_edges(const so_side *side, int64_t e) {
    const stored_t *rows[LANES];
    side_rows(side, e, rows);
#if IS_HALF
    return widen((halfv){EACH_LANE(ONE_OF, rows)});
#else
    return (vec){EACH_LANE(ONE_OF, rows)};
#endif
}

KERNEL void write_scalars(so_messages m, int64_t e, int64_t end, stored_t *out) {
    for (; e + LANES <= end; e += LANES, out += LANES)
        store(out, combine(m.op, load_edges(&m.lhs, e), load_edges(&m.rhs, e)));
    for (; e < end; e++, out++)
        store_one(out, combine(m.op, load_splat(side_row(&m.lhs, e)), load_splat(side_row(&m.rhs, e)))[0]);
}

/* For rows of one vector on nodes, where even the branches that are predicted count. */
STAGE void write_vectors(const so_messages *m, so_message op, int64_t e, int64_t end, stored_t *out,
                         bool streams, bool prefetch) {
    const index_t *lhs_ids = m->lhs.ids, *rhs_ids = m->rhs.ids;
    const stored_t *lhs = m->lhs.data, *rhs = m->rhs.data;
    const so_side jumping = m->lhs.prefetch ? m->lhs : m->rhs;
    _Pragma("GCC unroll 2") for (; e < end; e++, out += LANES) {
        if (prefetch)
            prefetch_coming(&jumping, e, 0, 1);
        const vec value =
            combine(op, load(lhs + lhs_ids[e] * m->lhs.row), load(rhs + rhs_ids[e] * m->rhs.row));
        streams ? stream_bytes(out, (u8v)value) : store(out, value);
    }
}

STAGE void write_vector_rows(const so_messages *m, so_message op, int64_t begin, int64_t end, stored_t *out,
                             bool streams) {
    if (IS_HALF || !m->lhs.ids || !m->rhs.ids || (m->lhs.prefetch && m->rhs.prefetch))
        write_messages(m, op, 1, LANES, begin, end, out, streams);
    else if (m->lhs.prefetch || m->rhs.prefetch)
        write_vectors(m, op, begin, end, out, streams, true);
    else
        write_vectors(m, op, begin, end, out, streams, false);
}

STAGE void write_shapes(so_messages m, so_message op, int64_t begin, int64_t end, stored_t *out,
                        bool streams) {
    if (m.groups > 1 || !m.lhs_advances || !m.rhs_advances)
        write_messages(&m, op, m.groups, m.width, begin, end, out, streams);
    else if (m.width == LANES)
        write_vector_rows(&m, op, begin, end, out, streams);
    else
        write_messages(&m, op, 1, m.width, begin, end, out, streams);
}

static void gsddmm_task(const void *job_, int64_t task) {
    const gsddmm_job *job = job_;
    so_messages m = job->messages;
    const int64_t begin = part_start(m.nnz, job->tasks, task), end = part_start(m.nnz, job->tasks, task + 1);
    stored_t *out = job->out + begin * m.groups * m.width;
    stop_prefetch_at_end(&m.lhs, &m.rhs, end, m.nnz);
    if (m.groups * m.width == 1) {
        write_scalars(m, begin, end, out);
        return;
    }
    switch (m.op) {
    case SO_ADD: write_shapes(m, SO_ADD, begin, end, out, job->streams); break;
    case SO_SUB: write_shapes(m, SO_SUB, begin, end, out, job->streams); break;
    case SO_MUL: write_shapes(m, SO_MUL, begin, end, out, job->streams); break;
    case SO_DIV: write_shapes(m, SO_DIV, begin, end, out, job->streams); break;
    default: write_shapes(m, SO_COPY, begin, end, out, job->streams);
    }
    finish_streaming();
}

static void gsddmm(const so_team *team, const so_messages *m, void *out) {
    if (m->op == SO_DOT) {
        if (!head_dots(team, m, out))
            products->dots(team, &(so_dots){m->lhs, m->rhs, m->nnz, m->groups, m->width, false, false}, out);
        return;
    }
    const double items = (double)(m->groups * m->width), rows = (double)m->lhs.rows + (double)m->rhs.rows;
    const bool streams = m->width % LANES == 0 &&
                         streaming_pays(out, (double)m->nnz * items * REAL_BYTES,
                                        rows * items * REAL_BYTES + 2. * (double)m->nnz * sizeof(index_t));
    const gsddmm_job job = {with_prefetch(m), task_count((double)m->nnz * message_cycles(m)), out, streams};
    team->run(gsddmm_task, &job, job.tasks);
}
