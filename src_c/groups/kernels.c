#include "accumulate.h"
#include "bounds.h"
#include "segment.h"
#include "spread.h"

const so_groups_kernels SO_VARIANT(so_groups) = {segment, bounds, part_count, accumulate, spread};
