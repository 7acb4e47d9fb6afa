/* A dot product for each head of each edge, for the depths that networks use: powers of two, up to two
 * vectors.
 *
 * The edges' rows are taken as one stream of vectors of products, however many heads each holds. Adding
 * neighbouring lanes, again and again, leaves the results in order. No branch depends on the graph. */
#pragma once

#include "common/prefetch.h"
#include "message.h"
#include "products/totals.h"

/* A term is a vector of products. A step folds four quads of them, and any STEP_TERMS edges make whole steps.
 */
enum { QUAD = 4, STEP_TERMS = QUAD * QUAD };
/* Elsewhere a conversion, or the wait for memory, hides what these loops gain. */
enum { HAS_HEAD_DOTS = !IS_HALF && SO_BUILD != SO_WIDE && LANES >= QUAD };

typedef struct {
    so_side lhs, rhs;
    int64_t nnz, heads, depth, tasks;
    stored_t *out;
    bool streams;
} head_dots_job;

#define EVERY_OTHER(lane, first) (2 * (lane) + (first))
STAGE vec neighbour_sums(vec x, vec y) {
    return SHUFFLE(x, y, EVERY_OTHER, 0) + SHUFFLE(x, y, EVERY_OTHER, 1);
}

/* Before AVX-512, moving lanes between a vector's halves takes several steps. So there, the sums of a quad
 * are left as totals.h makes them, and put in order last. */
enum { SUMS_IN_ORDER = VECTOR_BYTES == 64 };

/* Each lane of the result is the sum of four. */
STAGE vec quad_sums(const vec t[QUAD]) {
    return SUMS_IN_ORDER ? neighbour_sums(neighbour_sums(t[0], t[1]), neighbour_sums(t[2], t[3]))
                         : fold(fold(t[0], t[1], 1), fold(t[2], t[3], 1), 2);
}

#define FROM_EACH_HALF(lane, halves) ((lane) % (halves) * QUAD + (lane) / (halves))
STAGE vec in_order(vec sums) {
    return SUMS_IN_ORDER || LANES <= QUAD ? sums : SHUFFLE(sums, sums, FROM_EACH_HALF, (LANES + 3) / QUAD);
}

STAGE vec join_quads(vec x, vec y) { return SUMS_IN_ORDER ? neighbour_sums(x, y) : fold(x, y, QUAD); }

/* A side as the loop reads it. `coming` is its ids, some edges on. */
typedef struct {
    const stored_t *data;
    const index_t *ids, *coming;
    int64_t row;
} dot_side;

STAGE dot_side dot_side_of(const so_side *side, int64_t ahead) {
    return (dot_side){side->data, side->ids, (const index_t *)side->ids + ahead, side->row};
}

/* These loops lose nothing by a prefetch that stops at L2, however near the rows are. */
STAGE void prefetch_quad(dot_side side, int edges, int n, int64_t e, int64_t column) {
    const int items = QUAD / edges * n * LANES;
    UNROLL for (int i = 0; i < edges; i++)
        prefetch_gathered(side.data + side.coming[e + i] * side.row + column, items, items, true);
}

/* Where edges share their row, they take turns to ask for one term of it. */
STAGE void prefetch_in_turn(dot_side side, int edges, int n, int64_t e, int64_t column) {
    const int64_t term = (int64_t)((uint64_t)e / edges % (QUAD / edges));
    UNROLL for (int i = 0; i < n; i++)
        __builtin_prefetch(side.data + side.coming[e] * side.row + column + (term * n + i) * LANES);
}

/* A quad of terms, of `n` vectors each, from as many `edges`. */
STAGE vec fold_quad(dot_side lhs, dot_side rhs, int edges, int n, int64_t e, int64_t column) {
    const int each = QUAD / edges;
    vec terms[QUAD];
    UNROLL for (int i = 0; i < edges; i++) {
        const stored_t *a = lhs.data + lhs.ids[e + i] * lhs.row + column;
        const stored_t *b = rhs.data + rhs.ids[e + i] * rhs.row + column;
        UNROLL for (int k = 0; k < each; k++, a += n * LANES, b += n * LANES) {
            const vec term = load(a) * load(b);
            terms[i * each + k] = n == 1 ? term : term + load(a + LANES) * load(b + LANES);
        }
    }
    return quad_sums(terms);
}

STAGE stored_t *store_dots(stored_t *out, const vec *dots, int count, bool streams) {
    UNROLL for (int i = 0; i < count; i++, out += LANES) {
        if (streams)
            stream_bytes(out, (u8v)dots[i]);
        else
            prefetch_stream(out), store(out, dots[i]);
    }
    return out;
}

/* If the ids of only one side jump about, that is the rhs. */
STAGE void fold_edges(const head_dots_job job, int edges, int n, int64_t e, int64_t end) {
    const int64_t width = job.heads * job.depth, lanes = smaller(job.depth, LANES);
    const int64_t ahead = smaller(MOST_AHEAD, job.nnz - end);
    const dot_side lhs = dot_side_of(&job.lhs, ahead), rhs = dot_side_of(&job.rhs, ahead);
    stored_t *out = job.out + e * job.heads;
    for (int64_t column = 0; e < end;) {
        vec quads[QUAD];
        UNROLL for (int i = 0; i < QUAD; i++) {
            if (UNLIKELY(job.lhs.prefetch))
                prefetch_quad(lhs, edges, n, e, column);
            else
                prefetch_in_turn(lhs, edges, n, e, column);
            if (edges == 1 || job.rhs.prefetch)
                prefetch_quad(rhs, edges, n, e, column);
            quads[i] = fold_quad(lhs, rhs, edges, n, e, column);
            if (edges > 1 || (column += QUAD * n * LANES) == width)
                e += edges, column = 0;
        }
        const vec halves[2] = {join_quads(quads[0], quads[1]), join_quads(quads[2], quads[3])};
        const vec whole = neighbour_sums(halves[0], halves[1]);
        if (lanes == QUAD) {
            UNROLL for (int i = 0; i < QUAD; i++) quads[i] = in_order(quads[i]);
            out = store_dots(out, quads, QUAD, job.streams);
        } else if (lanes == 2 * QUAD || LANES <= 2 * QUAD) {
            out = store_dots(out, halves, 2, job.streams);
        } else {
            out = store_dots(out, &whole, 1, job.streams);
        }
    }
}

STAGE int64_t edge_terms(int64_t heads, int64_t depth) { return heads * smaller(depth, LANES) / LANES; }

enum { USUAL_DEPTH = 16, USUAL_VECTORS = USUAL_DEPTH / LANES };

KERNEL void head_dots_range(const head_dots_job *job, int64_t begin, int64_t end) {
    const int64_t terms = edge_terms(job->heads, job->depth);
    if (USUAL_VECTORS <= 2 && job->heads == QUAD && job->depth == USUAL_DEPTH && !job->lhs.prefetch) {
        head_dots_job usual = *job; /* The compiler then knows these. */
        usual.heads = QUAD, usual.depth = USUAL_DEPTH, usual.lhs.prefetch = false;
        fold_edges(usual, 1, USUAL_VECTORS, begin, end);
    } else if (job->depth > LANES)
        terms == 2 ? fold_edges(*job, 2, 2, begin, end) : fold_edges(*job, 1, 2, begin, end);
    else if (terms == 1)
        fold_edges(*job, 4, 1, begin, end);
    else
        terms == 2 ? fold_edges(*job, 2, 1, begin, end) : fold_edges(*job, 1, 1, begin, end);
}

/* The last edges overlap those before them. */
static void head_dots_task(const void *job_, int64_t task) {
    head_dots_job job = *(const head_dots_job *)job_;
    const int64_t runs = job.nnz / STEP_TERMS;
    head_dots_range(&job, part_start(runs, job.tasks, task) * STEP_TERMS,
                    part_start(runs, job.tasks, task + 1) * STEP_TERMS);
    finish_streaming();
    job.streams = false;
    if (task == job.tasks - 1 && job.nnz % STEP_TERMS)
        head_dots_range(&job, job.nnz - STEP_TERMS, job.nnz);
}

static bool suits_head_dots(const so_messages *m) {
    const int64_t heads = m->groups, depth = m->width, terms = edge_terms(heads, depth);
    if (!(heads > 1 && depth >= QUAD && 2 * LANES % depth == 0 && heads * depth % LANES == 0))
        return false;
    for (int64_t h = 0; h < heads; h++)
        if (m->lhs.offsets[h] != h * depth || m->rhs.offsets[h] != h * depth)
            return false;
    return (terms <= 2 || terms % QUAD == 0) && m->lhs.ids && m->rhs.ids && m->nnz >= STEP_TERMS;
}

/* False, having done nothing, for other shapes. */
static bool head_dots(const so_team *team, const so_messages *request, void *out) {
    if (!HAS_HEAD_DOTS || !suits_head_dots(request))
        return false;
    const so_messages m = with_prefetch(request);
    const int64_t row_bytes = m.groups * m.width * REAL_BYTES;
    const head_dots_job job = {
        .lhs = m.lhs.prefetch ? m.rhs : m.lhs,
        .rhs = m.lhs.prefetch ? m.lhs : m.rhs,
        .nnz = m.nnz,
        .heads = m.groups,
        .depth = m.width,
        .tasks = smaller(task_count((double)m.nnz * message_cycles(&m)), m.nnz / STEP_TERMS),
        .out = out,
        .streams = streaming_pays(out, (double)(m.nnz * m.groups) * REAL_BYTES,
                                  ((double)m.lhs.rows + (double)m.rhs.rows) * (double)row_bytes),
    };
    team->run(head_dots_task, &job, job.tasks);
    return true;
}
