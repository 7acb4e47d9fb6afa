"""`out=`, and what an exception leaves in it."""

import itertools

import numpy as np
import pytest
from elementwise.oracle import DIVISIONS, INTEGERS, assert_same, call, small_numbers

import sparseops as so

# Views of one square array: x, y and out.
OVERLAPS = {
    "x itself": lambda a: (a[:9], a[9:18], a[:9]),
    "y itself": lambda a: (a[:9], a[9:18], a[9:18]),
    "both": lambda a: (a, a, a),
    "ahead": lambda a: (a[:-1], a[:-1], a[1:]),
    "behind": lambda a: (a[:, 1:], a[:, :-1], a[:, :-1]),
    "reversed": lambda a: (a[::-1], a, a),
    "transposed": lambda a: (a, a.T, a),
    "own row": lambda a: (a, a[0], a),
    "own column": lambda a: (a[:, 3:4], a, a),
    "interleaved": lambda a: (a[:, :-1:2], a[:, 1::2], a[:, 1::2]),
}


def test_out_is_returned(device):
    x, out = device.put(np.array([7, -7])), device.put(np.zeros(2, int))
    assert so.remainder(x, 3, out=out) is out
    assert device.get(out).tolist() == [1, 2]
    assert so.bitwise_not(x, out=out) is out
    assert device.get(out).tolist() == [-8, 6]


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_an_overlap_is_as_if_the_operands_were_copied(device, rng, overlap):
    side = 301 if device.name == "cpu" else 21
    wanted = rng.integers(1, 1000, (side, side), "int32")
    memory = device.put(wanted.copy())
    # The same layouts without an overlap come first, so that the fast path has recorded the call.
    x, y, out = (OVERLAPS[overlap](device.put(wanted.copy()))[i] for i in range(3))
    so.remainder(x, y, out=out)
    x, y, out = OVERLAPS[overlap](memory)
    so.remainder(x, y, out=out)
    x, y, out = OVERLAPS[overlap](wanted)
    out[...] = x % y
    assert_same(device.get(memory), wanted)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
def test_in_place_at_every_short_length(rng, dtype):
    for count in range(1, 140):
        x = small_numbers(rng, count + 1, dtype)
        wanted = np.append(x[:-1] * x[:-1], x[-1])
        so.pow(x[:-1], 2, out=x[:-1])
        assert_same(x, wanted)


def test_out_may_be_an_operands_memory_as_another_dtype():
    x = np.arange(5000)
    assert_same(so.maximum(x, 2.5, out=x.view(float)), np.maximum(np.arange(5000), 2.5))


def test_the_gaps_of_a_strided_out_are_left_alone(device, rng):
    x, wanted = small_numbers(rng, (9, 70), "int16"), np.full((140, 27), -1, "int16")
    memory = device.put(wanted.copy())
    so.bitwise_left_shift(device.put(x), 2, out=memory[::2, 1::3].T)
    wanted[::2, 1::3] = x.T << 2
    assert_same(device.get(memory), wanted)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", DIVISIONS)
def test_a_zero_divisor_anywhere_raises_and_leaves_out_untouched(device, name, dtype):
    for count in (1, 5, 100_003 if device.name == "cpu" else 1003):
        x, out = device.put(np.full(count, 9, dtype)), device.put(np.full(count, 77, dtype))
        for place in {0, count // 2, count - 1}:
            y = np.ones(count, dtype)
            y[place] = 0
            for options in ({}, {"out": out}):
                with pytest.raises(ZeroDivisionError, match=f"y must not hold a zero in an integer {name}"):
                    call(so, name, x, device.put(y), **options)
        assert (device.get(out) == 77).all()


@pytest.mark.parametrize(
    "divisor",
    [
        lambda y: y,
        lambda y: y.T,
        lambda y: y[-1],
        lambda y: y[:, -1:],
        lambda y: y[-1, -1],
        lambda y: int(y[-1, -1]),
        lambda y: y[::-1, ::-1],
        lambda y: y.astype(">i4"),
        lambda y: y.astype(bool),
    ],
    ids=["plain", "transposed", "row", "column", "NumPy scalar", "Python scalar", "reversed", "swapped", "bool"],
)
def test_a_zero_is_found_in_any_layout_and_after_a_good_call(divisor):
    x, y = np.full((2, 300, 300), 9, "int32")
    so.floor_divide(x, divisor(y), out=x.copy())
    so.floor_divide(x, divisor(y))
    y[-1, -1] = 0
    for out in (None, x, x.T):
        with pytest.raises(ZeroDivisionError):
            so.floor_divide(x, divisor(y), out=out)
    assert (x == 9).all()


def test_a_zero_between_the_divisors_items_is_no_error(device):
    y = device.put(np.tile([2, 0], 100))
    assert device.floor_divide(np.full(100, 9), y[::2], out=np.zeros(100, int)).tolist() == [4] * 100


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(4), ValueError, r"shape \(3,\), but it has shape \(4,\)"),
        (np.zeros((2, 3)), ValueError, "out must have the result's shape"),
        (np.zeros(3, "float32"), TypeError, "dtype float64, but it has dtype float32"),
        (np.frombuffer(bytes(24)), ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,)), ValueError, "broadcast view"),
        ([0, 0, 0], TypeError, "out must be an array"),
    ],
)
def test_a_wrong_out_is_refused(out, error, message):
    so.maximum(np.ones(3), 2, out=np.zeros(3))
    with pytest.raises(error, match=message):
        so.maximum(np.ones(3), 2, out=out)
    assert not np.any(out)


@pytest.mark.parametrize("shape", [(3, 2), (2, 1), (4, 4)])
def test_an_out_is_refused_just_if_its_elements_share_memory(shape):
    x = np.arange(1, 1 + np.prod(shape), dtype="int16").reshape(shape)
    for strides in itertools.product(range(-9, 10), repeat=2):
        memory = np.zeros(200, "int16")
        out = np.lib.stride_tricks.as_strided(memory[100:], shape, strides)
        used = {np.dot(at, strides) + byte for at in np.ndindex(shape) for byte in (0, 1)}
        if len(used) == x.nbytes:
            np.testing.assert_array_equal(so.maximum(x, 0, out=out), x)
            continue
        with pytest.raises(ValueError, match="out must have its own memory for each element"):
            so.maximum(x, 0, out=out)
        assert not memory.any()
