"""Entry-by-entry arithmetic on a matrix's values. Each result is a copy, through which a gradient passes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense, export, library_of, result_library
from sparseops._adapters.registry import Library
from sparseops._backends.dispatch import backend_of
from sparseops._backends.interface import ARITHMETIC
from sparseops._backends.layout import contiguous, copy_of, to_host
from sparseops._core.arrays import Dense
from sparseops._core.dtypes import (
    FLOAT32,
    HALVES,
    INT64,
    PYTHON_SCALARS,
    DType,
    name_of,
    native,
    promote,
    scalar_as,
    with_scalar,
)
from sparseops._sparse.array import SparseArray
from sparseops._sparse.values import Values, values_from


def is_scalar(value: object) -> bool:
    """Whether `value` is a Python number, or an array with no axes."""
    return isinstance(value, PYTHON_SCALARS) or getattr(value, "shape", None) == ()


def values_or_ones(a: SparseArray) -> Any:
    """A matrix's values as an array of their own library, or float64 ones for a pattern."""
    if a._values is not None:
        return a._values.for_caller()
    pattern = a._pattern.resolve()
    return export(backend_of(pattern.device).entries.ones(pattern.nnz, pattern.arrays[1]))


def mapped(a: SparseArray, operation: str, rule: Callable[[DType], DType], *scalars: Any) -> Values | None:
    """Apply an operation of ARITHMETIC to a matrix's values.

    `rule` gives the result's dtype from that to which the values and the scalars promote.
    """
    values = values_or_ones(a)
    dtype, library = library_of(values).dtype_of(values, "data"), result_library((values, *scalars))
    for each in scalars:
        is_weak = type(each) in PYTHON_SCALARS
        dtype = with_scalar(dtype, type(each)) if is_weak else promote(dtype, library_of(each).dtype_of(each, "scalar"))
    dtype = rule(dtype)
    working = FLOAT32 if scalars and name_of(dtype) in HALVES else dtype
    if library.records_history:
        if operation == "negate" and dtype.kind == "u":  # PyTorch negates no wide unsigned type. These wrap alike.
            working = INT64
        operands = [library.cast(_in_library(values, library), working)]
        operands += [
            library.cast(each, working) if library.recognises(each) else _number(each, working) for each in scalars
        ]
        return values_from(library.cast(ARITHMETIC[operation](*operands), dtype), a._pattern, copy=True)
    numbers = [_number(each, working) for each in scalars]
    with np.errstate(all="ignore"):
        result = contiguous(_map(operation, as_dense(values, "data"), working, numbers), dtype)
    return values_from(library_of(values).wrap(result), a._pattern, copy=True)


def conjugated(array: Any, name: str) -> Any:
    """The complex conjugate of a dense array, in its own library.

    A GPUArray's own method would compile a kernel, and need a context.
    """
    library = library_of(array)
    if library.records_history or type(array) is np.ndarray:
        return array.conj()
    dense = as_dense(array, name)
    return library.wrap(_map("conjugate", dense, native(dense.dtype), ()))


def _map(operation: str, dense: Dense, dtype: DType, scalars: Sequence[complex]) -> Dense:
    return backend_of(dense.device).entries.map_values(operation, contiguous(dense, dtype), scalars)


def _in_library(values: Any, library: Library) -> Any:
    """`values` as an array of `library`, copied if they are another library's."""
    if library.recognises(values):
        return values
    dense = as_dense(values, "data")
    return library.wrap(copy_of(dense, native(dense.dtype)))


@np.errstate(over="ignore")
def _number(scalar: Any, dtype: DType) -> Any:
    """A scalar as a Python number. A Python integer must fit `dtype`: PyTorch would silently wrap it."""
    if type(scalar) is int:
        return scalar_as(scalar, "scalar", dtype).item()
    return scalar if type(scalar) in PYTHON_SCALARS else to_host(as_dense(scalar, "scalar")).item()
