#include "tiles.h"

#include "masked_matmul.h"
#include "matmul.h"
#include "mv.h"

const so_tiles_kernels SO_VARIANT(so_tiles) = {
    .row_bytes = PANEL_VECTORS * VECTOR_BYTES,
    .matmul = matmul,
    .masked_matmul = masked_matmul,
#if CAN_EXPAND
    /* Where vectors cannot expand in one instruction, offsets are faster up to a higher density. */
    .bitmap_density = VECTOR_BYTES == 64 ? 0.25 : 0.4,
    .bitmap_mv = bitmap_mv,
#endif
#if HAS_OFFSET_DOT
    .offset_mv = offset_mv,
#endif
};
