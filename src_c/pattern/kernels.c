#include "pattern.h"

#include "check.h"
#include "compare.h"
#include "group.h"
#include "move.h"

const so_pattern_kernels SO_VARIANT(so_pattern) = {first_outside, first_decrease, equals_copy, copy_in_range,
                                                   expand,        group,          take,        copy};
