#include "products.h"

#include "dots.h"
#include "gather.h"
#include "scatter.h"
#include "stacks.h"
#if !IS_HALF
#include "structured.h"
#endif
#if !IS_COMPLEX
#include "mv.h"
#endif
#if HAS_SLICES
#include "slicing.h"
#endif

const so_products_kernels SO_VARIANT(so_products) = {
    .gather = gather,
    .stack = multiply_stack,
    .dots = dots,
    .scatter = scatter,
    .gather_rows = gather_rows,
    .dot_range = dot_range,
#if !IS_HALF
    .structured = multiply_structured,
#endif
#if !IS_COMPLEX
    .mv = mv,
#endif
#if HAS_SLICES
    .slice = slice_matrix,
#endif
};
