#include "tiles.h"

#include "masked_matmul.h"
#include "matmul.h"
#include "mv.h"

const so_tiles_kernels SO_VARIANT(so_tiles) = {
    .row_bytes = PANEL_VECTORS * VECTOR_BYTES,
    .matmul = matmul,
    .masked_matmul = masked_matmul,
#if CAN_EXPAND
    .mv = mv,
#endif
};
