"""Fast, exact sparse, graph and broadcast kernels for NumPy, SciPy, PyTorch and CuPy arrays."""

from sparseops._devices import to_device
from sparseops._elementwise import (
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    floor_divide,
    maximum,
    minimum,
    pow,
    remainder,
)
from sparseops._graph import attention, edge_softmax, gsddmm, gspmm
from sparseops._matrix import COO, CSC, CSR, asparse
from sparseops._products import masked_matmul, matmul, mv
from sparseops._runtime import cuda_available, get_num_threads, info, set_num_threads
from sparseops._version import __version__

__all__ = [
    "COO",
    "CSC",
    "CSR",
    "__version__",
    "asparse",
    "attention",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cuda_available",
    "edge_softmax",
    "floor_divide",
    "get_num_threads",
    "gsddmm",
    "gspmm",
    "info",
    "masked_matmul",
    "matmul",
    "maximum",
    "minimum",
    "mv",
    "pow",
    "remainder",
    "set_num_threads",
    "to_device",
]
