"""Powers of floats are within 1 ULP, and have C99's special cases."""

import ml_dtypes
import mpmath
import numpy as np
import pytest
from elementwise.oracle import FLOATS, assert_same, cast, edge_values, random_bits

import sparseops as so

each_dtype = pytest.mark.parametrize("dtype", FLOATS)


def assert_within_one_ulp(result, x, y):
    """Float64 is judged by mpmath and the others by float64. Zeros, infinities and NaN come from libm."""
    limits = ml_dtypes.finfo(result.dtype)
    x, y, got = (cast(each, float).ravel() for each in np.broadcast_arrays(x, y, result))
    with np.errstate(all="ignore"):
        wanted = np.power(x + 0, y + 0, where=x != 0, out=np.zeros_like(x))  # The sum makes a NaN quiet.
        wanted = np.where(x == 0, np.power(x, y + 0), wanted)
        rounded = cast(wanted, result.dtype).astype(float)
        special = ~np.isfinite(rounded) | (wanted == 0) | ~np.isfinite(x) | ~np.isfinite(y) | (x == 0)
    assert_same(got[special], rounded[special], x[special], y[special])
    x, y, got, wanted = (each[~special] for each in (x, y, got, wanted))
    ulp = np.maximum(np.ldexp(float(limits.eps), np.frexp(wanted)[1] - 1), float(limits.smallest_subnormal))
    if result.dtype == "float64":
        with mpmath.workprec(160):
            errors = np.array([float(abs(mpmath.mpf(a) ** b - c) / d) for a, b, c, d in np.c_[x, y, got, ulp].tolist()])
    else:
        errors = abs(got - wanted) / ulp
    wrong = ~(errors < 1)
    assert not wrong.any(), f"{x[wrong][0]!r} ** {y[wrong][0]!r} is {errors[wrong][0]} ULP off"


def sample_count(device, dtype):
    return 301 if device.name != "cpu" else 1001 if dtype == "float64" else 50_001


def bases(rng, region, count, dtype):
    if region == "any size":
        return abs(cast(random_bits(rng, count, dtype), float))
    if region == "near one":
        return 1 + rng.uniform(-0.5, 1, count) * 2.0 ** -rng.integers(0, ml_dtypes.finfo(dtype).nmant, count)
    return rng.uniform(0, 20, count)


@each_dtype
@pytest.mark.parametrize("region", ["any size", "near one", "modest"])
def test_results_over_the_whole_range(device, rng, dtype, region):
    limits, count = ml_dtypes.finfo(dtype), sample_count(device, dtype)
    x = cast(bases(rng, region, count, dtype), dtype)
    octaves = rng.uniform(limits.minexp - limits.nmant - 3, limits.maxexp + 3, count)
    with np.errstate(all="ignore"):
        y = cast(octaves / np.log2(x.astype(float)), dtype)
    assert_within_one_ulp(device.pow(x, y), x, y)


@each_dtype
@pytest.mark.parametrize("largest", [1, 16, 200])
def test_modest_exponents(device, rng, dtype, largest):
    count = sample_count(device, dtype)
    x, y = cast(rng.uniform(0.5, 2, count), dtype), cast(rng.uniform(-largest, largest, count), dtype)
    assert_within_one_ulp(device.pow(x, y), x, y)


@each_dtype
def test_negative_bases_take_whole_exponents(device, rng, dtype):
    x, y = cast(rng.uniform(-9, 9, 500), dtype), cast(rng.integers(-40, 40, 500) / 2, dtype)
    assert_within_one_ulp(device.pow(x, y), x, y)


@each_dtype
def test_edge_values(device, dtype):
    y = edge_values(dtype)
    assert_within_one_ulp(device.pow(y[:, None], y), y[:, None], y)


@each_dtype
def test_random_bit_patterns(device, rng, dtype):
    x, y = (random_bits(rng, sample_count(device, dtype), dtype) for _ in range(2))
    assert_within_one_ulp(device.pow(x, y), x, y)


@each_dtype
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 3, np.inf, np.nan])
def test_a_constant_exponent(device, rng, dtype, exponent):
    x = np.concatenate([edge_values(dtype), cast(rng.uniform(-1, 9, 99), dtype)])
    assert_within_one_ulp(device.pow(x, exponent), x, exponent)


@each_dtype
@pytest.mark.parametrize("base", [-2, -0.0, 0, 0.5, 1, 10, np.inf, np.nan])
def test_a_constant_base(device, rng, dtype, base):
    y = np.concatenate([edge_values(dtype), cast(rng.uniform(-9, 9, 99), dtype)])
    assert_within_one_ulp(device.pow(base, y), base, y)


@each_dtype
def test_a_power_that_the_dtype_holds_is_exact(device, dtype):
    limits = ml_dtypes.finfo(dtype)
    cases = [(x, y, x**y) for x in range(-30, 31) for y in range(54) if abs(x**y) <= 2 ** (limits.nmant + 1)]
    cases += [(2, y, 2.0**y) for y in range(limits.minexp - limits.nmant, limits.maxexp)]
    cases += [(x * x, 1.5, x**3) for x in range(7)]
    x, y, wanted = cast(np.array(cases, float).T, dtype)
    assert_same(device.pow(x, y), wanted, x, y)


@each_dtype
def test_a_result_does_not_depend_on_its_place_or_its_neighbours(rng, dtype):
    x, y = cast(rng.uniform(0, 9, (2, 3000)), dtype)
    for exponents in (y, np.broadcast_to(cast(2, dtype), y.shape), np.broadcast_to(y[0], y.shape)):
        wanted = so.pow(x, exponents)
        assert_same(np.concatenate([so.pow(x[i : i + 3], exponents[i : i + 3]) for i in range(0, 3000, 3)]), wanted)
    wanted, unusual = so.pow(x, y), np.arange(3000) % 3 == 0
    assert_same(so.pow(x[7], y), so.pow(np.full_like(x, x[7]), y))
    x[unusual], y[unusual] = rng.choice(edge_values(dtype), (2, 1000))
    assert_same(so.pow(x, y)[~unusual], wanted[~unusual])
