/* Products of a matrix that is stored by diagonals or by blocks, read as it is. */
#pragma once

#include "common/long_sums.h"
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

/* The sums of a strip. The high parts are used only if it `is_long`: see long_sums.h. */
typedef struct {
    vec low[STRIP], high[STRIP];
    int64_t terms;
    bool is_long;
} strip_sums;

/* Adds a term to `n` whole vectors, or if that is 1 to the first `count` items of one. */
STAGE void add_term(strip_sums *sums, int n, int64_t count, const stored_t *weight, const stored_t *x) {
    const vec real = load_splat(weight), turn = turn_of(weight);
    UNROLL for (int i = 0; i < n; i++) sums->low[i] =
        add_product(sums->low[i], real, turn, count == LANES ? load(x + i * LANES) : load_first(x, count));
    if (sums->is_long && ends_chain(sums->terms++))
        carry_vectors(sums->high, sums->low, n);
}

/* From an entry's row to its column. A diagonal far outside the matrix is drawn nearer, lest that overflow.
 */
STAGE int64_t diagonal_shift(const so_structured *s, int64_t d) {
    const int64_t far = s->rows + s->columns, offset = smaller(larger(s->offsets[d], -far), far);
    return s->transposed ? -offset : offset;
}

STAGE void add_diagonals(const so_structured *s, int64_t row, const stored_t *x, int n, int64_t count,
                         strip_sums *sums) {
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
                      strip_sums *sums) {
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

STAGE void multiply_strip(const so_structured *s, int64_t row, int64_t column, int n, int64_t count,
                          bool is_long) {
    const stored_t *x = (const stored_t *)s->dense + column;
    stored_t *out = (stored_t *)s->out + row * s->width + column;
    strip_sums sums = {.is_long = is_long};
    s->indptr ? add_blocks(s, row, x, n, count, &sums) : add_diagonals(s, row, x, n, count, &sums);
    if (is_long)
        settle_vectors(sums.high, sums.low, n);
    UNROLL for (int i = 0; i < n; i++) store_as(out, i * LANES, sums.low[i], count, false);
}

/* For any width. It takes a copy, which stores cannot alias. */
STAGE void multiply_strips_as(const so_structured s, int64_t first, int64_t end, bool is_long) {
    for (int64_t row = first; row < end; row++) {
        int64_t column = 0;
        for (; column + STRIP * LANES <= s.width; column += STRIP * LANES)
            multiply_strip(&s, row, column, STRIP, LANES, is_long);
        for (; column + LANES <= s.width; column += LANES)
            multiply_strip(&s, row, column, 1, LANES, is_long);
        if (column < s.width)
            multiply_strip(&s, row, column, 1, (s.width - column) % LANES, is_long);
    }
}

/* Whether any of the rows [first, end) has too many terms for one chain of additions. */
STAGE bool has_long_sums(const so_structured *s, int64_t first, int64_t end) {
    if (!s->indptr)
        return is_long_sum(s->diagonals);
    const int64_t stop = end / s->block_rows;
    return next_long_row(s->indptr, first / s->block_rows, stop, LONGEST_CHAIN / s->block_columns) < stop;
}

KERNEL void multiply_strips(const so_structured *s, int64_t first, int64_t end) {
    if (LIMITS_CHAINS && has_long_sums(s, first, end))
        multiply_strips_as(*s, first, end, true);
    else
        multiply_strips_as(*s, first, end, false);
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

/* Adds the diagonals [d, stop) of the rows [first, end), times a vector. */
KERNEL void add_diagonal_products(const so_structured *s, int64_t d, int64_t stop, int64_t first, int64_t end,
                                  real_t *sums) {
    for (; d < stop; d++) {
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

/* Up to DIAGONAL_SUMS rows times a vector. */
static void sum_diagonals(const so_structured *s, int64_t first, int64_t end, real_t *sums) {
    const int64_t items = (end - first) * PARTS;
    memset(sums, 0, (size_t)items * sizeof *sums);
    if (!is_long_sum(s->diagonals)) {
        add_diagonal_products(s, 0, s->diagonals, first, end, sums);
        return;
    }
    real_t high[DIAGONAL_SUMS * PARTS] = {0};
    for (int64_t d = 0; d < s->diagonals; d += LONGEST_CHAIN) {
        add_diagonal_products(s, d, smaller(d + LONGEST_CHAIN, s->diagonals), first, end, sums);
        carry_reals(high, sums, items);
    }
    add_reals(sums, high, items);
}

/* `n` rows of one row of blocks, from its row `within`, times a vector. A block has `across` stored items in
 * a row. */
STAGE void sum_block_rows(const so_structured *s, const index_t *indptr, int64_t within, int n,
                          int64_t across, bool is_long, real_t *sums) {
    const index_t *indices = s->indices;
    const int64_t size = s->block_rows * across, whole = across - across % LANES;
    const stored_t *weights = (const stored_t *)s->values + indptr[0] * size + within * across;
    vec wide[BLOCK_ROWS] = {{0}}, high[BLOCK_ROWS] = {{0}};
    int64_t vectors = 0, numbers = 0;
    real_t real[BLOCK_ROWS] = {0}, imag[BLOCK_ROWS] = {0};
    for (int64_t block = indptr[0]; block < indptr[1]; block++, weights += size) {
        const stored_t *x = (const stored_t *)s->dense + indices[block] * across;
        for (int64_t c = 0; c < whole; c += LANES) {
            UNROLL for (int r = 0; r < n; r++) wide[r] =
                add_products(wide[r], load(weights + r * across + c), load(x + c));
            if (is_long && ends_chain(vectors++))
                carry_vectors(high, wide, n);
        }
        for (int64_t c = whole; c < across; c += PARTS) {
            UNROLL for (int r = 0; r < n; r++) {
                const stored_t *weight = weights + r * across + c;
                real[r] += IS_COMPLEX ? weight[0] * x[c] - weight[1] * x[c + 1] : weight[0] * x[c];
                imag[r] += IS_COMPLEX ? weight[0] * x[c + 1] + weight[1] * x[c] : 0;
            }
            if (is_long && ends_chain(numbers++)) {
                UNROLL for (int r = 0; r < n; r++) wide[r] += (vec){real[r], imag[r]}, real[r] = imag[r] = 0;
                carry_vectors(high, wide, n);
            }
        }
    }
    if (is_long)
        settle_vectors(high, wide, n);
    UNROLL for (int r = 0; r < n; r++) {
        const vec total = whole || is_long ? lane_total(wide[r]) : (vec){0};
        sums[r * PARTS] = total[0] + real[r];
        if (IS_COMPLEX)
            sums[r * PARTS + 1] = total[1] + imag[r];
    }
}

STAGE void sum_blocks_across(const so_structured *s, int64_t first, int64_t end, int64_t across, bool is_long,
                             real_t *sums) {
    const index_t *indptr = (const index_t *)s->indptr + first / s->block_rows;
    for (int64_t row = first, within = first % s->block_rows, n; row < end; row += n, sums += n * PARTS) {
        n = smaller(smaller(s->block_rows - within, end - row), BLOCK_ROWS);
        switch (n) {
        case 1: sum_block_rows(s, indptr, within, 1, across, is_long, sums); break;
        case 2: sum_block_rows(s, indptr, within, 2, across, is_long, sums); break;
        case 3: sum_block_rows(s, indptr, within, 3, across, is_long, sums); break;
        default: sum_block_rows(s, indptr, within, BLOCK_ROWS, across, is_long, sums);
        }
        if ((within += n) == s->block_rows)
            within = 0, indptr++;
    }
}

/* The rows [first, end) times a vector. The narrowest blocks are too short for a loop. */
KERNEL void sum_blocks(const so_structured s, int64_t first, int64_t end, real_t *sums) {
    if (LIMITS_CHAINS && has_long_sums(&s, first, end)) {
        sum_blocks_across(&s, first, end, s.block_columns * PARTS, true, sums);
        return;
    }
    switch (s.block_columns) {
    case 1: sum_blocks_across(&s, first, end, PARTS, false, sums); break;
    case 2: sum_blocks_across(&s, first, end, 2 * PARTS, false, sums); break;
    default: sum_blocks_across(&s, first, end, s.block_columns * PARTS, false, sums);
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
        multiply_strips(s, start, end);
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
