"""Generated matrices. Each function takes a scale, by which the number of entries grows."""

from collections.abc import Callable
from math import log2
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Csr: TypeAlias = Any  # SciPy's csr_array: sorted, with no duplicates.
_Edges: TypeAlias = tuple[NDArray[Any], NDArray[Any], tuple[int, int]]

# Roughly how many entries a generated matrix has at scale 1.
USUAL_ENTRIES = 2_000_000


def _scaled(size: int, scale: float) -> int:
    return max(2, round(size * scale))


def _rmat(scale: float) -> _Edges:
    """A power-law graph with the Graph500 parameters. Hubs stay in the first rows."""
    levels = max(2, 17 + round(log2(scale)))
    rng, n = np.random.default_rng(1), 1 << levels
    rows, cols = np.zeros((2, 16 * n), np.int32)
    for _ in range(levels):
        draw = rng.random(16 * n, np.float32)
        rows = 2 * rows + (draw >= 0.76)
        cols = 2 * cols + (((draw >= 0.57) & (draw < 0.76)) | (draw >= 0.95))
    return rows, cols, (n, n)


def _stencil(scale: float) -> _Edges:
    """The 27-point stencil of a cube, as in HPCG."""
    import scipy.sparse

    side = _scaled(56, scale ** (1 / 3))
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    cube = scipy.sparse.kron(scipy.sparse.kron(line, line, "coo"), line, "coo")
    return cube.row, cube.col, cube.shape


def _uniform(m: int, n: int, entries: int) -> _Edges:
    rng = np.random.default_rng(2)
    return rng.integers(m, size=entries), rng.integers(n, size=entries), (m, n)


def _banded(scale: float) -> _Edges:
    n = _scaled(100_000, scale)
    rows = np.repeat(np.arange(n), 11)
    return rows, (rows + np.tile(np.arange(-5, 6), n)).clip(0, n - 1), (n, n)


def _block(scale: float) -> _Edges:
    """Dense 8 x 8 blocks at random places."""
    count = _scaled(4096, scale)
    rows, cols, _ = _uniform(count, count, 4 * count)
    down, across = np.divmod(np.arange(64), 8)
    return (8 * rows[:, None] + down).ravel(), (8 * cols[:, None] + across).ravel(), (8 * count, 8 * count)


def _giant_row(scale: float) -> _Edges:
    """One full row, which holds nine tenths of the entries."""
    n = _scaled(500_000, scale)
    rows, cols, shape = _uniform(_scaled(5000, scale), n, n // 9)
    return np.concatenate([np.zeros(n, int), rows]), np.concatenate([np.arange(n), cols]), shape


GENERATORS: dict[str, Callable[[float], _Edges]] = {
    "power-law": lambda s: _rmat(s / 2),  # The default, which keeps a first run short.
    "rmat": _rmat,
    "stencil": _stencil,
    "uniform": lambda s: _uniform(_scaled(100_000, s), _scaled(20_000, min(s, 1)), _scaled(2_000_000, s)),
    "pruned": lambda s: _uniform(_scaled(2048, s**0.5), _scaled(512, s**0.5), _scaled(110_000, s)),
    "banded": _banded,
    "block": _block,
    "tall": lambda s: _uniform(_scaled(500_000, s), 64, _scaled(1_000_000, s)),
    "wide": lambda s: _uniform(64, _scaled(500_000, s), _scaled(1_000_000, s)),
    "mostly-empty": lambda s: _uniform(_scaled(500_000, s), _scaled(500_000, s), _scaled(10_000, s)),
    "giant-row": _giant_row,
}


def canonical(matrix: Any) -> Csr:
    """The form that suits every peer best: CSR, sorted, with duplicates summed and the narrowest indices."""
    import scipy.sparse

    a = scipy.sparse.csr_array(matrix)
    a.sum_duplicates()
    if max(*a.shape, a.nnz) < 2**31:
        a.indices, a.indptr = a.indices.astype(np.int32, copy=False), a.indptr.astype(np.int32, copy=False)
    return a


def with_values(a: Csr, values: NDArray[Any]) -> Csr:
    """A matrix with the index arrays of `a`, and these values."""
    return type(a)((values, a.indices, a.indptr), shape=a.shape)


def stencil_system(stencil: Csr) -> Csr:
    """A positive definite matrix on the pattern of the generated stencil, for a solver."""
    import scipy.sparse

    return 27 * scipy.sparse.eye_array(stencil.shape[0], format="csr") - stencil.astype(bool)


def generate(name: str, scale: float) -> Csr:
    """The named matrix, with float32 values near 1. It is the same on every run."""
    import scipy.sparse

    rows, cols, shape = GENERATORS[name](scale)
    a = canonical(scipy.sparse.coo_array((np.ones(rows.size, np.float32), (rows, cols)), shape=shape))
    a.data = np.random.default_rng(0).uniform(0.5, 1.5, a.nnz).astype(np.float32)
    return a
