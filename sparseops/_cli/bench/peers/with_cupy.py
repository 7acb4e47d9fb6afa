"""CuPy, whose sparse products are cuSPARSE's."""

from typing import Any

import cupy
import cupyx.scipy.sparse
from numpy.typing import NDArray

from sparseops._cli.bench.generated import Csr
from sparseops._cli.bench.timing import Call


def start(device: str, threads: int) -> str:
    cupy.cuda.Device(int(device.removeprefix("cuda:"))).use()
    return cupy.__version__


def product(a: Csr, x: NDArray[Any]) -> Call:
    if x.dtype != a.dtype:
        raise TypeError("its sparse matrices have no half precision")
    arrays = tuple(map(cupy.asarray, (a.data, a.indices, a.indptr)))
    # It would copy a row-major operand on each call.
    matrix, dense = cupyx.scipy.sparse.csr_matrix(arrays, shape=a.shape), cupy.asfortranarray(cupy.asarray(x))
    return lambda: matrix @ dense


def elementwise(name: str, x: NDArray[Any], y: NDArray[Any]) -> Call:
    function = getattr(cupy, "power" if name == "pow" else name.replace("bitwise_", "") if "shift" in name else name)
    left, right = cupy.asarray(x), cupy.asarray(y)
    return lambda: function(left, right)
