"""Bool and the integers: every result is exact."""

from functools import cache

import numpy as np
import pytest
from elementwise.oracle import (
    DIVISIONS,
    EXTREMES,
    INTEGERS,
    LOGIC,
    ON_INTEGERS,
    assert_same,
    call,
    edge_values,
    expected,
    of_every_size,
    random_bits,
    without_zeros,
)

import sparseops as so

WIDE = [dtype for dtype in INTEGERS if np.dtype(dtype).itemsize > 1]
BY_PYTHON = {
    "maximum": max,
    "minimum": min,
    "floor_divide": lambda x, y: x // y,
    "remainder": lambda x, y: x % y,
    "pow": lambda x, y: pow(x, y, 256) if y >= 0 else x**-y if abs(x) == 1 else 0,
    "bitwise_and": lambda x, y: x & y,
    "bitwise_or": lambda x, y: x | y,
    "bitwise_xor": lambda x, y: x ^ y,
    "bitwise_left_shift": lambda x, y: x << y if y >= 0 else 0,
    "bitwise_right_shift": lambda x, y: x >> y if y >= 0 else -(x < 0),
    "logical_right_shift": lambda x, y: (x % 256) >> y if y >= 0 else 0,
}


def right_operands(name, values):
    return without_zeros(values) if name in DIVISIONS else values


@cache
def table_by_python(name, dtype):
    x = np.arange(256).astype(dtype)
    y = right_operands(name, x)
    rule, rights = BY_PYTHON[name], y.tolist()
    return x, y, np.array([[rule(a, b) % 256 for b in rights] for a in x.tolist()]).astype(dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_every_pair_of_bytes_agrees_with_python(device, name, dtype):
    x, y, table = table_by_python(name, dtype)
    assert_same(call(device, name, x[:, None], y), table, x[:, None], y)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_every_pair_of_bytes_agrees_with_python_beside_a_constant(name, dtype):
    x, y, table = table_by_python(name, dtype)
    long_x, long_y = np.tile(x, 4), np.tile(y, 4)
    assert_same(call(so, name, x[:, None], long_y), np.tile(table, 4), x[:, None], long_y)
    assert_same(call(so, name, long_x, y[:, None]), np.tile(table.T, 4), long_x, y[:, None])


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_edge_values_agree_with_numpy(device, name, dtype):
    x = edge_values(dtype)[:, None]
    y = right_operands(name, edge_values(dtype))
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_random_values_agree_with_numpy(device, rng, name, dtype):
    count = 5003 if device.name == "cpu" else 203
    x = np.concatenate([draw(rng, count, dtype) for draw in (random_bits, random_bits, of_every_size)])
    y = np.concatenate([draw(rng, count, dtype) for draw in (random_bits, of_every_size, of_every_size)])
    y = right_operands(name, y)
    assert_same(call(device, name, x, y), expected(name, x, y), x, y)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_a_constant_on_either_side_agrees_with_numpy(rng, name, dtype):
    constants = np.concatenate([edge_values(dtype), of_every_size(rng, 30, dtype)])[:, None]
    run = np.concatenate([edge_values(dtype), of_every_size(rng, 300, dtype), random_bits(rng, 100, dtype)])
    for x, y in ((run, right_operands(name, constants)), (constants, right_operands(name, run))):
        assert_same(call(so, name, x, y), expected(name, x, y), x, y)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", DIVISIONS)
def test_division_is_exact_next_to_a_multiple_at_every_size(rng, name, dtype):
    """A row holds values of one size, since whole vectors take a short cut through floats or do not."""
    width = 8 * np.dtype(dtype).itemsize
    drop = np.arange(width, dtype=dtype)[:, None]
    x = random_bits(rng, width * 512, dtype).reshape(width, -1) >> drop
    y = without_zeros(of_every_size(rng, width * 512, dtype).reshape(width, -1) >> drop)
    with np.errstate(over="ignore"):
        x = x // y * y + rng.integers(-1, 2, x.shape).astype(dtype)
    assert_same(call(so, name, x, y), expected(name, x, y), x, y)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_small_exponents_agree_with_numpy(rng, dtype):
    x = random_bits(rng, 300, dtype)
    for most in range(20):
        y = rng.integers(0, most + 1, x.size).astype(dtype)
        assert_same(so.pow(x, y), x**y, x, y)
        assert_same(so.pow(x, most), x**most, x, most)


@pytest.mark.parametrize("dtype", INTEGERS[:4])
@pytest.mark.parametrize("count", [1, 1000])
def test_the_least_integer_over_minus_one_wraps(device, dtype, count):
    least = np.full(count, np.iinfo(dtype).min, dtype)
    for divisor in (-1, np.full(count, -1, dtype)):
        assert_same(device.floor_divide(least, divisor), least)
        assert_same(device.remainder(least, divisor), np.zeros_like(least))


def test_powers_do_not_pass_through_floats(device):
    assert device.pow(np.array([3, -7]), np.array([35, 21])).tolist() == [3**35, (-7) ** 21]


def test_the_left_shift_is_the_same_in_both_modes(device):
    x, y = np.array([-8, 3, 127], "int8"), np.array([1, 6, 8], "int8")
    for mode in (True, False):
        assert device.bitwise_left_shift(x, y, mode).tolist() == [-16, -64, 0]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bitwise_not_flips_every_bit(device, rng, dtype):
    x = np.concatenate([np.arange(256).astype(dtype), random_bits(rng, 77, dtype)])
    assert_same(device.bitwise_not(x), ~x, x)


@pytest.mark.parametrize("dtype", ["bool", "int16"])
def test_bitwise_not_takes_a_broadcast_view(dtype):
    x = np.broadcast_to(np.array([[0], [1], [0]], dtype), (3, 1000))
    assert_same(so.bitwise_not(x), ~x)


@pytest.mark.parametrize("count", [7, 333])
def test_any_byte_but_zero_is_true(device, rng, count):
    x, y = rng.choice(np.array([0, 0, 1, 2, 128, 255], "uint8"), (2, count))
    assert_same(device.bitwise_not(x.view(bool)), x == 0)
    for name in EXTREMES + LOGIC:
        assert_same(call(device, name, x.view(bool), y.view(bool)), expected(name, x != 0, y != 0), x, y)
