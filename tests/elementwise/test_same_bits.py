"""A result's bits, even those of a NaN, depend on its own two operands alone."""

import numpy as np
import pytest
from elementwise.oracle import COMPLEX, DIVISIONS, EXTREMES, FLOATS, cast, edge_values, random_bits

import sparseops as so

CASES = [(name, dtype) for name in (*EXTREMES, *DIVISIONS, "pow") for dtype in FLOATS]
CASES += [(name, dtype) for name in ("remainder", "pow") for dtype in COMPLEX]


def operands(rng, dtype):
    """Ordinary numbers in a stretch of their own, since one odd number sends its whole vector another way."""
    if dtype in COMPLEX:
        return (
            np.append(rng.normal(size=128), rng.choice(edge_values("float32"), 128))
            .astype("f8")
            .view("c16")
            .astype(dtype)
        )
    ordinary = cast([*rng.uniform(0.1, 9, 256), *rng.normal(size=64), *rng.choice([2, 1, 0.5, -1, 3, 300], 32)], dtype)
    nans = (cast([np.nan, -np.nan], dtype).view(f"u{ordinary.itemsize}") + 1).view(dtype)
    return np.concatenate([ordinary, edge_values(dtype), nans, random_bits(rng, 64, dtype)])


def assert_bits(result, wanted, x, y):
    wrong = (np.ascontiguousarray(result).view("u1") != wanted.view("u1")).reshape(*wanted.shape, -1).any(-1)
    assert not wrong.any(), f"{wrong.sum()} differ, as for {x[wrong][0]!r} and {y[wrong][0]!r}"


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_bits_depend_on_neither_layout_nor_neighbours(rng, name, dtype):
    function, column, row = getattr(so, name), operands(rng, dtype)[:, None], operands(rng, dtype)
    x, y = (each.copy() for each in np.broadcast_arrays(column, row))
    wanted = function(x, y)
    assert_bits(function(column, row), wanted, x, y)
    assert_bits(function(column.T, row[:, None]).T, wanted, x, y)
    assert_bits(function(x.T.copy(), y.T.copy()).T, wanted, x, y)
    assert_bits(function(np.asfortranarray(x), row, out=np.empty_like(x)), wanted, x, y)
    order = rng.permutation(x.size).reshape(x.shape)
    assert_bits(function(x.ravel()[order], y.ravel()[order]), wanted.ravel()[order], x.ravel()[order], y.ravel()[order])
    for j in range(0, len(row), 5):
        assert_bits(function(column[j], row[j : j + 1]), wanted[j, j : j + 1], column[j], row[j : j + 1])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_simple_exponents_are_correctly_rounded_also_in_an_array(rng, dtype):
    x, kind = rng.uniform(0.1, 9, 5000).astype(dtype), rng.integers(4, size=5000)
    result = so.pow(x, cast([2, 1, 0.5, -1], dtype)[kind])
    assert result.tobytes() == np.choose(kind, [x * x, x, np.sqrt(x), 1 / x]).tobytes()
