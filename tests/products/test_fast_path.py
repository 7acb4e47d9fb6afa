"""The short cut for plain NumPy operands gives the bits of the general path."""

import numpy as np
import pytest
import samples

import sparseops as so
from sparseops._api import elementwise, products
from sparseops._backends.cpu import fast

DTYPES = ["float32", "float64", "complex64", "int64"]


class Switch:
    """Stands for the fast path: it can be turned off, and counts the calls that it answers."""

    def __init__(self):
        self.is_on, self.answered = True, 0

    def __getattr__(self, name):
        def attempt(*arguments):
            result = getattr(fast, name)(*arguments) if self.is_on else None
            self.answered += result is not None
            return result

        return attempt


@pytest.fixture
def compare(monkeypatch):
    switch = Switch()
    monkeypatch.setattr(products, "fast", switch)
    monkeypatch.setattr(elementwise, "fast", switch)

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
    for a in (csr, csr.T, csr.tocoo(), csr.with_data(data), csr.with_data(None), scipy, scipy.T):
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
