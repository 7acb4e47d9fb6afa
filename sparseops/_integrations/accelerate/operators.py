"""SciPy's product operators, replaced by ones that offer each large product to our kernels first."""

from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

from numpy import isscalar, ndarray

from sparseops._api.runtime import ACCELERATED
from sparseops._integrations.accelerate.hold import Hold
from sparseops._integrations.accelerate.patches import Method, replace
from sparseops._integrations.accelerate.products import reflected_product, scipy_product


class Router:
    """Sends each product to our kernels or to SciPy's, and counts it."""

    def __init__(self) -> None:
        self.threshold = 0  # Multiplications.
        self.hold: Hold | None = None

    def install(self, undo: ExitStack) -> None:
        """Replace the operators until `undo` is closed. `dot` calls them, and so needs nothing."""
        from scipy import sparse

        arrays = {sparse.csr_array, sparse.csc_array, sparse.coo_array}
        matrices = {sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix}
        for kind in arrays | matrices:
            direct = partial(self._operator, kind, {ndarray, *arrays, *matrices}, scipy_product, -1)
            reflected = partial(self._operator, kind, {ndarray}, reflected_product, 0)
            for name in ("matmul", "mul") if kind in matrices else ("matmul",):
                replace(kind, f"__{name}__", direct, undo)
                replace(kind, f"__r{name}__", reflected, undo)

    def _operator(self, kind: Any, partners: Collection[type], ours: Method, summed: int, scipys: Method) -> Method:
        """`summed` is the axis of the matrix that the product sums over. A subclass may have rules of its own."""

        # Small products pay for every step here, so it makes no calls before it has let them go.
        def operator(matrix: Any, other: Any) -> Any:
            if type(other) not in partners:
                ACCELERATED["left"] += not isscalar(other)
                return scipys(matrix, other)
            if type(matrix) is kind and matrix.data.size * other.size >= self.threshold * matrix.shape[summed]:
                hold = self.hold
                result = ours(matrix, other) if hold is None else hold.around(ours, matrix, other)
                if result is not None:
                    ACCELERATED["taken"] += 1
                    return result
            ACCELERATED["left"] += 1
            return scipys(matrix, other)

        return operator
