"""SciPy's product operators, replaced by ones that offer each large product to our kernels first."""

from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

from numpy import isscalar, ndarray

from sparseops._api.runtime import ACCELERATED
from sparseops._integrations.accelerate.hold import Hold
from sparseops._integrations.accelerate.patches import Method, replace
from sparseops._integrations.accelerate.products import product
from sparseops._integrations.accelerate.speed import is_faster


class Router:
    """Sends each product to our kernels or to SciPy's, and counts it."""

    def __init__(self) -> None:
        self.threshold = 0  # Multiplications. With 0, speed is no object.
        self.hold: Hold | None = None

    def install(self, undo: ExitStack) -> None:
        """Replace the operators until `undo` is closed. `dot` calls them, and so needs nothing."""
        from scipy import sparse

        arrays = {sparse.csr_array, sparse.csc_array, sparse.coo_array}
        matrices = {sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix}
        for kind in arrays | matrices:
            direct = partial(self._operator, kind, {ndarray, *arrays, *matrices}, False)
            reflected = partial(self._operator, kind, {ndarray}, True)
            for name in ("matmul", "mul") if kind in matrices else ("matmul",):
                replace(kind, f"__{name}__", direct, undo)
                replace(kind, f"__r{name}__", reflected, undo)

    def _operator(self, kind: Any, partners: Collection[type], reflected: bool, scipys: Method) -> Method:
        """Only the very classes are taken, since a subclass may have rules of its own."""
        summed = 0 if reflected else -1

        # Small products pay for every step here, so it makes no calls before it has let them go.
        def operator(matrix: Any, other: Any) -> Any:
            if type(other) not in partners:
                ACCELERATED["left"] += not isscalar(other)
                return scipys(matrix, other)
            if (
                type(matrix) is kind
                and matrix.data.size * other.size >= self.threshold * matrix.shape[summed]
                and (result := self._offer(matrix, other, reflected)) is not None
            ):
                ACCELERATED["taken"] += 1
                return result
            ACCELERATED["left"] += 1
            return scipys(matrix, other)

        return operator

    def _offer(self, *operands: Any) -> Any:
        if self.threshold and not is_faster(*operands):
            return None
        hold = self.hold
        return product(*operands) if hold is None else hold.around(product, *operands)
