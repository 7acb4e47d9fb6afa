"""Elementwise and bitwise functions on operands of the same shape."""

from collections.abc import Iterator

import numpy as np

from sparseops._cli.bench import cases
from sparseops._cli.bench.harness import Bench
from sparseops._cli.bench.results import Row, Table

CUDA = True

_JOBS = {
    "maximum": ("float32",),
    "minimum": ("int64",),
    "remainder": ("float32", "int64"),
    "floor_divide": ("int32", "float64"),
    "pow": ("float32", "float64", "int32"),
    "bitwise_xor": ("uint8",),
    "bitwise_left_shift": ("int32",),
    "bitwise_right_shift": ("int16",),
}


def side(bench: Bench) -> int:
    """The length of each axis of a square operand. On a GPU even the narrowest must outgrow the cache."""
    return max(2, round((1024 if bench.on_cpu else 2048) * bench.scale**0.5))


def compare(bench: Bench, x_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> list[Row]:
    """Time the functions on operands of these shapes: in a mix of dtypes, or in each chosen one that NumPy has too."""
    chosen = [
        (function, dtype)
        for dtype in bench.dtypes
        for function in _JOBS
        if function == "pow" or (dtype.kind != "c" and not function.startswith("bitwise"))
    ]
    jobs = chosen or [(function, np.dtype(name)) for function, names in _JOBS.items() for name in names]
    return [bench.compare(cases.elementwise(bench, function, dtype, x_shape, y_shape)) for function, dtype in jobs]


def run(bench: Bench) -> Iterator[Table]:
    square = (side(bench), side(bench))
    yield Table("Elementwise functions", compare(bench, square, square))
