"""The CUDA back end, put together from a module for each family of kernels."""

from sparseops._backends.cuda import (
    attention,
    elementwise,
    entries,
    gnn,
    graph,
    groups,
    memory,
    pattern,
    products,
    spgemm,
)
from sparseops._backends.interface import Backend
from sparseops._cuda.array import DeviceArray

CUDA: Backend[DeviceArray] = Backend(
    memory, pattern, products, graph, attention, elementwise, groups, entries, spgemm=spgemm, gnn=gnn, argmax=groups
)
