"""Viewing any library's dense array, and giving a result back in the same library."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sparseops._adapters.dlpack import is_on_cuda
from sparseops._adapters.numpy import NUMPY
from sparseops._adapters.registry import LIBRARIES, Library
from sparseops._adapters.torch import is_dtype, numpy_dtype
from sparseops._core.arrays import Dense
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import NUMBERS, PYTHON_SCALARS, DType, bfloat16, name_of, native
from sparseops._core.tracking import opaque

# The types that need no adapter but NumPy's. A call that has only these is never differentiated or traced.
# It is a dict because the oldest supported torch.compile cannot look a type up in a set.
PLAIN = dict.fromkeys((np.ndarray, type(None), *PYTHON_SCALARS, *np.sctypeDict.values()))

_accepted: set[DType] = set()


def library_of(array: object) -> Library:
    """The library that can read an argument, and that a result computed from it belongs to."""
    if isinstance(array, np.ndarray):
        return NUMPY
    for library in LIBRARIES:
        if library.recognises(array):
            return library
    if not is_on_cuda(array):
        return NUMPY
    import sparseops._adapters.cuda  # noqa: F401  # Its adapters register, and the last takes any CUDA array.

    return library_of(array)


def result_library(arguments: Iterable[object]) -> Library:
    """The library of the first argument that is not NumPy's, or else NumPy."""
    for argument in arguments:
        if type(argument) not in PLAIN and (library := library_of(argument)) is not NUMPY:
            return library
    return NUMPY


def expects_backward(*arguments: object) -> bool:
    """Whether a backward pass through any of the arguments is likely."""
    for argument in arguments:
        if getattr(argument, "requires_grad", False) and library_of(argument).expects_backward(argument):
            return True
    return False


def as_dense(array: object, name: str) -> Dense:
    """View an argument's memory, with whatever strides and byte order it has."""
    dense: Dense = array if type(array) is np.ndarray else library_of(array).view(array, name)
    if dense.dtype not in _accepted:
        if name_of(dense.dtype) not in NUMBERS:
            came = f"has dtype {dense.dtype}" if dense.ndim else f"is a {type(array).__name__} ({dense.dtype})"
            raise TypeError(f"{name} must be an array of {', '.join(NUMBERS)}, but it {came}")
        _accepted.add(dense.dtype)
    return dense


def shape_of(array: object, name: str) -> Shape:
    """The shape of a dense argument. An array with a `shape` attribute is not read, so it may be a traced one."""
    shape = getattr(array, "shape", None)
    return shape if isinstance(shape, tuple) else _as_dense(array, name).shape


_as_dense = opaque(as_dense)


def as_dtype(dtype: Any) -> DType:
    """A dtype argument, as NumPy or PyTorch spells it."""
    if is_dtype(dtype):
        return numpy_dtype(dtype, "dtype")
    parsed = bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else native(np.dtype(dtype))
    if name_of(parsed) not in NUMBERS:
        raise TypeError(f"dtype must be one of {', '.join(NUMBERS)}, but it is {parsed}")
    return parsed


def require_untraced(array: object, name: str) -> None:
    """Refuse to read an array outside an operation if a traced program would keep what was read as a constant."""
    if library_of(array).is_traced(array):
        raise NotImplementedError(
            f"{name} is being traced, so only operations on tensors can read it. "
            "Make and convert the matrix outside the traced code."
        )


def export(dense: Any) -> Any:
    """An array that a caller can hold, on the memory of a `Dense`, from the library that allocated it."""
    return dense if isinstance(dense, np.ndarray) else dense.library.wrap(dense)
