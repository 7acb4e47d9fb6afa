"""(operation, dtype, device) -> kernel."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, cast

from sparseops._backend import Backend
from sparseops._dtypes import BOOL, COMPLEX, FLOATS, INTEGERS, DType, name_of

_PRODUCTS = (*FLOATS, *COMPLEX, "int64")

# Each operation is a function of that name in a back end, and computes in these dtypes.
DTYPES: dict[str, tuple[str, ...]] = {
    "mv": _PRODUCTS,
    "matmul": _PRODUCTS,
    "scatter_matmul": _PRODUCTS,
    "masked_matmul": _PRODUCTS,
    "gsddmm": FLOATS,
    "gspmm": FLOATS,
    "edge_softmax": FLOATS,
    "attention": FLOATS,
}

# These share the function `elementwise`, and src_c/elementwise/operations.h numbers them in this order.
ELEMENTWISE: dict[str, tuple[str, ...]] = {
    "maximum": BOOL + INTEGERS + FLOATS,
    "minimum": BOOL + INTEGERS + FLOATS,
    "remainder": INTEGERS + FLOATS + COMPLEX,
    "floor_divide": INTEGERS + FLOATS,
    "pow": INTEGERS + FLOATS + COMPLEX,
    "bitwise_and": BOOL + INTEGERS,
    "bitwise_or": BOOL + INTEGERS,
    "bitwise_xor": BOOL + INTEGERS,
    "bitwise_not": BOOL + INTEGERS,
    "bitwise_left_shift": INTEGERS,
    "bitwise_right_shift": INTEGERS,
    "logical_right_shift": INTEGERS,
}


@cache
def backend(device: str) -> Backend:
    """The back end of "cpu" or "cuda:N", imported on first use."""
    return cast(Backend, import_module("sparseops._backends.cpu" if device == "cpu" else "sparseops._cuda"))


@cache
def kernel(operation: str, dtype: DType, device: str, operands: str = "the operands") -> Callable[..., Any]:
    """Find a kernel, or raise a TypeError that blames `operands`."""
    if name_of(dtype) not in DTYPES[operation]:
        raise TypeError(f"{operation} needs {operands} to be {', '.join(DTYPES[operation])}, but got {dtype}")
    return getattr(backend(device), operation)
