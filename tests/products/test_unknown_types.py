"""A sparse object of a library that has no adapter is refused by its type's name, before anything reads it."""

import numpy as np
import pytest

import sparseops as so

A, X = so.asparse(np.eye(2)), np.ones((2, 2))
CALLS = {
    "asparse": so.asparse,
    "left": lambda a: so.matmul(a, X),
    "right": lambda a: so.matmul(X, a),
    "beside ours": lambda a: A @ a,
    "mv": lambda a: so.mv(a, X[0]),
    "addmm": lambda a: so.addmm(X, a, X),
    "mask": lambda a: so.masked_matmul(X, X, a),
    "masked": lambda a: so.masked_matmul(a, A, A),
    "topk": lambda a: so.matmul_topk(a, a, 1),
    "stack": lambda a: so.stack([a]),
    "graph": lambda a: so.edge_softmax(a, X[0]),
    "src": lambda a: so.scatter(a, [0, 1]),
    "elementwise": lambda a: so.maximum(a, 1),
}


def read(*arguments, **options):
    pytest.fail("the object was read")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(("name", "marker"), [("GCXS", "nnz"), ("Matrix", "nvals"), ("SparseTensor", "sizes")])
def test_refusal_names_the_type_and_the_way_out(call, name, marker):
    members = {marker: 2, "shape": (2, 2), "__module__": "other.core"}
    kind = type(name, (), members | dict.fromkeys(("__array__", "__len__", "__getitem__"), read))
    with pytest.raises(TypeError, match=f"is a {name} of other, a sparse type .* Convert it to a SciPy"):
        call(kind())


def test_a_table_with_a_column_called_nnz_is_dense():
    class Table:
        def __getattr__(self, name):
            if name != "nnz":
                raise AttributeError(name)
            return X[0]

        def __array__(self, dtype=None, copy=None):
            return X

    assert (A @ Table()).tolist() == X.tolist()
