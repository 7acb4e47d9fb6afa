"""Reading a user's matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench.generated import Csr, canonical
from sparseops._cli.bench.machine import require_memory
from sparseops._cli.bench.matrix_market import read_matrix_market
from sparseops._cli.console import Failure, cause

# Messages of NumPy's that would mislead a user of this command.
_PLAINER = {
    "allow_pickle": "it is not a plain .npz of scipy.sparse.save_npz, and pickled data is never loaded",
    "context manager": "it holds one dense array, not a matrix from scipy.sparse.save_npz",
}


def read_matrix(name: str, width: int) -> Csr:
    """Read a file whose matrix will be multiplied by `width` columns. A `Failure` names the file and the cause."""

    def admit(m: int, n: int, entries: int) -> None:
        what = f"a {m} x {n} matrix of {entries} entries at --width {width}"
        require_memory(what, items=(m + n) * width, entries=entries)

    try:
        matrix = (_read_npz if name.lower().endswith(".npz") else read_matrix_market)(name, admit)
        return canonical(matrix.astype(_benchmark_dtype(matrix)))
    except Exception as error:  # The readers pass on whatever zipfile, zlib and NumPy raise.
        reason = cause(error)
        reason = next((plainer for text, plainer in _PLAINER.items() if text in reason.replace(name, "")), reason)
    raise Failure(f"cannot read {name}: {reason}")


def _read_npz(name: str, admit: Callable[[int, int, int], None]) -> Any:
    import scipy.sparse

    matrix = scipy.sparse.load_npz(name)
    if matrix.ndim != 2:
        raise ValueError(f"it holds a {matrix.ndim}-D array, not a matrix")
    if matrix.dtype.kind not in "biufc":
        raise ValueError(f"its values have dtype {matrix.dtype}, which is not numeric")
    m, n = map(int, matrix.shape)
    admit(m, n, matrix.data.size)
    # SciPy trusts the indices in an .npz file, and would write out of bounds when converting them.
    if hasattr(matrix, "indptr"):
        down, across = getattr(matrix, "blocksize", (1, 1))
        if m % down or n % across:
            raise ValueError(f"its {down} x {across} blocks do not tile its shape, {m} x {n}")
        (so.CSC if matrix.format == "csc" else so.CSR)(matrix.indptr, matrix.indices, shape=(m // down, n // across))
    return matrix


def _benchmark_dtype(matrix: Any) -> Any:
    """The dtype in which to time a file's matrix: its own kind of number, or float32 for a pattern of ones."""
    kind, size = matrix.dtype.kind, matrix.dtype.itemsize
    if kind == "c":
        return np.complex64 if size == 8 else np.complex128
    if np.all(matrix.data == 1) or kind == "b":
        return np.float32
    return np.int64 if kind in "iu" else np.float32 if size <= 4 else np.float64
