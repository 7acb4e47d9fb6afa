"""The fast path for plain NumPy operands gives the bits of the general path."""

import numpy as np
import pytest
import samples

import sparseops as so
from sparseops._api import elementwise, products
from sparseops._backends.cpu import fast_path, unprepared
from sparseops._ops import call as general_path

DTYPES = ["float32", "float64", "complex64", "int64"]


class Switch:
    """Stands for the fast path: it can be turned off, and counts the calls that it answers."""

    def __init__(self):
        self.is_on, self.answered = True, 0
        self.replay = self.around(fast_path.replay)

    def around(self, function):
        def attempt(*arguments):
            result = function(*arguments) if self.is_on else None
            self.answered += result is not None
            return result

        return attempt


@pytest.fixture
def compare(monkeypatch):
    switch = Switch()
    monkeypatch.setattr(unprepared, "matmul_unprepared", switch.around(unprepared.matmul_unprepared))
    monkeypatch.setattr(products, "_replay", switch.replay)
    monkeypatch.setattr(elementwise, "_replay", switch.replay)
    monkeypatch.setattr(general_path, "FAST_PATHS", [switch])

    def check(call):
        switch.is_on, switch.answered = False, 0
        general = call().copy(order="K")
        switch.is_on = True
        quick = call()
        assert switch.answered == 1
        assert (quick.dtype, quick.shape, quick.tobytes()) == (general.dtype, general.shape, general.tobytes())

    return check


def numbers(rng, shape, dtype):
    values = rng.normal(0, 9, shape)
    return (values + 1j * rng.normal(size=shape) if "complex" in dtype else values).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [(), (1,), (3,), (40,)])
def test_products(rng, compare, dtype, width):
    edges = samples.with_hubs(rng, 50, 50, 900)
    data, x = numbers(rng, edges.nnz, dtype), numbers(rng, (50, *width), dtype)
    csr, out = edges.matrix("coo", data).tocsr(), np.empty_like(x)
    scipy = edges.matrix("coo", data, np.int32).tocsr().to_scipy()
    tied = so.asparse(scipy, copy=False)
    for a in (csr, csr.T, csr.tocoo(), csr.with_data(data), csr.with_data(None), scipy, scipy.T, tied):
        compare(lambda a=a: so.matmul(a, x))
    compare(lambda: so.matmul(csr, x, out=out))
    compare(lambda: so.matmul(csr, np.asfortranarray(x)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_masked_matmul(rng, compare, dtype):
    mask = samples.with_hubs(rng, 50, 50, 900).matrix("coo")
    x, y = numbers(rng, (2, 50, 19), dtype)
    for a in (mask, mask.T, mask.tocsr()):
        compare(lambda a=a: so.masked_matmul(x, y.T, a).data)


@pytest.mark.parametrize("name", ["maximum", "remainder", "floor_divide", "pow"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_elementwise(rng, compare, name, dtype):
    x, function = abs(numbers(rng, (7, 33), dtype)), getattr(so, name)
    for left, right, axis in [(x, x[::-1], -1), (x.T, x[0], 0), (x, 2.5, -1), (3, x, -1), (x, np.float32(3), -1)]:
        compare(lambda left=left, right=right, axis=axis: function(left, right, axis=axis))
    out = np.empty_like(x)
    compare(lambda: function(x, x[0], out=out))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", ["add", "mul", "div", "copy_lhs", "copy_rhs"])
def test_messages(rng, compare, op, dtype):
    g = samples.with_hubs(rng, 50, 50, 900).matrix("coo")
    for features, edge_features in [((), ()), ((3, 5), (3, 1)), ((40,), (40,))]:
        x, w = numbers(rng, (100, *features), dtype)[::2], numbers(rng, (900, *edge_features), dtype)
        for a, reduce_op in [(g, "sum"), (g.T, "sum"), (g, "max"), (g.tocsr(), "mean")]:
            compare(lambda a=a, reduce_op=reduce_op, x=x, w=w: so.gspmm(a, op, reduce_op, x, w))
        for targets in ("ue", "ve"):
            compare(lambda targets=targets, x=x, w=w: so.gsddmm(g, op, x, w, *targets))
        compare(lambda x=x: so.gsddmm(g, "dot", x, x))


def test_remembered_messages_read_the_operands_that_they_are_given(rng):
    edges = samples.uniform(rng, 9, 9, 30)
    g, misaligned = edges.matrix("coo"), np.zeros(9 * 8 + 1, np.uint8)[1:].view("f8")
    for x in (np.empty(9), np.empty(9), misaligned, np.empty(9, ">f8"), np.empty(18)[::2], np.empty(9, "f4")):
        x[:] = samples.whole(rng, 9, "f8")
        assert np.array_equal(so.gspmm(g, "copy_lhs", "sum", x, None), np.bincount(edges.col, x[edges.row], 9))


@pytest.mark.parametrize("dtype", ["int8", "float16", ">f8", "float64"])
def test_products_with_any_layout_and_from_either_side(rng, compare, dtype):
    edges = samples.with_hubs(rng, 50, 50, 900)
    a, x = edges.matrix("coo", numbers(rng, edges.nnz, "float32")), numbers(rng, (100, 6), dtype)
    for dense in (x[::2, 0], x[::-2], x[:50, :1], x[:50, ::2], x.reshape(2, 50, 6)):
        compare(lambda dense=dense: a @ dense)
    compare(lambda: x[:50, 1] @ a)


def test_a_new_result_lies_in_memory_as_the_general_paths_does(rng):
    x = rng.random((3, 4, 5)).transpose(2, 0, 1)
    assert [so.maximum(x, 0.5).strides for _ in range(2)] == [x.strides] * 2


def test_a_batch_is_not_taken_for_the_matrix_whose_pattern_it_shares():
    a, x = so.COO([0, 1], [1, 0], shape=(2, 2)), np.array([1.0, 2.0])
    batch = a.with_data(np.ones((3, 2))).with_data(None)
    for _ in range(2):
        assert [(each @ x).tolist() for each in (a, batch)] == [[2, 1], [[2, 1]] * 3]


def test_what_a_replayed_product_may_not_do_is_checked_on_each_call():
    values, both = np.array([2.0, 3.0]), np.arange(4.0)
    a, out = so.CSR([0, 1, 2], [1, 0], values, shape=(2, 2), copy=False), np.empty(2)
    for _ in range(2):
        assert so.mv(a, both[:2], out=out).tolist() == [2, 0]
    assert so.mv(a, both[:2], out=both[1:3]).tolist() == [2, 0]
    assert so.mv(a, np.ones(2), out=values).tolist() == [2, 3]
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out must be writable"):
        so.mv(a, both[:2], out=out)
    a @ out, a @ out
    values.resize(1, refcheck=False)
    with pytest.raises(ValueError, match="a value for each entry"):
        a @ out
