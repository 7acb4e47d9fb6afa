/* Products of a matrix that is stored by diagonals or by blocks, read as it is. */
#pragma once

#include "common/element.h"
#include "common/reduction.h"
#include "products.h"
#if SO_DTYPE == SO_INT64
#include "integers.h"
#include "widening.h"
#endif

enum {
    /* Vectors of a result row that are summed together. More share each entry's cost, and need registers. */
    STRIP = 4,
    /* Rows of a block that are summed together, so that their additions overlap. */
    BLOCK_ROWS = 4,
    /* Sums that every diagonal passes over in turn. More make each pass longer; fewer stay in L1. */
    DIAGONAL_SUMS = 1024,
};

typedef struct {
    so_structured s;
    int64_t tasks;
} structured_job;

/* Adds a term to `n` whole vectors, or if that is 1 to the first `count` items of one. */
STAGE void add_term(vec sums[STRIP], int n, int64_t count, const stored_t *weight, const stored_t *x) {
    const vec real = load_splat(weight), turn = turn_of(weight);
    UNROLL for (int i = 0; i < n; i++) sums[i] =
        add_product(sums[i], real, turn, count == LANES ? load(x + i * LANES) : load_first(x, count));
}

/* From an entry's row to its column. A diagonal far outside the matrix is drawn nearer, lest that overflow.
 */
STAGE int64_t diagonal_shift(const so_structured *s, int64_t d) {
    const int64_t far = s->rows + s->columns, offset = smaller(larger(s->offsets[d], -far), far);
    return s->transposed ? -offset : offset;
}

STAGE void add_diagonals(const so_structured *s, int64_t row, const stored_t *x, int n, int64_t count,
                         vec *sums) {
    for (int64_t d = 0; d < s->diagonals; d++) {
        const int64_t column = row + diagonal_shift(s, d), item = s->transposed ? row : column;
        if ((uint64_t)column >= (uint64_t)s->columns || item >= s->length)
            continue;
        const stored_t *weight = (const stored_t *)s->values + (d * s->length + item) * PARTS;
        if (weight[0] != 0 || weight[PARTS - 1] != 0)
            add_term(sums, n, count, weight, x + column * s->width);
    }
}

STAGE void add_blocks(const so_structured *s, int64_t row, const stored_t *x, int n, int64_t count,
                      vec *sums) {
    const index_t *indptr = (const index_t *)s->indptr + row / s->block_rows, *indices = s->indices;
    const int64_t within = row % s->block_rows, across = s->block_columns;
    for (int64_t block = indptr[0]; block < indptr[1]; block++) {
        const stored_t *weights =
            (const stored_t *)s->values + (block * s->block_rows + within) * across * PARTS;
        const stored_t *operands = x + indices[block] * across * s->width;
        for (int64_t c = 0; c < across; c++)
            add_term(sums, n, count, weights + c * PARTS, operands + c * s->width);
    }
}

STAGE void multiply_strip(const so_structured *s, int64_t row, int64_t column, int n, int64_t count) {
    const stored_t *x = (const stored_t *)s->dense + column;
    stored_t *out = (stored_t *)s->out + row * s->width + column;
    vec sums[STRIP] = {{0}};
    s->indptr ? add_blocks(s, row, x, n, count, sums) : add_diagonals(s, row, x, n, count, sums);
    UNROLL for (int i = 0; i < n; i++) store_as(out, i * LANES, sums[i], count, false);
}

/* For any width. It takes a copy, which stores cannot alias. */
KERNEL void multiply_strips(const so_structured s, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; row++) {
        int64_t column = 0;
        for (; column + STRIP * LANES <= s.width; column += STRIP * LANES)
            multiply_strip(&s, row, column, STRIP, LANES);
        for (; column + LANES <= s.width; column += LANES)
            multiply_strip(&s, row, column, 1, LANES);
        if (column < s.width)
            multiply_strip(&s, row, column, 1, (s.width - column) % LANES);
    }
}

#define PART_OF(lane, part) ((lane) / 2 * 2 + (part))

/* sum + weights * x, number by number. */
STAGE vec add_products(vec sum, vec weights, vec x) {
    if (!IS_COMPLEX)
        return sum + weights * x;
    const vec turn = SHUFFLE(weights, weights, PART_OF, 1) * (vec){EACH_LANE(ALTERNATE, (real_t)1)};
    return add_product(sum, SHUFFLE(weights, weights, PART_OF, 0), turn, x);
}

/* The same, where a weight of zero is no entry, whatever x holds. */
STAGE vec add_nonzero(vec sum, vec weights, vec x) {
    ivec is_entry = weights != 0;
    if (IS_COMPLEX)
        is_entry |= SHUFFLE(is_entry, is_entry, FLIP, 1);
    return add_products(sum, weights, (vec)((ivec)x & is_entry));
}

/* The rows [first, end) times a vector. */
KERNEL void sum_diagonals(const so_structured *s, int64_t first, int64_t end, real_t *sums) {
    memset(sums, 0, (size_t)(end - first) * PARTS * sizeof *sums);
    for (int64_t d = 0; d < s->diagonals; d++) {
        const int64_t shift = diagonal_shift(s, d), row = larger(first, -shift);
        const int64_t column = row + shift, item = s->transposed ? row : column;
        const int64_t count = smaller(end - row, smaller(s->columns - column, s->length - item)) * PARTS;
        if (count <= 0)
            continue;
#if SO_DTYPE == SO_INT64
        real_t tile[DIAGONAL_SUMS];
        const stored_t *weights = widened(s->values, s->value_dtype, d * s->length + item, count, tile);
#else
        const stored_t *weights = (const stored_t *)s->values + (d * s->length + item) * PARTS;
#endif
        const stored_t *x = (const stored_t *)s->dense + column * PARTS;
        real_t *target = sums + (row - first) * PARTS;
        int64_t i = 0;
        for (; i + LANES <= count; i += LANES)
            store_real(target + i, add_nonzero(load_real(target + i), load(weights + i), load(x + i)));
        if (i < count)
            store_real_first(target + i,
                             add_nonzero(load_real_first(target + i, count - i),
                                         load_first(weights + i, count - i), load_first(x + i, count - i)),
                             count - i);
    }
}

/* `n` rows of one row of blocks, from its row `within`, times a vector. A block has `across` stored items in
 * a row. */
STAGE void sum_block_rows(const so_structured *s, const index_t *indptr, int64_t within, int n,
                          int64_t across, real_t *sums) {
    const index_t *indices = s->indices;
    const int64_t size = s->block_rows * across, whole = across - across % LANES;
    const stored_t *weights = (const stored_t *)s->values + indptr[0] * size + within * across;
    vec wide[BLOCK_ROWS] = {{0}};
    real_t real[BLOCK_ROWS] = {0}, imag[BLOCK_ROWS] = {0};
    for (int64_t block = indptr[0]; block < indptr[1]; block++, weights += size) {
        const stored_t *x = (const stored_t *)s->dense + indices[block] * across;
        for (int64_t c = 0; c < whole; c += LANES) {
            UNROLL for (int r = 0; r < n; r++) wide[r] =
                add_products(wide[r], load(weights + r * across + c), load(x + c));
        }
        for (int64_t c = whole; c < across; c += PARTS) {
            UNROLL for (int r = 0; r < n; r++) {
                const stored_t *weight = weights + r * across + c;
                real[r] += IS_COMPLEX ? weight[0] * x[c] - weight[1] * x[c + 1] : weight[0] * x[c];
                imag[r] += IS_COMPLEX ? weight[0] * x[c + 1] + weight[1] * x[c] : 0;
            }
        }
    }
    UNROLL for (int r = 0; r < n; r++) {
        const vec total = whole ? lane_total(wide[r]) : (vec){0};
        sums[r * PARTS] = total[0] + real[r];
        if (IS_COMPLEX)
            sums[r * PARTS + 1] = total[1] + imag[r];
    }
}

STAGE void sum_blocks_across(const so_structured *s, int64_t first, int64_t end, int64_t across,
                             real_t *sums) {
    const index_t *indptr = (const index_t *)s->indptr + first / s->block_rows;
    for (int64_t row = first, within = first % s->block_rows, n; row < end; row += n, sums += n * PARTS) {
        n = smaller(smaller(s->block_rows - within, end - row), BLOCK_ROWS);
        switch (n) {
        case 1: sum_block_rows(s, indptr, within, 1, across, sums); break;
        case 2: sum_block_rows(s, indptr, within, 2, across, sums); break;
        case 3: sum_block_rows(s, indptr, within, 3, across, sums); break;
        default: sum_block_rows(s, indptr, within, BLOCK_ROWS, across, sums);
        }
        if ((within += n) == s->block_rows)
            within = 0, indptr++;
    }
}

/* The rows [first, end) times a vector. The narrowest blocks are too short for a loop. */
KERNEL void sum_blocks(const so_structured s, int64_t first, int64_t end, real_t *sums) {
    switch (s.block_columns) {
    case 1: sum_blocks_across(&s, first, end, PARTS, sums); break;
    case 2: sum_blocks_across(&s, first, end, 2 * PARTS, sums); break;
    default: sum_blocks_across(&s, first, end, s.block_columns * PARTS, sums);
    }
}

#if SO_DTYPE == SO_INT64
/* The same for blocks of any integers, which are widened a tile at a time. */
KERNEL void sum_integer_blocks(const so_structured *s, int64_t first, int64_t end, real_t *sums) {
    const index_t *indptr = (const index_t *)s->indptr + first / s->block_rows;
    const int64_t size = s->block_rows * s->block_columns, rows = (end - first) / s->block_rows;
    real_t tile[SO_WIDENED_ITEMS], partial[SO_WIDENED_ITEMS];
    index_t spans[SO_WIDENED_ITEMS + 1] = {0};
    so_structured part = *s;
    part.indptr = spans;
    memset(sums, 0, (size_t)(end - first) * sizeof *sums);
    for (int64_t row = 0, begin = indptr[0]; begin < indptr[rows];) {
        const int64_t limit = smaller(begin + SO_WIDENED_ITEMS / size, indptr[rows]);
        int64_t count = 0;
        for (; begin + spans[count] < limit && count < SO_WIDENED_ITEMS / s->block_rows; count++)
            spans[count + 1] = (index_t)(smaller(indptr[row + count + 1], limit) - begin);
        part.indices = (const index_t *)s->indices + begin;
        part.values = widened(s->values, s->value_dtype, begin * size, spans[count] * size, tile);
        sum_blocks(part, 0, count * s->block_rows, partial);
        add_reals(sums + row * s->block_rows, partial, count * s->block_rows);
        begin += spans[count];
        row += count - (begin < indptr[row + count]);
    }
}
#endif

STAGE int64_t structured_start(const structured_job *job, int64_t task) {
    const so_structured *s = &job->s;
    if (!s->indptr || task == 0 || task == job->tasks)
        return part_start(s->rows, job->tasks, task);
    return first_row_of(s->indptr, s->rows / s->block_rows, job->tasks, task) * s->block_rows;
}

static void structured_task(const void *job, int64_t task) {
    const so_structured *s = &((const structured_job *)job)->s;
    const int64_t start = structured_start(job, task), end = structured_start(job, task + 1);
    if (s->width > PARTS)
        multiply_strips(*s, start, end);
#if SO_DTYPE == SO_INT64
    else if (s->indptr && integer_bytes(s->value_dtype) < REAL_BYTES)
        sum_integer_blocks(s, start, end, (real_t *)s->out + start);
#endif
    else if (s->indptr)
        sum_blocks(*s, start, end, (real_t *)s->out + start * PARTS);
    else
        for (int64_t first = start; first < end; first += DIAGONAL_SUMS)
            sum_diagonals(s, first, smaller(first + DIAGONAL_SUMS, end), (real_t *)s->out + first * PARTS);
}

static void multiply_structured(const so_team *team, const so_structured *s) {
    const double entries = s->indptr ? (double)((const index_t *)s->indptr)[s->rows / s->block_rows] *
                                           (double)(s->block_rows * s->block_columns)
                                     : (double)s->diagonals * (double)s->rows;
    const double entry_cycles = s->width > PARTS ? 2 + (double)s->width / LANES
                                : s->indptr      ? 1
                                                 : 2. * PARTS / LANES;
    const structured_job job = {*s, smaller(task_count((entries + (double)s->rows) * entry_cycles), s->rows)};
    team->run(structured_task, &job, job.tasks);
}
