#include "products.h"

#include "dots.h"
#include "gather.h"
#include "scatter.h"
#include "stacks.h"
#if IS_FLOAT
#include "mv.h"
#include "slicing.h"
#endif

const so_products_kernels SO_VARIANT(so_products) = {
    .gather = gather,
    .stack = multiply_stack,
    .dots = dots,
    .scatter = scatter,
    .gather_rows = gather_rows,
    .dot_range = dot_range,
#if IS_FLOAT
    .mv = mv,
    .slice = slice_matrix,
#endif
};
