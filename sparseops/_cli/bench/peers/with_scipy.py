"""SciPy, which has one thread and no half precision."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from sparseops._cli.bench.checking import widened
from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call


def start(device: str, threads: int) -> str:
    return scipy.__version__


def product(a: Csr, x: NDArray[Any]) -> Call:
    wide = widened(x)
    return lambda: a @ wide


def addmm(a: Csr, x: NDArray[Any], addend: NDArray[Any]) -> Call:
    multiply, wide = product(a, x), widened(addend)
    return lambda: np.add(out := multiply(), wide, out=out)


def spgemm(a: Csr, b: Csr) -> Call:
    return lambda: a @ b


def dense_spgemm(a: Csr, b: Csr) -> Call:
    out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    return lambda: (a @ b).toarray(out=out)


def masked_spgemm(a: Csr, b: Csr, mask: Csr) -> Call:
    ones = (mask != 0).astype(a.dtype)
    return lambda: (a @ b).multiply(ones)
