"""One call for each kernel, with its result from SciPy or NumPy."""

from functools import cached_property

import numpy as np
import scipy.sparse

import sparseops as so

CALLS = {
    "mv": lambda a, w: so.mv(a, w.vector),
    "mv of the transpose": lambda a, w: so.mv(a.T, w.vector),
    "matmul": lambda a, w: so.matmul(a, w.features),
    "matmul from the left": lambda a, w: so.matmul(w.features.T, a),
    "masked_matmul": lambda a, w: so.masked_matmul(w.features, w.features.T, a).data,
    "gsddmm": lambda a, w: so.gsddmm(a, "sub", w.features, w.features),
    "gspmm": lambda a, w: so.gspmm(a, "add", "max", w.features, w.values),
    "edge_softmax": lambda a, w: so.edge_softmax(a, w.values),
    "attention": lambda a, w: so.attention(a, w.features, w.features, w.features, scale=1),
    "maximum": lambda a, w: so.maximum(w.values[:, None], w.features[0]),
}


class Workload:
    """A square matrix with shuffled entries and a hub. At the default size every call uses threads."""

    def __init__(self, nodes=2000, nnz=40_000):
        rng = np.random.default_rng(0)
        self.shape = (nodes, nodes)
        self.row, self.col = (rng.integers(nodes, size=nnz, dtype=np.int32) * (rng.random(nnz) < 0.7) for _ in "rc")
        self.values, self.vector, self.features = rng.random(nnz), rng.random(nodes), rng.random((nodes, 4))

    def matrix(self):
        """A new matrix, with empty caches."""
        return so.COO(self.row, self.col, self.values, shape=self.shape)

    def scipy_matrix(self, values=None):
        return scipy.sparse.coo_array((self.values if values is None else values, (self.row, self.col)), self.shape)

    def run(self, name, matrix):
        return CALLS[name](matrix, self)

    def check(self, name, result):
        np.testing.assert_allclose(result, self.expected[name], rtol=1e-10, err_msg=name)

    def check_all(self, matrix):
        for name in CALLS:
            self.check(name, self.run(name, matrix))

    def _softmax(self, logits):
        return np.exp(logits) / np.bincount(self.col, np.exp(logits))[self.col]

    @cached_property
    def expected(self):
        a, x = self.scipy_matrix(), self.features
        dots, largest = (x[self.row] * x[self.col]).sum(1), np.zeros_like(x)
        np.maximum.at(largest, self.col, x[self.row] + self.values[:, None])
        return {
            "mv": a @ self.vector,
            "mv of the transpose": a.T @ self.vector,
            "matmul": a @ x,
            "matmul from the left": x.T @ a,
            "masked_matmul": dots,
            "gsddmm": x[self.row] - x[self.col],
            "gspmm": largest,
            "edge_softmax": self._softmax(self.values),
            "attention": self.scipy_matrix(self._softmax(dots)).T @ x,
            "maximum": np.maximum(self.values[:, None], x[0]),
        }
