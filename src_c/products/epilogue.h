/* What addmm does to a product's unrounded sums before they are stored. combine.h carries it out. */
#pragma once

#include "common/base.h"

/* An integer product reads `integer`, a real one `real`, and a complex one `real` and `imag`. */
typedef struct {
    double real, imag;
    int64_t integer;
} so_scalar;

/* out[r, c] = alpha * product[r, c] + beta * input[r, c], rounded once. A null so_epilogue * means none.
 *
 * The input has the result's dtype, and is either apart from the result or the result itself, item for item.
 * So a kernel must store each item once, and only after it has read that item of the input. */
typedef struct {
    so_scalar alpha, beta;
    const void *input;   /* NULL if beta is 0, so that a NaN in it is ignored. */
    int64_t row, column; /* Strides in stored items, of which a complex number has two; 0 broadcasts. */
} so_epilogue;
