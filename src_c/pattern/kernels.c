#include "pattern.h"

#include "check.h"
#include "compare.h"
#include "duplicates.h"
#include "expand.h"
#include "group.h"
#include "move.h"
#include "row_order.h"
#include "select.h"
#include "sort_rows.h"

const so_pattern_kernels SO_VARIANT(so_pattern) = {
    first_outside, first_decrease, equals_copy, copy_in_range, expand,      group,         rows_rise,
    sort_rows,     sum_duplicates, take,        copy_bytes,    select_rows, select_columns};
