"""New values from a matrix's old ones, entry by entry. They are a copy, through which a gradient passes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparseops._adapters.dense import as_dense, export, library_of, result_library
from sparseops._adapters.registry import Library
from sparseops._backends.layout import copy_of, move, to_host
from sparseops._core.dtypes import FLOAT32, HALVES, PYTHON_SCALARS, DType, name_of, native, promote, with_scalar
from sparseops._sparse.matrix import Sparse
from sparseops._sparse.values import Values, values_from


def is_scalar(value: object) -> bool:
    """Whether it is a number, or an array with no axes."""
    return isinstance(value, PYTHON_SCALARS) or getattr(value, "shape", None) == ()


def values_or_ones(a: Sparse) -> Any:
    """An array of the values' own library. A pattern counts as float64 ones."""
    return export(move(np.ones(a._pattern.nnz), a._pattern.device)) if a._values is None else a._values.for_caller()


def mapped(a: Sparse, function: Callable[..., Any], rule: Callable[[DType], DType], *scalars: Any) -> Values | None:
    """function(values, *scalars), in the dtype that `rule` makes of the one that they promote to."""
    values = values_or_ones(a)
    dtype, library = library_of(values).dtype_of(values, "data"), result_library((values, *scalars))
    for each in scalars:
        is_weak = type(each) in PYTHON_SCALARS
        dtype = with_scalar(dtype, type(each)) if is_weak else promote(dtype, library_of(each).dtype_of(each, "scalar"))
    dtype = rule(dtype)
    working = FLOAT32 if scalars and name_of(dtype) in HALVES else dtype
    if library.records_history:
        operands = [library.cast(_in_library(values, library), working)]
        operands += [library.cast(each, working) if library.recognises(each) else _number(each) for each in scalars]
        return values_from(library.cast(function(*operands), dtype), a._pattern, copy=True)
    with np.errstate(all="ignore"):
        result = function(to_host(as_dense(values, "data")).astype(working, copy=False), *map(_number, scalars))
        return values_from(
            library.wrap(move(result.astype(dtype, copy=False), a._pattern.device)), a._pattern, copy=True
        )


def _in_library(values: Any, library: Library) -> Any:
    if library.recognises(values):
        return values
    dense = as_dense(values, "data")
    return library.wrap(copy_of(dense, native(dense.dtype)))


def _number(scalar: Any) -> Any:
    return scalar if type(scalar) in PYTHON_SCALARS else to_host(as_dense(scalar, "scalar")).item()
