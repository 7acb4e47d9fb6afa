"""NumPy, with SciPy's products for the sums on a graph. Its results are also the reference for these jobs."""

from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparseops._cli.bench.checking import widened
from sparseops._cli.bench.generated import Csr, with_values
from sparseops._cli.bench.timing import Call

_Array: TypeAlias = NDArray[Any]

# Items gathered at once: few enough to stay in the cache, which is quicker than gathering them all.
_BLOCK = 1 << 16


def start(device: str, threads: int) -> str:
    return np.__version__


def elementwise(name: str, x: _Array, y: _Array) -> Call:
    function = getattr(np, name)
    return lambda: function(x, y)


def masked_product(a: Csr, x: _Array, y: _Array) -> Call:
    entries, x, y = a.tocoo(), widened(x), widened(y)
    return lambda: _dots(x, entries.row, y, entries.col)


def graph(a: Csr, job: Callable[..., Any], *arrays: _Array) -> Call:
    g, operands = Edges(a), [widened(array) for array in arrays]
    ops = SimpleNamespace(gsddmm=_gsddmm, gspmm=_gspmm, edge_softmax=_edge_softmax)
    return lambda: job(ops, g, *operands)


def scatter(src: _Array, index: _Array, size: int, reduce: str) -> Call:
    """Scatter into zeros, which suits a maximum since the rows are positive. `ufunc.at` is quickest on a vector."""
    rows, function = widened(src), np.add if reduce == "sum" else np.maximum
    width = rows.shape[1]

    def run() -> _Array:
        out = np.zeros((size, width), rows.dtype)
        function.at(
            out.ravel(), index if width == 1 else np.add.outer(index * width, range(width)).ravel(), rows.ravel()
        )
        return out

    return run


def segment(src: _Array, indptr: _Array, reduce: str) -> Call:
    rows, function = widened(src), np.add if reduce == "sum" else np.maximum

    def run() -> _Array:
        out, used = np.zeros((indptr.size - 1, rows.shape[1]), rows.dtype), np.flatnonzero(np.diff(indptr))
        out[used] = function.reduceat(rows, indptr[used])
        return out

    return run


class Edges:
    """A graph's edges.

    `incoming` is a matrix of ones with a row for each destination, and `order` has the edge of each of its entries.
    """

    def __init__(self, a: Csr) -> None:
        self.sources, self.destinations = a.tocoo().coords
        self.incoming = with_values(a, np.arange(a.nnz)).T.tocsr()
        self.order, self.incoming.data = self.incoming.data, np.ones(a.nnz, np.float32)
        self.degrees = np.diff(self.incoming.indptr)


def _edges_in_block(x: _Array) -> int:
    return 1 + _BLOCK // max(x[:1].size, 1)


def _dots(x: _Array, rows: _Array, y: _Array, cols: _Array) -> _Array:
    out, step = np.empty((rows.size, *x.shape[1:-1]), x.dtype), _edges_in_block(x)
    for first in range(0, rows.size, step):
        block = slice(first, first + step)
        np.einsum("...k,...k->...", x.take(rows[block], 0), y.take(cols[block], 0), out=out[block])
    return out


def _reduce(g: Edges, function: np.ufunc, x: _Array, ids: _Array) -> _Array:
    """Reduce x[ids] at each destination, for `ids` in the order of `incoming`."""
    out = np.zeros((g.degrees.size, *x.shape[1:]), x.dtype)
    nodes = np.flatnonzero(g.degrees)
    starts = np.append(g.incoming.indptr[nodes], ids.size)
    cuts = np.unique(starts.searchsorted([*range(0, ids.size, _edges_in_block(x)), ids.size]))
    for first, last in pairwise(cuts):
        gathered = x.take(ids[starts[first] : starts[last]], 0)
        out[nodes[first:last]] = function.reduceat(gathered, starts[first:last] - starts[first])
    return out


def _gsddmm(g: Edges, op: str, x: _Array, y: _Array) -> _Array:
    if op == "dot":
        return _dots(x, g.sources, y, g.destinations)[..., None]
    return x.take(g.sources, 0) + y.take(g.destinations, 0)


def _gspmm(g: Edges, op: str, reduce_op: str, x: _Array, weights: _Array) -> _Array:
    a = g.incoming
    if op == "copy_lhs":
        return a @ x if reduce_op == "sum" else _reduce(g, np.maximum, x, a.indices)
    heads = enumerate(weights.take(g.order, 0)[..., 0].T)
    return np.stack([with_values(a, w) @ x[:, head] for head, w in heads], 1)


def _edge_softmax(g: Edges, logits: _Array) -> _Array:
    powers = np.exp(logits - _reduce(g, np.maximum, logits, g.order).take(g.destinations, 0))
    return powers / _reduce(g, np.add, powers, g.order).take(g.destinations, 0)
