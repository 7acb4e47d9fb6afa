#include "spgemm.h"

#include "dense.h"
#include "masked.h"
#include "multiply.h"
#if !IS_COMPLEX
#include "select.h"
#endif
#if SO_DTYPE == SO_INT64
#include "count.h"
#include "cut.h"
#endif

const so_spgemm_kernels SO_VARIANT(so_spgemm) = {
#if SO_DTYPE == SO_INT64
    .counting = &(const so_spgemm_counting){cut_rows, count_entries},
#endif
    .draft = draft,
    .multiply = multiply,
    .dense = multiply_dense,
    .masked = masked,
    .masked_dots = masked_dots,
#if !IS_COMPLEX
    .select = select_largest,
#endif
};
