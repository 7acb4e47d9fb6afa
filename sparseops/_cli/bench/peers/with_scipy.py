"""SciPy, which has one thread and no half precision."""

from typing import Any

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
