"""Matrices and batches that earlier releases pickled open whole, and still share what they shared."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import sparseops as so

STORED = Path(__file__).parents[1] / "stored" / "matrices"
DENSE, X = np.array([[0.0, 2, 5], [6, 7, 0]]), np.array([1.0, 10, 100])
# The number of matrices and batches in each file.
COUNTS = {"821acf7.pickle": 6, "821acf7.pt": 1, "70d2180.pickle": 17, "70d2180.pt": 5}


def load(file):
    if file.endswith(".pt"):
        return pytest.importorskip("torch").load(STORED / file, weights_only=False)
    if file.startswith("70d2180") and not hasattr(scipy.sparse.coo_array, "tensordot"):
        pytest.skip("it holds a SciPy array with three axes, which needs SciPy 1.15")
    return pickle.loads((STORED / file).read_bytes())


def expected_of(a):
    return DENSE * [[[1]], [[2]], [[3]]] if isinstance(a, so.Batch) else DENSE


def product(a):
    result = a @ X
    return result.detach().numpy() if hasattr(result, "detach") else result


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize("file", COUNTS)
def test_each_opens_with_its_values_and_follows_its_source(file):
    recorded = load(file)
    assert len(recorded) == COUNTS[file]
    for name, (source, a) in recorded.items():
        assert isinstance(a, so.Batch) == name.startswith("batch"), name
        assert np.array_equal(product(a), expected_of(a) @ X), name
        if source is not None:
            values = source if isinstance(source, np.ndarray) else source.data
            values *= 2
            assert np.array_equal(product(a), 2 * expected_of(a) @ X), name


@pytest.mark.parametrize("commit", ["821acf7", "70d2180"])
def test_formats_dtypes_and_entry_order_are_kept(commit):
    stored = {name: a for name, (_, a) in load(f"{commit}.pickle").items()}
    assert [(type(stored[name]), stored[name].dtype) for name in ("csr", "csc", "int64 indices", "pattern")] == [
        (so.CSR, "float32"),
        (so.CSC, "complex128"),
        (so.COO, "int8"),
        (so.COO, None),
    ]
    coo = stored["coo"]
    assert [each.tolist() for each in (coo.row, coo.col, coo.data)] == [
        [1, 0, 1, 0, 1, 0],
        [1, 2, 0, 1, 1, 0],
        [3, 5, 6, 2, 4, 0],
    ]
    assert (coo.row.dtype, stored["int64 indices"].row.dtype) == ("int32", "int64")


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize(("file", "name"), [("821acf7.pt", "parameter"), ("70d2180.pt", "reordered parameter")])
def test_a_stored_parameter_gets_its_gradient(file, name):
    weight, a = load(file)[name]
    (a @ weight.new_tensor(X)).sum().backward()
    assert weight.grad.tolist() == X[[1, 2, 0, 1, 1, 0]].tolist()
