"""CUDA's families."""

from sparseops._backends.cuda import elementwise, entries, graph, groups, memory, pattern, products
from sparseops._backends.interface import Backend
from sparseops._cuda.array import DeviceArray

CUDA: Backend[DeviceArray] = Backend(memory, pattern, products, graph, graph, None, elementwise, groups, entries)
