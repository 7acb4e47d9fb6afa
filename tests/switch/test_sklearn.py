"""scikit-learn's product with a dense result."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from switch.test_rules import TAKEN_KINDS, compare, matrix

import sparseops as so

pairwise = pytest.importorskip("sklearn.metrics.pairwise")
extmath = pytest.importorskip("sklearn.utils.extmath")
sparsefuncs = pytest.importorskip("sklearn.utils.sparsefuncs")


def dense_product(a, b):
    result = extmath.safe_sparse_dot(a, b, dense_output=True)
    assert result.flags.c_contiguous or "coo" in (a.format, b.format) or a.dtype != b.dtype or a.dtype.kind != "f"
    return result


@pytest.mark.filterwarnings("ignore")
def test_any_pair_of_matrices_gives_what_scikit_learn_gives(rng):
    for left, right, dtypes in itertools.product(TAKEN_KINDS, TAKEN_KINDS, ["ff", "dd", "fd", "ll"]):
        m, n, k = rng.choice([0, 1, 5, 17, 40], 3)
        compare(dense_product, matrix(rng, left, (m, n), dtypes[0]), matrix(rng, right, (n, k), dtypes[1]))


def test_cosine_similarity_is_taken_under_scikit_learns_name(rng):
    texts = sp.random_array((50, 30), density=0.2, format="csr", rng=rng)
    unit = texts.toarray() / np.maximum(np.linalg.norm(texts.toarray(), axis=1, keepdims=True), 1e-300)

    def taken():
        return sum(row.calls for row in so.report().rows if (row.library, row.outcome) == ("scikit-learn", "taken"))

    before = taken()
    with so.accelerate():
        np.testing.assert_allclose(pairwise.cosine_similarity(texts), unit @ unit.T, atol=1e-14)
    assert taken() == before + 1


def test_its_errors_and_its_out_stay_its_own(rng):
    a = matrix(rng, sp.csr_array, (4, 4), float)
    for operands in ((a, a[:3]), (a, a.astype("f")), (a, a.tocoo()), (a, np.eye(4)), (a, a, np.empty((4, 4)))):
        assert not compare(lambda *each: sparsefuncs.sparse_matmul_to_dense(*each), *operands)


def test_its_replaced_function_pickles_by_its_own_name():
    with so.accelerate(blas_threads=None):
        pickled = pickle.dumps([getattr(each, "sparse_matmul_to_dense", None) for each in (extmath, sparsefuncs)])
    assert pickle.loads(pickled) == [getattr(sparsefuncs, "sparse_matmul_to_dense", None)] * 2
