"""scatter, segment and scatter_softmax, against a loop over the groups."""

import graph_reference
import numpy as np
import pytest
import samples
from scipy.special import logsumexp, softmax

import sparseops as so
from sparseops._backends.cpu import groups as kernels

REDUCTIONS = ("sum", "mean", "max", "min", "logsumexp")
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}
# Rows, groups and width. They reach every panel, and each way of bringing an unsorted index together.
SIZES = [(0, 3, 2), (1, 1, 1), (40, 70, 1), (50, 9, 3), (60, 7, 16), (45, 8, 251), (9000, 37, 1), (3000, 900, 40)]


def index_for(rng, rows, size, order):
    """An index that puts most rows in one group, and by chance leaves some groups empty."""
    index = np.where(rng.random(rows) < 0.6, size // 2, rng.integers(size, size=rows))
    return np.sort(index) if order == "sorted" else index


def expected(src, index, size, reduce):
    function = logsumexp if reduce == "logsumexp" else getattr(np, reduce)
    wide = src if src.dtype.kind in "iub" else src.astype(np.float64)
    empty = np.full(src.shape[1:], -np.inf) if reduce == "logsumexp" else np.zeros(src.shape[1:], wide.dtype)
    with np.errstate(all="ignore"):
        return np.array([function(wide[index == j], axis=0) if j in index else empty for j in range(size)])


def first_rows(src, index, size, reduce):
    members = [np.flatnonzero(index == j) for j in range(size)]
    find = getattr(np, f"arg{reduce}")
    return np.array([own[find(src[own], axis=0)] if own.size else np.full(src.shape[1:], -1) for own in members])


def assert_close(result, reference, dtype):
    assert (result.dtype, result.shape) == (dtype, reference.shape)
    tolerance = TOLERANCES[np.dtype(dtype).name]
    np.testing.assert_allclose(result.astype(np.float64), reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
def test_every_reduction_of_floats(device, rng, dtype, order):
    for rows, size, width in device.pick(SIZES, SIZES[:5]):
        src, index = rng.integers(-8, 9, (rows, width)).astype(dtype), index_for(rng, rows, size, order)
        for reduce in REDUCTIONS:
            reference = expected(src, index, size, reduce)
            assert_close(device.scatter(src, index, size=size, reduce=reduce), reference, dtype)
            if order == "sorted":
                indptr = np.searchsorted(index, np.arange(size + 1))
                assert_close(device.segment(src, indptr, reduce=reduce), reference, dtype)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_the_first_row_that_attains_an_extreme_is_returned(device, rng, reduce, order):
    for (rows, size, width), dtype in zip(SIZES, ["f4", "f8", "f2", "f8", "f4", "f4", "f8", "f4"], strict=True):
        src, index = rng.integers(900, size=(rows, width)).astype(dtype), index_for(rng, rows, size, order)
        src[rng.random(src.shape) < 3 / (rows + 20)] = np.nan
        values, found = device.scatter(src, index, size=size, reduce=reduce, return_index=True)
        np.testing.assert_array_equal(values, expected(src, index, size, reduce))
        np.testing.assert_array_equal(found, first_rows(src, index, size, reduce), strict=True)
        np.testing.assert_array_equal(device.scatter(src, index, size=size, reduce=reduce), values)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "u4", "i8", "u8"])
def test_integers_are_exact_over_their_whole_range(device, rng, dtype, order):
    for rows, size, width in device.pick([SIZES[3], SIZES[6], (700, 30, 21)], [(400, 9, 3)]):
        bits, index = rng.integers(2**64, size=(rows, width), dtype="u8"), index_for(rng, rows, size, order)
        src = bits % 2 == 0 if dtype == "?" else bits.astype(dtype)
        total = expected(src.astype("i8"), index, size, "sum")
        np.testing.assert_array_equal(device.scatter(src, index, size=size), total, strict=True)
        for reduce in ("max", "min"):
            values, found = device.scatter(src, index, size=size, reduce=reduce, return_index=True)
            np.testing.assert_array_equal(values, expected(src, index, size, reduce), strict=True)
            np.testing.assert_array_equal(found, first_rows(src, index, size, reduce))
            np.testing.assert_array_equal(device.scatter(src, index, size=size, reduce=reduce), values, strict=True)


@pytest.mark.parametrize("repeats", [1, 20000])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_infinities_and_nan_stay_in_their_group(device, reduce, repeats):
    repeats = device.pick(repeats, min(repeats, 150))
    pairs = [(-np.inf, -np.inf), (np.inf, 1), (np.inf, np.inf), (1, np.nan), (np.nan, np.inf), (-np.inf, 2), (1e3, 1e3)]
    src, index = np.repeat(np.ravel(pairs), repeats), np.repeat(np.arange(7), 2 * repeats)
    for order in (slice(None), slice(None, None, -1)):
        if reduce in ("max", "min"):
            found = device.scatter(src[order], index[order], size=8, reduce=reduce, return_index=True)[1]
            np.testing.assert_array_equal(found, first_rows(src[order], index[order], 8, reduce))
        result = device.scatter(src[order], index[order], size=8, reduce=reduce)
        assert_close(result, expected(src, index, 8, reduce), np.float64)


def test_segments_need_not_cover_every_row(device, rng):
    src, indptr = rng.random((900, 2, 3)), np.array([300, 300, 302, 850], np.uint16)
    index = np.repeat([-1, 0, 1, 2, 3], [300, 0, 2, 548, 50])
    values, found = device.segment(src, indptr, reduce="min", return_index=True)
    np.testing.assert_array_equal(values, expected(src, index, 3, "min"))
    np.testing.assert_array_equal(found, first_rows(src, index, 3, "min"))
    short = np.array([5, 150, 200])
    assert_close(device.segment(src, short), np.array([src[5:150].sum(0), src[150:200].sum(0)]), np.float64)
    assert device.segment(src, indptr[:1]).shape == (0, 2, 3)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
def test_softmax(device, rng, dtype, order):
    for rows, size, width in SIZES[:5] + SIZES[6:7]:
        src, index = rng.normal(500, 3, (rows, width)).astype(dtype), index_for(rng, rows, size, order)
        reference = src.astype(np.float64)
        for group in set(index):
            reference[index == group] = softmax(reference[index == group], axis=0)
        assert_close(device.scatter_softmax(src, index), reference, dtype)
    assert device.scatter_softmax(np.array([-np.inf, -np.inf, 0.0]), np.array([0, 1, 1])).tolist() == [0, 0, 1]


def test_any_layout_and_index_dtype(device, rng):
    whole, index = rng.random((12, 5, 4)), np.array([3, 0, 3, 1, 0, 3])
    for src in (whole[::-2], whole[:6, ::2].astype(">f8"), whole[:6, 0, 0], np.broadcast_to(whole[0], (6, 5, 4))):
        for given in (index.astype("u1"), index.astype(">i4"), np.repeat(index, 2)[::2], index.astype("u8")):
            assert_close(device.scatter(src, given), expected(src, index, 4, "sum"), np.float64)


def test_empty_operands(device):
    nothing = np.array([])
    assert device.scatter(nothing, nothing).shape == device.scatter_softmax(nothing, nothing).shape == (0,)
    assert device.scatter(np.ones((3, 0)), np.array([4, 0, 1])).shape == (5, 0)
    assert device.scatter(nothing, nothing, size=2, reduce="logsumexp").tolist() == [-np.inf] * 2


@pytest.mark.parametrize(("width", "index_dtype"), [(1, "i4"), (1, "i8"), (8, "i4"), (9, "i8"), (16, "i8")])
def test_threads_that_share_a_table_of_many_groups(rng, same_bits_with_any_threads, width, index_dtype):
    rows, size = 100_003, 30_001
    src, index = rng.random((rows, width), np.float32), rng.integers(size, size=rows).astype(index_dtype)
    for reduce in ("sum", "mean", "max"):
        result = same_bits_with_any_threads(lambda r=reduce: so.scatter(src, index, size=size, reduce=r))
        assert_close(result, graph_reference.reduce(index, size, reduce, src), "f4")
    found = same_bits_with_any_threads(lambda: so.scatter(src, index, size=size, reduce="max", return_index=True)[1])
    np.testing.assert_array_equal(np.where(found < 0, 0, np.take_along_axis(src, found, 0)), result)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("width", [1, 9, 70])
def test_one_huge_group_gives_the_same_bits_on_any_threads(rng, same_bits_with_any_threads, width, order):
    src, index = rng.random((20000, width), np.float32), index_for(rng, 20000, 50, order)
    for reduce in ("sum", "logsumexp"):
        result = same_bits_with_any_threads(lambda reduce=reduce: so.scatter(src, index, size=50, reduce=reduce))
        assert_close(result, expected(src, index, 50, reduce), np.float32)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_build_for_64_bit_indices(rng, dtype):
    src, index = rng.integers(500, size=(3000, 19)).astype(dtype), index_for(rng, 3000, 9, "sorted")
    indptr, out, argmax, spread = np.empty(10, "i8"), np.empty_like(src[:9]), np.empty((9, 19), "i8"), src.copy()
    kernels.bounds(index, indptr)
    kernels.segment("max", src, indptr, None, None, argmax, out)
    np.testing.assert_array_equal(argmax, first_rows(src, index, 9, "max"))
    kernels.spread(out, index, argmax, spread)
    np.testing.assert_array_equal(spread, np.where(argmax[index] == np.arange(3000)[:, None], src, 0))


@pytest.mark.parametrize(
    ("function", "indices", "options", "error", "message"),
    [
        ("scatter", [0, 3, 1], {"size": 3}, ValueError, r"index\[1\] is 3, but it must be below size, which is 3"),
        ("scatter", [0, 0, 0], {"size": 0}, ValueError, r"index\[0\] is 0"),
        ("scatter", [0, 1, 2**32], {"size": 3}, ValueError, r"index\[2\] is 4294967296"),
        ("scatter", [0, -1, 1], {}, ValueError, r"index\[1\] is -1, but an index cannot be negative"),
        ("scatter_softmax", [0, 1, 5], {"size": 2}, ValueError, r"index\[2\] is 5"),
        ("scatter", [0, 1], {}, ValueError, "src must have 2 rows"),
        ("scatter", [[0, 1, 1]], {}, ValueError, "index must be 1-D"),
        ("scatter", [0.0, 1.0, 1.0], {}, TypeError, "index must hold integers"),
        ("scatter", [0, 1, 1], {"size": -1}, ValueError, "size must be from 0"),
        ("scatter", [0, 1, 1], {"size": 2.0}, TypeError, "size must be an integer"),
        ("scatter", [0, 1, 1], {"reduce": "prod"}, ValueError, "reduce must be one of"),
        ("scatter", [0, 1, 1], {"return_index": True}, ValueError, "return_index needs reduce to be 'max' or 'min'"),
        ("segment", [0, 2, 1], {}, ValueError, "indptr must never fall"),
        ("segment", [0, 4], {}, ValueError, r"indptr\[1\] is 4, but it must be from 0 to 3"),
        ("segment", [-1, 3], {}, ValueError, r"indptr\[0\] is -1"),
        ("segment", [], {}, ValueError, "indptr must have one element more"),
    ],
)
def test_bad_arguments_are_named(device, function, indices, options, error, message):
    with pytest.raises(error, match=message):
        getattr(device, function)(np.ones(3), np.array(indices), **options)


def test_dtypes_with_no_such_reduction_are_refused():
    with pytest.raises(TypeError, match="mean needs src to be float16"):
        so.scatter([1, 2], [0, 0], reduce="mean")
    with pytest.raises(TypeError, match="complex128"):
        so.segment([1j], [0, 1])
    with pytest.raises(TypeError, match="int64"):
        so.scatter_softmax([1, 2], [0, 0])


def test_a_wrong_dtype_is_blamed_on_the_values_alone():
    with pytest.raises(TypeError, match="needs src to be float16"):
        so.scatter_softmax(np.arange(3), np.arange(3))


@pytest.mark.parametrize("name", ["scatter", "scatter_softmax"])
def test_an_index_is_checked_even_if_the_rows_have_no_elements(device, name):
    call, src = getattr(device, name), np.ones((2, 0))
    assert call(src, np.array([1, 0]), size=2).shape == (2, 0)
    assert call(np.ones((0, 3)), np.zeros(0, int)).shape == (0, 3)
    for index in (-1, 2):
        with pytest.raises(ValueError, match=rf"index\[1\] is {index}"):
            call(src, np.array([0, index]), size=2)
