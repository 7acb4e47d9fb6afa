#include "additive_gradients.h"
#include "additive_weights.h"
#include "argmax_products.h"
#include "ties.h"

const so_gnn_kernels SO_VARIANT(so_gnn) = {additive_weights, additive_gradients, sum_at_ties,
                                           argmax_products};
