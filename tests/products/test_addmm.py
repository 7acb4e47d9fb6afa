import numpy as np
import pytest
import samples
from samples import FORMATS, PRODUCT_DTYPES, assert_equal, whole, widened

import sparseops as so


def operands(rng, edges, format, dtype, columns):
    """A matrix, a dense operand, and their exact product."""
    edges = edges.ordered_for(format)
    data, x = whole(rng, edges.nnz, dtype), whole(rng, (edges.shape[1], *columns), dtype)
    product = edges.times(data, x if columns else x[:, None])
    return edges.matrix(format, data), x, product if columns else product[:, 0]


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
def test_any_small_problem_on_either_side(device, rng, dtype):
    for _ in range(40):
        columns = [(), (0,), (1,), (3,), (16,), (41,), (250,)][rng.integers(7)]
        a, x, product = operands(rng, samples.any_small(rng), rng.choice(FORMATS), dtype, columns)
        beta, alpha = (each.item() for each in widened(whole(rng, 2, dtype)))
        input = whole(rng, [size if rng.random() < 0.7 else 1 for size in product.shape], dtype)
        expected = beta * widened(input) + alpha * product
        assert_equal(device.addmm(input, a, x, beta, alpha), expected, dtype)
        assert_equal(device.addmm(input.T, x.T, a.T, beta, alpha), expected.T, dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128", "int64"])
@pytest.mark.parametrize("columns", [(), (21,)])
@pytest.mark.parametrize("structure", [samples.with_hubs, samples.banded])
def test_every_kernel_accumulates_in_place(rng, structure, columns, dtype):
    a, x, product = operands(rng, structure(rng, 9000, 9100, 30_000), "csr", dtype, columns)
    input = whole(rng, product.shape, dtype)
    matrices = [a, a.with_data(a.data.copy())]
    if dtype != "float16":
        matrices += [a.to_scipy().asformat(format) for format in FORMATS]
    for matrix in matrices:
        out = input.copy()
        assert so.addmm(out, matrix, x, 3, -2, out=out) is out
        assert_equal(out, 3 * widened(input) - 2 * product, dtype)


@pytest.mark.parametrize(("rows", "width"), [(3, 20_001), (40_001, 17)])
def test_large_results_in_half_precision(rng, same_bits_with_any_threads, rows, width):
    a, x, product = operands(rng, samples.with_hubs(rng, rows, 5, 300), "coo", "i1", (width,))
    x, input = x.astype("f2"), whole(rng, (rows, width), "f2")
    for matrix in (a, a.to_scipy()):
        assert_equal(so.addmm(input, matrix, x, -1), product - input, "f2")
    same_bits_with_any_threads(lambda: so.addmm(input, a, x / 7, 0.3, 0.7))


@pytest.mark.parametrize("columns", [(), (20,)])
def test_half_precision_is_rounded_once(device, columns):
    a, x = so.CSR([0, 2], [0, 1], np.float16([60_000, 60_000]), shape=(1, 2)), np.ones((2, *columns), "f2")
    assert (device.addmm(np.float16([-59_968]), a, x, beta=2) == 64).all()


@pytest.mark.parametrize("columns", [(), (5,)])
def test_a_beta_of_zero_ignores_the_input(device, rng, columns):
    a, x, product = operands(rng, samples.uniform(rng, 30, 20, 100), "csr", "f4", columns)
    out = np.full(product.shape, np.nan, "f4")
    assert_equal(device.addmm(out, a, x, 0, 2, out=out), 2 * product, "f4")
    assert_equal(device.addmm(float("nan"), a, x, beta=0), product, "f4")


def test_an_input_of_any_layout(device, rng):
    a, x, product = operands(rng, samples.uniform(rng, 30, 20, 100), "csr", "c8", (19,))
    input = whole(rng, product.shape, "c8")
    for each in samples.disguises(input):
        assert_equal(device.addmm(each, a, x), input + product, "c8")


@pytest.mark.parametrize("view", [lambda out: out[::-1], np.transpose, lambda out: out[0], lambda out: out[:, :1]])
def test_out_may_overlap_the_input_and_the_operand(device, rng, view):
    a, x, product = operands(rng, samples.uniform(rng, 300, 300, 900), "csr", "f8", (300,))
    out = whole(rng, x.shape, "f8")
    expected = view(out) + product
    assert_equal(device.addmm(view(out), a, x, out=out), expected, "f8")
    expected = x + product
    assert_equal(device.addmm(x, a, x, out=x), expected, "f8")


@pytest.mark.parametrize(
    ("input", "dtype", "beta", "expected"),
    [
        (np.int8([1]), "u1", 2.0, "i8"),
        (np.int8([1]), "i4", 0.5, "f8"),
        (np.float64([1]), "f4", 1, "f8"),
        (np.float32([1]), "f4", np.float64(0.5), "f4"),
        (np.float32([1]), "f4", 1j, "c8"),
        (1.5, "f2", 3, "f2"),
        (1.5, "i4", 1, "f8"),
        (True, "?", True, "i8"),
    ],
)
def test_dtypes(device, input, dtype, beta, expected):
    one = np.ones(1, dtype)
    result = device.addmm(input, so.COO([0], [0], one, shape=(1, 1)), one, beta)
    assert_equal(result, np.ones(1) + beta * input, expected)


def test_integers_are_exact(device):
    a = so.COO([0], [0], [3], shape=(1, 1))
    assert device.addmm(np.array([2**60 + 1]), a, np.array([1]), alpha=2**59 + 1).tolist() == [5 * 2**59 + 4]
    assert device.addmm(2**60 + 1, a, np.array([1])).tolist() == [2**60 + 4]


def test_errors_name_the_argument():
    a, x, out = so.COO([0], [0], [3.0], shape=(2, 3)), np.ones((3, 4)), np.zeros((2, 4))
    for error, message, arguments in [
        (ValueError, r"input must broadcast .* \(2, 4\), but it has shape \(2,\)", (np.ones(2), a, x)),
        (ValueError, "input must broadcast", (np.ones((1, 2, 4)), a, x, 0)),
        (ValueError, "y must have 3 rows", (1, a, x.T)),
        (ValueError, "vector or a matrix", (1, a, x[None])),
        (TypeError, "one of x and y must be sparse", (1, a.T, a)),
        (TypeError, "input must be a dense array", (a, a, x)),
        (TypeError, "input must be an array", (None, a, x)),
        (TypeError, "alpha must be a number", (1, a, x, 1, "2")),
        (TypeError, "out must have the result's dtype", (1j, a, x)),
    ]:
        with pytest.raises(error, match=message):
            so.addmm(*arguments, out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_real_factor_keeps_an_infinity_in_its_own_part(device, dtype):
    a, input = so.CSR([0, 1], [0], np.array([2], dtype), shape=(1, 1)), np.array([[complex(np.inf, 1)]], dtype)
    assert device.addmm(input, a, np.ones((1, 1), dtype), 3, 1).item() == complex(np.inf, 3)
