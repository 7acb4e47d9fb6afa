"""The dtypes that kernels know, and how they combine."""

from functools import cache
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]

BOOL = ("bool",)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
# Kernels know a dtype by its position here, as in src_c/common/variants.h.
NUMBERS = BOOL + INTEGERS + FLOATS + COMPLEX
HALVES = ("float16", "bfloat16")
PYTHON_SCALARS = (bool, int, float, complex)

INT32, INT64, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("int32", "int64", "float16", "float32", "float64"))


class ScalarRangeError(OverflowError, ValueError):
    """A Python scalar does not fit the array's dtype: a wrong value, which NumPy calls an overflow."""


def bfloat16() -> DType:
    """The bfloat16 dtype of ml_dtypes, with which every library's arrays are viewed. NumPy has none of its own."""
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("bfloat16 arrays need the ml_dtypes package: pip install ml-dtypes") from None
    return np.dtype(ml_dtypes.bfloat16)


def has_bfloat16() -> bool:
    """Whether bfloat16 arrays can be viewed. If not, a call that another library can do must be left to it."""
    return find_spec("ml_dtypes") is not None


@cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which takes NumPy microseconds to work out."""
    return dtype.name


def native(dtype: DType) -> DType:
    """The same dtype in the machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@cache
def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, with bfloat16 ranked beside float16; together those two give float32."""
    pair = native(first), native(second)
    names = [name_of(dtype) for dtype in pair]
    if "bfloat16" not in names:
        return np.promote_types(*pair)
    if "float16" in names:
        return FLOAT32
    bfloat, other = pair if names[0] == "bfloat16" else pair[::-1]
    if other == bfloat:
        return bfloat
    result = np.promote_types(FLOAT16, other)
    return bfloat if result == FLOAT16 else result


def index_dtype(*sizes: int) -> DType:
    """The dtype in which kernels take the indices of a call with those sizes."""
    return INT32 if max(sizes) < 2**31 else INT64


def accumulator(dtype: DType) -> DType:
    """The dtype in which a floating dtype is computed."""
    return FLOAT32 if dtype.itemsize == 2 else dtype


@cache
def product_dtype(first: DType, second: DType) -> DType:
    """The dtype of a product: int64 for two integer or bool factors, and otherwise their promotion."""
    return INT64 if first.kind in "iub" and second.kind in "iub" else promote(first, second)


def with_scalar(dtype: DType, scalar: DType | type) -> DType:
    """The dtype of an array combined with a Python scalar. As in NumPy, only a scalar of a higher kind changes it."""
    if name_of(dtype) == "bfloat16":
        return np.dtype(np.complex64) if scalar is complex else dtype
    return np.result_type(dtype, np.zeros((), scalar).item())


def scalar_as(value: complex, name: str, dtype: DType) -> NDArray[Any]:
    """A Python scalar as an array of `dtype` with no axes. Raise if it is an integer that does not fit."""
    try:
        return np.array(float(value.real) if name_of(dtype) == "bfloat16" else value, dtype)
    except OverflowError:
        shown = value if abs(value) < 2**128 else "a huge integer"
        raise ScalarRangeError(f"{name} must fit {dtype}, as Python scalars adopt it, but it is {shown}") from None
