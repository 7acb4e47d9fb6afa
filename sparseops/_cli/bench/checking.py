"""Comparing a result with SciPy's or NumPy's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sparseops as so
from sparseops._adapters.torch import is_tensor
from sparseops._cli.bench.generated import Csr, canonical
from sparseops._core.dtypes import DType, accumulator

# For each dtype: the error allowed in a long sum, relative to its terms; the smallest normal value; the largest.
_HALF = {"float16": (2e-3, 6.2e-5, 65504.0), "bfloat16": (2e-2, 1.2e-38, 3.38e38)}
_LIMITS = _HALF | dict.fromkeys(("float32", "complex64"), (2e-4, 1.2e-38, 3.4e38))
_DOUBLE = (1e-11, 2.3e-308, 1.79e308)
# A peer may be this many times less accurate than we must be, and still be timed.
_PEER_SLACK = 8
# Items compared at once, so that the temporaries stay in the cache.
_BLOCK = 1 << 15


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """Half precision as float32, in which SciPy and NumPy can sum. Other arrays are as they were."""
    return array.astype(accumulator(array.dtype)) if array.dtype.name in _HALF else array


@dataclass
class Expected:
    """The right values of a result that is computed in `dtype`.

    Rounding errors are relative to `magnitude`, which is the values' own unless terms may cancel. Integers must
    match exactly, as must our floats if `exact`.
    """

    values: NDArray[Any]
    dtype: DType
    magnitude: NDArray[Any] | None = None
    exact: bool = False

    def fault(self, result: Any, *, peer: bool = False) -> str | None:
        """What is wrong with a result, if anything."""
        array = on_host(result)
        if array.shape != self.values.shape:
            return f"its shape is {array.shape}, not {self.values.shape}"
        got, right = array.ravel(), self.values.ravel()
        sizes = right if self.magnitude is None else self.magnitude.ravel()
        for start in range(0, got.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            agrees = self._agrees(widened(got[block]), widened(right[block]), widened(sizes[block]), peer)
            if not agrees.all():
                first = start + int(agrees.argmin())
                return f"item {first} is {got[first]}, not {right[first]}"
        return None

    @np.errstate(all="ignore")
    def _agrees(self, got: NDArray[Any], right: NDArray[Any], sizes: NDArray[Any], peer: bool) -> NDArray[np.bool_]:
        if self.dtype.kind in "iub" or (self.exact and not peer):
            return got == right
        error, tiny, huge = _LIMITS.get(self.dtype.name, _DOUBLE)
        sizes = abs(sizes)
        agrees = abs(got - right) < sizes * (error * _PEER_SLACK if peer else error) + tiny
        if not agrees.all():
            agrees |= ~(sizes < huge) & ~np.isfinite(got)  # Which of infinity and NaN depends on the order of a sum.
            if peer:
                agrees |= (right == 0) & (got == -np.inf)  # DGL's maximum over no edges.
        return agrees


class ExpectedMatrix(Expected):
    """The right entries of a sparse result. A result may have them in any order, and zeros beside them."""

    def __init__(self, matrix: Csr, dtype: DType) -> None:
        self._matrix = _nonzeros(matrix)
        super().__init__(self._matrix.data, dtype)

    def fault(self, result: Any, *, peer: bool = False) -> str | None:
        got, right = _nonzeros(result), self._matrix
        if not (np.array_equal(got.indptr, right.indptr) and np.array_equal(got.indices, right.indices)):
            return f"its {got.nnz} entries are not at the right {right.nnz} places"
        return super().fault(got.data, peer=peer)


def _nonzeros(matrix: Any) -> Csr:
    """Any library's sparse matrix as a canonical SciPy copy without stored zeros."""
    copy = canonical((matrix if hasattr(matrix, "to_scipy") else so.asparse(matrix)).to_scipy())
    copy.eliminate_zeros()
    return copy


def on_host(result: Any) -> NDArray[Any]:
    if is_tensor(result):
        tensor = result.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    return np.asarray(result.numpy() if hasattr(result, "numpy") else so.to_device(result, "cpu"))
