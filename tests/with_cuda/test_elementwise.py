"""Each way in which the elementwise kernels reach their operands, against NumPy and against the CPU's bits."""

import ml_dtypes
import numpy as np
import pytest
from devices import Device

import sparseops as so
from sparseops._core.dtypes import COMPLEX, FLOATS, INTEGERS
from sparseops._ops.elementwise import ELEMENTWISE

pytestmark = pytest.mark.cuda

gpu = Device("cuda")

# Views of two (6, 32, 48) arrays.
LAYOUTS = {
    "flat": lambda x, y: (x, y),
    "ragged end": lambda x, y: (x.reshape(-1)[:-3], y.reshape(-1)[:-3]),
    "shorter than a pack": lambda x, y: (x[0, 0, :1], y[0, 0, :1]),
    "off the alignment": lambda x, y: (x.reshape(-1)[1:], y.reshape(-1)[:-1]),
    "row": lambda x, y: (x, y[0, 0]),
    "column and row": lambda x, y: (x[:, :, :1], y[:, :1]),
    "no axes": lambda x, y: (x[:, :, :7], y[1, 2, 3, ...]),
    "short row": lambda x, y: (x.reshape(-1, 3), y[0, 0, :3]),
    "planes shorter than a pack": lambda x, y: (x[:, :3, :2], y[:, :1, :2]),
    "ragged planes": lambda x, y: (x[:, :31, :47], y[:, :31, :1]),
    "reversed": lambda x, y: (x[::-1, ::-1, ::-1], y[:, :, ::-1]),
    "transposed": lambda x, y: (x[0, :, :32], y[0, :, :32].T),
    "both transposed": lambda x, y: (x.T, y.T),
}


def random_bits(rng, shape, dtype):
    return np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape).copy()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_operands_are_read_in_any_layout(rng, layout, dtype):
    x, y = random_bits(rng, (2, 6, 32, 48), dtype)
    result = so.bitwise_xor(*map(gpu.put, LAYOUTS[layout](x, y)))
    np.testing.assert_array_equal(gpu.get(result), np.bitwise_xor(*LAYOUTS[layout](x, y)))


@pytest.mark.parametrize(
    ("operation", "dtype"), [(name, each) for name in ELEMENTWISE for each in ELEMENTWISE[name].dtypes]
)
def test_result_is_that_of_the_cpu(rng, operation, dtype):
    if dtype in INTEGERS:
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *np.arange(-2, 9).astype(dtype)], dtype)
        values = np.concatenate([edges, random_bits(rng, 14, dtype)])
    elif dtype in FLOATS:
        values = np.array([0, -0.0, 1, -1, 2, 0.1, np.inf, -np.inf, np.nan, *rng.normal(0, 5, 18)]).astype(dtype)
    else:
        values = (rng.normal(size=27) + 1j * rng.normal(size=27) if dtype in COMPLEX else np.arange(27) % 2).astype(
            dtype
        )
    divisors = values[values != 0] if dtype in INTEGERS and operation in ("remainder", "floor_divide") else values
    arguments = [grid.ravel() for grid in np.meshgrid(values, divisors)][: 1 if operation == "bitwise_not" else 2]
    if operation == "logical_right_shift":
        operation, arguments = "bitwise_right_shift", [*arguments, False]
    result, expected = getattr(gpu, operation)(*arguments), getattr(so, operation)(*arguments)
    assert result.dtype == expected.dtype
    if dtype in COMPLEX or (operation == "pow" and dtype in FLOATS):  # The manual allows each a rounding error.
        tolerance = float(ml_dtypes.finfo(dtype).eps) * (64 if dtype in COMPLEX else 2)
        np.testing.assert_allclose(
            result.astype(complex), expected.astype(complex), tolerance, (dtype in COMPLEX) * tolerance
        )
    elif dtype in FLOATS:
        np.testing.assert_array_equal(result.astype(float), expected.astype(float))
        np.testing.assert_array_equal(np.signbit(result[result == 0]), np.signbit(expected[expected == 0]))
    else:
        np.testing.assert_array_equal(result, expected)


def test_grid_goes_round_a_long_array(rng):
    x = rng.integers(-1000, 1000, 200_001, np.int32)
    np.testing.assert_array_equal(gpu.floor_divide(x, np.int8(-7)), x // -7)
    np.testing.assert_array_equal(gpu.maximum(3, x), np.maximum(3, x))


@pytest.mark.parametrize("dtypes", [("int8", "float32"), (">i4", "<i4"), ("uint32", "int32"), ("bool", ">f8")])
def test_other_dtypes_are_converted_without_their_broadcasts(rng, dtypes):
    x, y = rng.integers(0, 100, (5, 1, 16)).astype(dtypes[0]), rng.integers(0, 3, (7, 16)).astype(dtypes[1])
    np.testing.assert_array_equal(gpu.minimum(x, y), np.minimum(x, y), strict=True)


@pytest.mark.parametrize("index", [np.s_[:1000], np.s_[1:1001], np.s_[:2000:2], np.s_[999::-1]])
@pytest.mark.parametrize("zero_at", [0, 517, 999])
def test_out_is_filled_in_place_and_survives_a_zero_divisor(rng, index, zero_at):
    expected, y = rng.integers(-999, 999, 2001, np.int16), rng.integers(1, 9, 1000, np.int16)
    memory = gpu.put(expected)
    so.remainder(memory[index], gpu.put(y), out=memory[index])
    expected[index] %= y
    y[zero_at] = 0
    for divisor, out in ((y, memory[index]), (y, None), (0, memory[index])):
        with pytest.raises(ZeroDivisionError):
            so.floor_divide(memory[index], gpu.put(divisor), out=out)
    np.testing.assert_array_equal(gpu.get(memory), expected)


@pytest.mark.stand_in
def test_only_an_array_of_integer_divisors_is_waited_for(pooled, host_waits):
    whole, real = gpu.put(np.arange(1, 9)), gpu.put(np.arange(8.0))
    before = host_waits()
    so.remainder(so.floor_divide(so.pow(whole, whole), 3), real)
    assert host_waits() == before
    so.remainder(whole, whole)
    assert host_waits() == before + 1
