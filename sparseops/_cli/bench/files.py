"""Reading a user's matrix."""

import faulthandler
import os
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import sparseops as so
from sparseops._cli.bench.generated import Csr, canonical
from sparseops._cli.bench.machine import require_memory
from sparseops._cli.console import Failure, cause

# Messages of the readers that would mislead a user of this command.
_PLAINER = {
    "Missing banner": "line 1 must begin with %%MatrixMarket, in that case and with nothing before it "
    "(no byte order mark), or the name must end in .npz",
    "pickle": "it is not a plain .npz of scipy.sparse.save_npz, and pickled data is never loaded",
    "context manager": "it holds one dense array, not a matrix from scipy.sparse.save_npz",
}


def read_matrix(name: str, width: int) -> Csr:
    """Read a file whose matrix will be multiplied by `width` columns. A `Failure` names the file and the cause.

    SciPy's Matrix Market parser crashes on some malformed files, so the reading is done in a child process.
    """
    import scipy.io  # noqa: F401  Imported once here, and not by each child.

    try:
        with ProcessPoolExecutor(1, get_context("fork"), initializer=_silence) as child:
            return child.submit(_read, name, width).result()
    except BrokenProcessPool:
        reason = "SciPy's reader crashed. Is the file cut short, without its final newline, or wrong about its shape?"
    except Exception as error:  # SciPy passes on whatever zipfile, zlib, NumPy or its own parser raises.
        reason = cause(error)
        reason = next((plainer for text, plainer in _PLAINER.items() if text in reason.replace(name, "")), reason)
    raise Failure(f"cannot read {name}: {reason}")


def _silence() -> None:
    """The parent reports a crash, in one line."""
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _read(name: str, width: int) -> Csr:
    import scipy.io
    import scipy.sparse

    Path(name).open("rb").close()  # The system's own words for a missing file or a directory are the clearest.
    matrix = scipy.sparse.load_npz(name) if name.lower().endswith(".npz") else scipy.io.mmread(name)
    _check(matrix, width)
    return canonical(matrix.astype(_benchmark_dtype(matrix)))


def _check(matrix: Any, width: int) -> None:
    if matrix.ndim != 2:
        raise ValueError(f"it holds a {matrix.ndim}-D array, not a matrix")
    if matrix.dtype.kind not in "biufc":
        raise ValueError(f"its values have dtype {matrix.dtype}, which is not numeric")
    m, n = map(int, matrix.shape)
    require_memory(f"a {m} x {n} matrix at --width {width}", items=(m + n) * width, entries=matrix.size)
    # SciPy trusts the indices in an .npz file, and would write out of bounds when converting them.
    if hasattr(matrix, "indptr"):
        down, across = getattr(matrix, "blocksize", (1, 1))
        if m % down or n % across:
            raise ValueError(f"its {down} x {across} blocks do not tile its shape, {m} x {n}")
        (so.CSC if matrix.format == "csc" else so.CSR)(matrix.indptr, matrix.indices, shape=(m // down, n // across))


def _benchmark_dtype(matrix: Any) -> Any:
    """The file's own kind of number, except for a pattern of ones, which has none."""
    kind, size = matrix.dtype.kind, matrix.dtype.itemsize
    if kind == "c":
        return np.complex64 if size == 8 else np.complex128
    if np.all((matrix if isinstance(matrix, np.ndarray) else matrix.data) == 1) or kind == "b":
        return np.float32
    return np.int64 if kind in "iu" else np.float32 if size <= 4 else np.float64
