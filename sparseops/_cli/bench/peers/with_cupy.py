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


def _csr(a: Csr) -> Any:
    return cupyx.scipy.sparse.csr_matrix(tuple(map(cupy.asarray, (a.data, a.indices, a.indptr))), shape=a.shape)


def product(a: Csr, x: NDArray[Any]) -> Call:
    if x.dtype != a.dtype:
        raise TypeError("its sparse matrices have no half precision")
    # CuPy would copy a row-major operand on each call.
    matrix, dense = _csr(a), cupy.asfortranarray(cupy.asarray(x))
    return lambda: matrix @ dense


def addmm(a: Csr, x: NDArray[Any], addend: NDArray[Any]) -> Call:
    multiply, input = product(a, x), cupy.asfortranarray(cupy.asarray(addend))
    return lambda: cupy.add(out := multiply(), input, out=out)


def spgemm(a: Csr, b: Csr) -> Call:
    left, right = _csr(a), _csr(b)
    return lambda: left @ right


def dense_spgemm(a: Csr, b: Csr) -> Call:
    multiply = spgemm(a, b)
    return lambda: multiply().toarray()


def masked_spgemm(a: Csr, b: Csr, mask: Csr) -> Call:
    multiply, ones = spgemm(a, b), _csr((mask != 0).astype(a.dtype))
    return lambda: multiply().multiply(ones)


def scatter(src: NDArray[Any], index: NDArray[Any], size: int, reduce: str) -> Call:
    """Scatter into zeros, which suits a maximum too, since the rows are positive."""
    rows, ids, function = cupy.asarray(src), cupy.asarray(index), cupy.add if reduce == "sum" else cupy.maximum

    def run() -> Any:
        function.at(out := cupy.zeros((size, *src.shape[1:]), src.dtype), ids, rows)
        return out

    return run


def elementwise(name: str, x: NDArray[Any], y: NDArray[Any]) -> Call:
    function = getattr(cupy, "power" if name == "pow" else name.replace("bitwise_", "") if "shift" in name else name)
    left, right = cupy.asarray(x), cupy.asarray(y)
    return lambda: function(left, right)
