"""maximum, minimum, floor_divide and remainder of floats have NumPy's bits."""

import warnings

import ml_dtypes
import numpy as np
import pytest
from elementwise.oracle import DIVISIONS, EXTREMES, FLOATS, assert_same, call, cast, edge_values, expected, random_bits

import sparseops as so

each_dtype = pytest.mark.parametrize("dtype", FLOATS)
each_function = pytest.mark.parametrize("name", EXTREMES + DIVISIONS)


@each_dtype
@each_function
def test_edge_values(device, name, dtype):
    y = edge_values(dtype)
    x = y[:, None]
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@each_dtype
@each_function
def test_edge_values_as_constants(name, dtype):
    constants, run = edge_values(dtype)[:, None], np.repeat(edge_values(dtype), 17)
    for x, y in ((constants, run), (run, constants)):
        assert_same(call(so, name, x, y), expected(name, x, y), x, y)


@each_dtype
@each_function
def test_random_bit_patterns(device, rng, name, dtype):
    x, y = (random_bits(rng, 20_011 if device.name == "cpu" else 511, dtype) for _ in range(2))
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@each_dtype
@pytest.mark.parametrize("name", DIVISIONS)
def test_quotients_near_and_beyond_the_last_consecutive_integer(device, rng, name, dtype):
    """A row holds quotients of one size, on or next to a whole number, where rounding misleads most."""
    octaves = np.arange(-2, 2 * ml_dtypes.finfo(dtype).nmant + 8)[:, None]
    shape = (octaves.size, 512 if device.name == "cpu" else 16)
    y = cast(rng.uniform(0.01, 2, shape) * rng.choice([-1, 1], shape), dtype)
    quotients = np.ceil(rng.uniform(1, 2, shape) * 2.0**octaves) * rng.choice([-1, 1], shape)
    bits = f"i{y.itemsize}"
    x = (cast(quotients * y.astype(float), dtype).view(bits) + rng.integers(-2, 3, shape, bits)).view(dtype)
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@each_dtype
@pytest.mark.parametrize("name", DIVISIONS)
@pytest.mark.parametrize("end", ["smallest_subnormal", "max"])
def test_modest_quotients_at_both_ends_of_the_range(device, rng, name, dtype, end):
    scale = float(getattr(ml_dtypes.finfo(dtype), end)) * (1 if end == "max" else 200)
    x, y = cast(rng.uniform(-1, 1, (2, 600)) * scale, dtype)
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@each_dtype
@pytest.mark.parametrize("name", DIVISIONS)
def test_quotients_beyond_the_largest_number(rng, name, dtype):
    limits = ml_dtypes.finfo(dtype)
    x = cast(rng.uniform(-1, 1, 3000) * 2.0 ** rng.integers(limits.maxexp // 2, limits.maxexp, 3000), dtype)
    y = cast(rng.uniform(-1, 1, 3000) * 2.0 ** rng.integers(limits.minexp - limits.nmant, 0, 3000), dtype)
    assert_same(call(so, name, x, y), expected(name, x, y), x, y)


def test_a_tenth_goes_into_one_nine_times(device):
    assert device.floor_divide(np.ones(40), 0.1).tolist() == [9] * 40


@each_dtype
def test_a_zero_divisor_gives_no_warning(device, dtype):
    x = cast([1, -1, 0], dtype)
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        quotients, rests = device.floor_divide(x, 0), device.remainder(x, 0)
    assert_same(quotients, cast([np.inf, -np.inf, np.nan], dtype))
    assert_same(rests, cast([np.nan] * 3, dtype))


@each_dtype
@pytest.mark.parametrize("name", EXTREMES)
def test_a_tie_gives_y(device, name, dtype):
    x, y = cast([0.0, -0.0] * 35, dtype), cast([-0.0, 0.0] * 35, dtype)
    assert_same(call(device, name, x, y), y)
