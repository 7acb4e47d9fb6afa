"""Promotion, scalars, and the errors for wrong arguments."""

import numpy as np
import pytest
from elementwise.oracle import COMPLEX, DTYPES, FLOATS, LOGIC, SHIFTS, assert_same, call, cast, edge_values, expected

import sparseops as so


def promoted(first, second):
    """The dtype that two dtypes promote to, with bfloat16 ranked beside float16."""
    pair = {first, second}
    if {"float16", "bfloat16"} == pair:
        return "float32"
    result = np.result_type(*("float16" if each == "bfloat16" else each for each in pair)).name
    return "bfloat16" if result == "float16" and "bfloat16" in pair else result


def samples(rng, dtype):
    if dtype in COMPLEX:
        return (rng.uniform(1, 9, 150) + 1j * rng.uniform(1, 9, 150)).astype(dtype)
    return rng.random(150) < 0.5 if dtype == "bool" else rng.choice(edge_values(dtype), 150)


@pytest.mark.parametrize("first", DTYPES)
def test_mixed_dtypes_promote_as_in_numpy(device, rng, first):
    for second in DTYPES:
        x, y, dtype = samples(rng, first), samples(rng, second), promoted(first, second)
        wide = cast(x, dtype), cast(y, dtype)
        if dtype in COMPLEX:
            assert_same(device.remainder(x, y), device.remainder(*wide), x, y)
        else:
            assert_same(device.maximum(x, y), expected("maximum", *wide), x, y)
            assert_same(device.minimum(x, y), expected("minimum", *wide), x, y)


@pytest.mark.parametrize("narrow", ["int8", "uint8", "float16", "bfloat16"])
def test_every_value_of_a_narrow_dtype_converts_exactly(narrow):
    size = np.dtype(narrow).itemsize
    x = np.arange(256**size).astype(f"u{size}").view(narrow)
    for dtype in FLOATS if size == 1 else FLOATS[2:]:
        assert_same(so.maximum(x, cast(-np.inf, dtype)), cast(x, dtype), x)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_python_integer_adopts_the_arrays_dtype(device, dtype):
    x = np.array([1, 2, 3], dtype)
    for scalar in (2, 3):  # The second call takes the fast path.
        assert_same(device.pow(x, scalar), cast(np.arange(1, 4) ** scalar, dtype))
        assert_same(device.pow(scalar, x), cast(scalar ** np.arange(1, 4), dtype))


@pytest.mark.parametrize(
    ("dtype", "scalar", "result"),
    [
        ("bool", 2, "int64"),
        ("uint8", True, "uint8"),
        ("int8", 2.0, "float64"),
        ("float16", 2.0, "float16"),
        ("bfloat16", 2.0, "bfloat16"),
        ("int16", 2j, "complex128"),
        ("float32", 2j, "complex64"),
        ("bfloat16", 2j, "complex64"),
        ("float32", np.float64(2), "float64"),
        ("int8", np.int32(2), "int32"),
    ],
)
def test_which_scalars_change_the_dtype(device, dtype, scalar, result):
    for _ in range(2):
        assert_same(device.pow(np.ones(3, dtype), scalar), np.ones(3, result))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_python_scalar_is_rounded_to_the_dtype_first(device, dtype):
    x = cast([1, 7, 100], dtype)
    for scalar in (0.1, 0.3, 2049, 2051):
        assert_same(device.remainder(scalar, x), expected("remainder", cast(scalar, dtype), x))


def test_python_integers_keep_all_64_bits(device):
    for scalar in (2**64 - 1, 2**63 + 1):
        assert device.bitwise_xor(np.ones(1, "uint64"), scalar).tolist() == [scalar - 1]


@pytest.mark.parametrize(("dtype", "scalar"), [("int8", 128), ("uint8", -1), ("int64", 2**63), ("float32", 10**400)])
def test_a_python_integer_that_does_not_fit_is_refused(device, dtype, scalar):
    x = np.ones(3, dtype)
    device.maximum(x, 1)
    for error in (OverflowError, ValueError):
        with pytest.raises(error, match=f"y must fit {dtype}"):
            device.maximum(x, scalar)


def test_lists_and_scalars_give_numpy_arrays():
    assert_same(so.remainder([[7], [-7]], (2, 3)), np.array([[1, 1], [1, 2]]))
    assert_same(so.floor_divide(7, -2), np.array(-4))
    assert_same(so.pow(2, 0.5 + 1.5), np.array(4.0))
    assert_same(so.bitwise_not(True), np.array(False))


def test_more_layouts_than_are_remembered():
    x = np.arange(1100)
    assert [so.maximum(x[:count], 5).size for count in range(1100)] == list(range(1100))


@pytest.mark.parametrize(
    ("x", "y", "axis", "message"),
    [
        ((2, 3), (2,), -1, r"x and y must broadcast, but they have shapes \(2, 3\) and \(2,\)"),
        ((0,), (2,), -1, "must broadcast"),
        ((3,), (2, 3), 0, "must broadcast at axis 0"),
        ((2, 3), (3,), 2, "axis must be -1, or from 0 to 1 .* but it is 2"),
        ((2, 3), (3,), -2, "axis must be"),
        ((3,), (3,), 1, "from 0 to 0"),
        ((3,), (3,), 2**70, "axis must be"),
    ],
)
def test_wrong_shapes_and_axes_are_refused(device, x, y, axis, message):
    with pytest.raises(ValueError, match=message):
        device.maximum(np.ones(x), np.ones(y), axis=axis)


@pytest.mark.parametrize("axis", [None, 0.0, "0"])
def test_axis_must_be_an_integer(axis):
    assert so.maximum(np.ones((2, 3)), np.ones(2), axis=np.int8(0)).shape == (2, 3)
    with pytest.raises(TypeError, match="axis must be an integer"):
        so.maximum(np.ones((2, 3)), np.ones(2), axis=axis)


@pytest.mark.parametrize("name", LOGIC + SHIFTS)
@pytest.mark.parametrize("wrong", [np.ones(2, "float32"), 1.0])
def test_a_bitwise_function_refuses_a_float(device, name, wrong):
    with pytest.raises(TypeError, match=r"bitwise_\w+ works on .*uint64, but x is int32 and y is .*float"):
        call(device, name, np.ones(2, "int32"), wrong)


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("maximum", "complex64", "float32"),
        ("floor_divide", "complex128", "complex128"),
        ("pow", "bool", "bool"),
        ("bitwise_left_shift", "bool", "bool"),
        ("bitwise_and", "int64", "uint64"),
    ],
)
def test_other_dtypes_without_a_kernel_are_refused(device, name, x, y):
    with pytest.raises(TypeError, match=f"{name} works on .* but x is {x} and y is {y}"):
        call(device, name, np.ones(2, x), np.ones(2, y))


def test_bitwise_not_refuses_a_float(device):
    with pytest.raises(TypeError, match=r"bitwise_not works on .* but x is float64$"):
        device.bitwise_not(np.ones(2))


@pytest.mark.parametrize("wrong", [None, "3", np.array([1], object), np.array([1], "m8[s]"), np.ma.array([1])])
def test_what_is_not_an_array_of_numbers_is_refused(wrong):
    with pytest.raises(TypeError, match=r"^y "):
        so.maximum(np.ones(1), wrong)


def test_a_result_too_large_to_allocate_is_a_memory_error():
    column = np.broadcast_to(1.0, (2**31, 1))
    with pytest.raises(MemoryError):
        so.maximum(column, column.T)
