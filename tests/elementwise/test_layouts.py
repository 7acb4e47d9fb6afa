"""Strides, byte order, alignment, threads and memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from elementwise.oracle import COMPLEX, DTYPES, assert_same, call, expected, small_numbers

import sparseops as so

VIEWS = {
    "plain": lambda a: a[:37, :37],
    "transposed": lambda a: a[:37, :37].T,
    "stepped": lambda a: a[::2, 1::2],
    "reversed": lambda a: a[36::-1, 36::-1],
    "column": lambda a: a[:37, 5:6],
}


def unaligned(array):
    copy = np.empty(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def swapped(array):
    return array if array.dtype == "bfloat16" else array.astype(array.dtype.newbyteorder())


def scrambled(rng, array):
    """The same values with random steps, order of axes, alignment and byte order."""
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, 1, -1, 2, 3, -2], array.ndim)
    if rng.random() < 0.5:
        order.sort()
    room = np.zeros((array.shape * abs(steps) + rng.integers(0, 2, array.ndim))[order], array.dtype)
    room = rng.choice([np.asarray, np.asarray, unaligned, swapped])(room).transpose(np.argsort(order))
    view = room[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, array.shape))]
    view[...] = array
    return view


@pytest.mark.parametrize("left", VIEWS)
@pytest.mark.parametrize("right", VIEWS)
def test_views(device, rng, left, right):
    x, y = rng.integers(1, 1000, (2, 74, 74), "int32")
    result = device.remainder(VIEWS[left](device.put(x)), VIEWS[right](device.put(y)))
    assert_same(result, VIEWS[left](x) % VIEWS[right](y))


@pytest.mark.parametrize("seed", range(10))
def test_random_layouts_dtypes_and_shapes(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape = rng.choice([1, 2, 3, 5, 16, 33, 70, 130, 600, 2100], rng.integers(1, 5))
        while shape.prod() > 50_000:
            shape[rng.integers(shape.size)] = rng.integers(1, 5)
        dtypes = rng.choice(["int8", "uint8", "int16", "int32", "int64", "float32", "float64"], rng.integers(1, 3))
        x, y = (
            rng.integers(1, 128, np.where(rng.random(shape.size) < 0.25, 1, shape)).astype(dtype)
            for dtype in (dtypes[0], dtypes[-1])
        )
        wanted, operands = x % y, (scrambled(rng, x), scrambled(rng, y))
        out = scrambled(rng, np.zeros_like(wanted))
        assert_same(so.remainder(*operands), wanted)
        assert_same(so.remainder(*operands, out=out).astype(wanted.dtype), wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(3, 1001), (1001, 3), (64, 64), (131, 577), (577, 131)])
def test_one_transposed_operand_or_result(rng, dtype, shape):
    x, y = rng.integers(1, 200, (2, *shape)).astype(dtype)
    wanted = so.remainder(x, y) if dtype in COMPLEX else x % y
    assert_same(so.remainder(np.asfortranarray(x), y), wanted)
    assert_same(so.remainder(x, np.asfortranarray(y)), wanted)
    assert_same(so.remainder(x, y, out=np.empty(shape, dtype, "F")), wanted)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("change", [swapped, unaligned])
def test_any_byte_order_and_alignment(rng, dtype, change):
    name = "remainder" if dtype in COMPLEX else "minimum"
    x, y = (rng.integers(0, 9, (2, 2500)) + (1j if dtype in COMPLEX else 0)).astype(dtype)
    wanted = call(so, name, x, y)
    for _ in range(2):  # The second call takes the fast path.
        assert_same(call(so, name, change(x), y), wanted)
        assert_same(call(so, name, x, change(y)), wanted)
        assert_same(call(so, name, x, y, out=change(np.zeros_like(x))).astype(dtype), wanted)
        assert_same(call(so, name, change(x), change(y[:1])), call(so, name, x, y[:1]))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 70])
def test_columns_of_one_array(rng, dtype, width):
    table = rng.integers(1, 200, (9001, width)).astype(dtype)
    table_after = table.copy()
    table_after[:, 1] = table[:, 0] % table[:, -1]
    assert_same(so.remainder(table[:, 0], table[:, -1]), table_after[:, 1])
    so.remainder(table[:, 0], table[:, -1], out=table[:, 1])
    assert_same(table, table_after)


def test_read_only_and_broadcast_views(rng):
    x, y = np.broadcast_to(np.int32(100), (40, 300)), np.broadcast_to(small_numbers(rng, (40, 1), "int32"), (40, 300))
    assert_same(so.floor_divide(x, y), x // y)


def test_the_result_lies_in_memory_as_the_operands_do():
    x = np.ones((4, 5, 6)).transpose(2, 0, 1)
    for _ in range(2):
        assert so.maximum(x, x).strides == so.maximum(2, x).strides == x.strides
        assert so.maximum(x.copy(), x).flags.c_contiguous


@pytest.mark.parametrize(("name", "dtype"), [("pow", "float32"), ("pow", "float64"), ("floor_divide", "int32")])
@pytest.mark.parametrize("shape", [(701, 301), (301,), (701, 1), ()])
def test_the_thread_count_changes_nothing(same_bits_with_any_threads, rng, name, dtype, shape):
    x, y = (rng.uniform(1, 9, each).astype(dtype) for each in ((701, 301), shape))
    result = same_bits_with_any_threads(lambda: call(so, name, x, y))
    np.testing.assert_allclose(result, expected(name, x, y), rtol=1e-6)


def test_calls_from_several_python_threads(rng):
    pairs = [rng.integers(1, 1000, (2, count)) for count in (10, 1000, 50_000) * 20]
    with ThreadPoolExecutor(4) as pool:
        for result, (x, y) in zip(pool.map(lambda pair: so.remainder(*pair), pairs), pairs, strict=True):
            assert_same(result, x % y)


@pytest.mark.parametrize(
    "change",
    [np.transpose, swapped, unaligned, lambda a: a[::-1, ::-1], lambda a: a[0], lambda a: a.astype("int16")],
    ids=["transposed", "swapped", "unaligned", "reversed", "broadcast", "narrower"],
)
def test_no_large_operand_is_copied(change):
    x = np.ones((700, 700), "int64")
    y = change(x.copy())
    tracemalloc.start()
    try:
        so.remainder(x, y, out=x)
        in_place = tracemalloc.get_traced_memory()[1]
        so.remainder(x, y)
        allocating = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert in_place < 0.1 * x.nbytes
    assert x.nbytes <= allocating < 1.1 * x.nbytes


@pytest.mark.large
def test_more_items_than_32_bits_count():
    x = np.zeros(2**32 + 100, "uint8")
    x[-1] = 5
    so.bitwise_xor(x, 3, out=x)
    assert (x[:-1].min(), x[:-1].max(), x[-1]) == (3, 3, 6)


@pytest.mark.parametrize(("name", "dtype"), [("maximum", "float32"), ("bitwise_xor", "uint8"), ("pow", "float64")])
def test_operands_larger_than_the_cache(name, dtype):
    size = (32 << 20) // np.dtype(dtype).itemsize + 37
    x, y = (np.resize(np.arange(period).astype(dtype), size) for period in (101, 7))
    wanted = np.resize(getattr(so, name)(x[:707], y[:707]), size)
    np.testing.assert_allclose(wanted[:707], getattr(np, name)(x[:707], y[:707]), rtol=1e-15)
    assert np.array_equal(getattr(so, name)(x, y), wanted)
    assert np.array_equal(getattr(so, name)(x, y, out=np.empty(size + 1, dtype)[1:]), wanted)
