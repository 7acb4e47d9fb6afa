"""Shapes and `axis`."""

import numpy as np
import pytest
from elementwise.oracle import ORDERED, assert_same, call, expected, small_numbers

import sparseops as so
from sparseops._core.broadcast import broadcast_shape, contiguous_strides, loop_order, merge_loops, stretched_strides


@pytest.mark.parametrize("name", ORDERED)
@pytest.mark.parametrize(
    ("shape", "axis", "lined_up"),
    [
        ((), -1, ()),
        ((4,), -1, (4,)),
        ((3, 1), -1, (3, 1)),
        ((2,), 0, (2, 1, 1)),
        ((3,), 1, (3, 1)),
        ((4,), 2, (4,)),
        ((2, 3), 0, (2, 3, 1)),
        ((1, 4), 1, (1, 4)),
    ],
)
def test_an_operand_of_lower_rank_keeps_its_side(device, rng, name, shape, axis, lined_up):
    small, large = small_numbers(rng, shape, "int32"), small_numbers(rng, (2, 3, 4), "int32")
    assert_same(call(device, name, small, large, axis=axis), expected(name, small.reshape(lined_up), large))
    assert_same(call(device, name, large, small, axis=axis), expected(name, large, small.reshape(lined_up)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["floor_divide", "remainder", "pow"])
@pytest.mark.parametrize("axis", [-1, 0])
def test_a_left_operand_of_lower_rank_keeps_its_side_in_long_rows(device, rng, name, dtype, axis):
    x, y = small_numbers(rng, 300 if axis else 5, dtype), small_numbers(rng, (5, 300), dtype)
    wanted = expected(name, (x if axis else x[:, None]).astype(int), y.astype(int))
    assert_same(call(device, name, x, y, axis=axis), wanted.astype(dtype))


def test_the_operand_of_higher_rank_is_stretched_too(device, rng):
    x, y = small_numbers(rng, 3, "int64"), small_numbers(rng, (2, 1, 4), "int64")
    assert_same(device.remainder(x, y, axis=1), x[:, None] % y)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 7, 8, 16, 17, 63, 64, 100, 129, 513])
def test_inner_axes_of_any_length(device, rng, dtype, width):
    rows = (30_011 if device.name == "cpu" else 1100) // width
    full, row, column = (rng.integers(1, 120, shape).astype(dtype) for shape in ((rows, width), width, (rows, 1)))
    for x, y in ((full, row), (row, full), (full, column), (column, full), (column, row)):
        assert_same(device.remainder(x, y), x % y)


@pytest.mark.parametrize("dtype", ["int8", "float16", "int32", "float64"])
def test_every_short_length(rng, dtype):
    x, y = rng.integers(1, 120, (2, 200)).astype(dtype)
    for count in range(200):
        assert_same(so.floor_divide(x[:count], y[:count]), x[:count] // y[:count])
        assert_same(so.floor_divide(x[:count], y[0]), x[:count] // y[0])
        assert_same(so.floor_divide(x[0], y[:count]), x[0] // y[:count])


@pytest.mark.parametrize(("x", "y"), [((0,), ()), ((0, 3), (3,)), ((2, 1), (0,)), ((4, 0, 2), (4, 1, 1))])
def test_an_empty_operand_gives_an_empty_result(device, x, y):
    result = device.floor_divide(np.ones(x, "int16"), np.zeros(y, "int32"))
    assert (result.shape, result.dtype) == (np.broadcast_shapes(x, y), "int32")


def test_as_many_axes_as_numpy_allows(rng):
    x, y = (small_numbers(rng, shape, "int32") for shape in ((2, 1) * 7 + (1,) * 50, (1, 2) * 7 + (1,) * 50))
    assert_same(so.bitwise_left_shift(x, y), x << y)


@pytest.mark.parametrize(
    ("x", "y", "wanted"), [((2, 1, 3), (4, 1), (2, 4, 3)), ((0, 1), (5,), (0, 5)), ((), (), ()), ((2,), (3,), None)]
)
def test_broadcast_shape(x, y, wanted):
    assert broadcast_shape(x, y) == wanted


def test_loops_merge_where_every_operand_allows():
    shape = (5, 1, 6, 3)
    full, row = contiguous_strides(shape, 4), stretched_strides((3,), (4,), 4)
    assert merge_loops(shape, [full, full]) == ((90,), ((4,), (4,)))
    assert merge_loops(shape, [full, row]) == ((30, 3), ((12, 4), (0, 4)))


def test_loops_follow_the_strides():
    assert loop_order((2, 3, 4), [(8, 64, -16), (0, 8, 0)]) == [1, 2, 0]
