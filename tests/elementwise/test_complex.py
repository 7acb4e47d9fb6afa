"""remainder and pow of complex numbers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from elementwise.oracle import COMPLEX

import sparseops as so

pytestmark = pytest.mark.parametrize("dtype", COMPLEX)


def exact_remainder(x, y):
    a, b, c, d = map(Fraction, (x.real, x.imag, y.real, y.imag))
    parts = (a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)
    p, q = (math.floor(abs(part) + Fraction(1, 2)) * (1 if part > 0 else -1) for part in parts)
    return complex(a - (c * p - d * q), b - (c * q + d * p))


def normal(rng, count, dtype):
    return (rng.normal(size=count) + 1j * rng.normal(size=count)).astype(dtype)


@pytest.mark.parametrize("reach", [-0.9, 0, 0.9])
def test_remainder_rounds_halves_away_from_zero_at_any_scale(device, rng, dtype, reach):
    scale = 2.0 ** int(reach * np.finfo(dtype).maxexp)
    x, y = (np.round(size * normal(rng, 400, dtype)) * scale for size in (20, 2))
    x, y = x[y != 0], y[y != 0]
    assert device.remainder(x, y).tolist() == list(map(exact_remainder, x.tolist(), y.tolist()))


def test_remainder_rounds_each_product(rng, dtype):
    """A fused multiply-add would make the last bits depend on the instruction set."""
    x, y = 20 * normal(rng, 400, dtype), normal(rng, 400, dtype)
    (a, b), (c, d), (p, q) = ((z.real.astype("f8"), z.imag.astype("f8")) for z in (x, y, np.round(x / y)))
    assert np.array_equal(so.remainder(x, y), (a - (c * p - d * q) + 1j * (b - (c * q + d * p))).astype(dtype))


def test_remainder_by_zero_is_nan(device, dtype):
    assert np.isnan(device.remainder(np.array([0, 1, 2j], dtype), 0)).all()


def test_pow_is_the_principal_value(device, rng, dtype):
    x, y = normal(rng, 500, dtype), normal(rng, 500, dtype)
    x[:100], y[50:150], y[150:250] = x[:100].real, y[50:150].real, np.round(5 * y[150:250].real)
    np.testing.assert_allclose(device.pow(x, y), x.astype(complex) ** y, rtol=32 * np.finfo(dtype).eps)


def test_the_sign_of_zero_picks_the_side_of_the_cut(device, dtype):
    x = np.array([complex(-4, 0.0), complex(-4, -0.0)], dtype)
    np.testing.assert_allclose(device.pow(x, 0.5), [2j, -2j], rtol=1e-6)


def test_pow_reaches_both_ends_of_the_range(device, dtype):
    limits = np.finfo(dtype)
    x = np.array([limits.max, limits.smallest_subnormal * 3], dtype) * np.array(1 + 1j, dtype)
    np.testing.assert_allclose(device.pow(x, 0.5), np.sqrt(x), rtol=1000 * limits.eps)


def test_whole_powers_are_exact(device, dtype):
    x, y = np.array([1j, 1 + 1j, 2 - 1j, 2j], dtype), np.array([2, 8, 3, -2], dtype)
    assert device.pow(x, y).tolist() == [-1, 16, 2 - 11j, -0.25]


def test_powers_of_zero(device, dtype):
    result = device.pow(np.zeros(5, dtype), np.array([0, 2, 1 + 1j, -1, 1j], dtype))
    assert result[:3].tolist() == [1, 0, 0]
    assert np.isnan(result[3:]).all()
