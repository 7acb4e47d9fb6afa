#include "graph.h"

/* The inner loops of the same build and dtype. */
extern const so_products_kernels SO_VARIANT(so_products);
static const so_products_kernels *const products = &SO_VARIANT(so_products);

#include "edge_softmax.h"
#include "gsddmm.h"
#include "gspmm.h"
#include "read_rows.h"
#include "streamed_softmax.h"

const so_graph_kernels SO_VARIANT(so_graph) = {gsddmm, gspmm, edge_softmax, streamed_softmax, read_rows};
