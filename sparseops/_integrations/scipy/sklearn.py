"""scikit-learn's table: its own product of two sparse matrices with a dense result."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import extmath, sparsefuncs

from sparseops._api.products import matmul
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import FLOAT32, FLOAT64
from sparseops._integrations.decision import UNLISTED, settings
from sparseops._integrations.patching import Route, install_routes
from sparseops._integrations.scipy import speed
from sparseops._integrations.scipy.operands import check_matrix, check_pair_size

_NAME = "sparse_matmul_to_dense"


def _check(A: Any, B: Any, out: object = None) -> str | None:
    if not (issparse(A) and issparse(B) and {A.format, B.format} <= {"csr", "csc"}):
        return UNLISTED
    if reason := check_matrix(A) or check_matrix(B):
        return reason
    if A.shape[1] != B.shape[0] or A.dtype != B.dtype or A.dtype not in (FLOAT32, FLOAT64):
        return UNLISTED  # scikit-learn raises.
    if out is not None:
        return "the caller gave out="
    return check_pair_size(A, B) or (speed.check_dense_result(A, B) if settings.threshold else None)


def _multiply(A: Any, B: Any, out: None = None) -> HostArray:
    return matmul(A, B, out=np.empty((A.shape[0], B.shape[1]), A.dtype))


def install(undo: ExitStack) -> None:
    # Releases without the function multiply SciPy's matrices, which SciPy's table covers.
    owners = [module for module in (extmath, sparsefuncs) if hasattr(module, _NAME)]
    install_routes("scikit-learn", [Route(owners, _NAME, "sparse @ sparse, dense result", _check, _multiply)], undo)
