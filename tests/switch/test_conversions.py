"""Conversions, sorting and summing under the switch, against SciPy's own."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from switch.counting import counted

import sparseops as so

DTYPES = "?bBhHiIlLfdFD"
METHODS = {
    "csr": ("tocsc", "tocoo", "sort_indices", "sorted_indices", "sum_duplicates"),
    "csc": ("tocsr", "tocoo", "sort_indices", "sum_duplicates"),
    "coo": ("tocsr", "tocsc", "sum_duplicates"),
}
# Shapes and entries. The last has so many columns that entries are grouped in two steps.
SIZES = [((7, 9), 40), ((1, 5000), 3000), ((3000, 2), 9000), ((900, 700), 30_000), ((60, 700_000), 25_000)]
SKEWS = {
    "uniform": lambda row, column: (row, column),
    "power law": lambda row, column: (row**5, column**5),
    "banded": lambda row, column: (row, (row + column / 200) % 1),
    "giant row": lambda row, column: (np.where(row < 0.5, 0.7, row), column),
    "few rows in use": lambda row, column: (np.floor(row * 5) / 7, column),
}


@pytest.fixture(autouse=True)
def _restore_threads():
    before = so.get_num_threads()
    yield
    so.set_num_threads(before)


def drawn(rng, format, shape=(900, 700), nnz=30_000, skew="uniform", dtype="d", index=np.int32, kind="array"):
    """Unsorted, with duplicates and zeros. The values are whole, so that no sum depends on its order."""
    places = SKEWS[skew](rng.random(nnz), rng.random(nnz))
    row, column = ((ids * size).astype(index) for ids, size in zip(places, shape, strict=True))
    data = rng.integers(0, 2 if dtype == "?" else 120, nnz).astype(dtype)
    data = data * (1 - 2j) if dtype in "FD" else data
    kind = getattr(sp, f"{format}_{kind}")
    if format == "coo":
        a = kind((data, (row, column)), shape)
        a.coords = row, column
        return a
    major, minor = (row, column) if format == "csr" else (column, row)
    indptr = np.append(0, np.bincount(major, minlength=shape[format == "csc"]).cumsum()).astype(index)
    a = kind((data, minor[major.argsort(kind="stable")], indptr), shape)
    a.indices, a.indptr = a.indices.astype(index), indptr
    return a


def described(a):
    """All that a matrix holds. Duplicates may come in any order."""
    state = dict(vars(a))
    if a.format != "coo" and state.get("_has_sorted_indices"):
        rows = np.repeat(np.arange(a.indptr.size - 1), np.diff(a.indptr))
        state["data"] = a.data[np.lexsort((a.data, a.indices, rows))]
    state.update(enumerate(state.pop("coords", ())))
    arrays = {name: each for name, each in state.items() if isinstance(each, np.ndarray)}
    return type(a), state | {name: (x.dtype, x.flags.writeable, x.tobytes()) for name, x in arrays.items()}


def outcome(a, method):
    result = getattr(a, method)()
    shared = result is not None and np.shares_memory(result.data, a.data)
    return described(a), result is None or described(result), shared


def assert_as_scipy(a, method, twin=None):
    """Returns the counts of calls."""
    expected = outcome(copy.deepcopy(a) if twin is None else twin, method)
    with so.accelerate(), counted() as counts:
        given = outcome(a, method)
    assert given == expected
    return counts


@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize(("format", "method"), [(format, name) for format, names in METHODS.items() for name in names])
def test_results_and_flags_are_scipys(format, method, skew):
    rng = np.random.default_rng(list(f"{format}{method}{skew}".encode()))
    for shape, nnz in SIZES:
        so.set_num_threads(int(rng.choice([1, 2, 3, 7])))
        index, kind = (np.int32, np.int64)[rng.integers(2)], rng.choice(["array", "matrix"])
        a = drawn(rng, format, shape, nnz, skew, rng.choice(list(DTYPES)), index, kind)
        counts = assert_as_scipy(a, method)
        assert counts["taken"]
        assert not counts["left"]


@pytest.mark.parametrize("dtype", [*DTYPES, "g"])
def test_every_dtype_is_moved_and_summed_as_in_scipy(dtype):
    rng = np.random.default_rng(0)
    a = drawn(rng, "coo", (70, 300), dtype=dtype)
    expected = a.tocsr().tocsc()
    with so.accelerate():
        given = a.tocsr().tocsc()
    assert given.dtype == expected.dtype
    assert all(np.array_equal(getattr(given, name), getattr(expected, name)) for name in ("indptr", "indices", "data"))


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_flags_notice_one_entry_anywhere(index):
    rng = np.random.default_rng(1)
    clean = drawn(rng, "csr", (40_000, 50), 20_000, "power law", index=index)
    clean.sum_duplicates()
    within_rows = np.setdiff1d(np.arange(clean.nnz), clean.indptr)
    for place in [None, within_rows[0], within_rows[-1], *rng.choice(within_rows, 30)]:
        for step in (0, 1):
            a = sp.csr_array((clean.data, clean.indices.copy(), clean.indptr), clean.shape)
            if place is not None:
                a.indices[place - 1] = a.indices[place] + step
            with so.accelerate(), counted() as counts:
                assert a.has_canonical_format == (place is None)
                assert a.has_sorted_indices == (place is None or not step)
            assert counts["taken"]


@pytest.mark.parametrize("length", [2, 8, 9, 33, 1024, 1025, 5000])
@pytest.mark.parametrize("columns", [3, 2**20, 2**31 - 1, 2**62])
def test_sorting_is_stable_for_any_length_and_range(length, columns):
    indices = np.random.default_rng(length).integers(0, columns, 3 * length, np.int64 if columns > 2**31 else np.int32)
    indptr = np.arange(4, dtype=indices.dtype) * length
    order = (indices.reshape(3, -1).argsort(kind="stable") + indptr[:3, None]).ravel()
    a = sp.csr_array((np.arange(indices.size), indices.copy(), indptr), (3, columns))
    with so.accelerate():
        a.sort_indices()
    assert np.array_equal(a.data, order)
    assert np.array_equal(a.indices, indices[order])


def test_a_false_flag_of_sorted_rows_sums_only_neighbours_as_in_scipy():
    so.set_num_threads(3)
    a = drawn(np.random.default_rng(2), "csr", (5000, 8), 90_000)
    a.has_sorted_indices = True
    assert assert_as_scipy(a, "sum_duplicates")["taken"]


def test_sums_have_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(2)
    a, results = drawn(rng, "coo", (300, 100), 90_000), set()
    a.data = rng.normal(size=a.nnz)
    for threads in (1, 2, 5):
        so.set_num_threads(threads)
        with so.accelerate():
            results.add((summed := a.tocsr()).data.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(summed.toarray(), a.toarray(), atol=1e-13)


def test_the_constructor_from_coordinates_and_subclasses_are_taken():
    class Subclass(sp.csr_array):
        def tocsc(self, copy=False):
            return super().tocsc(copy) * 2

    a = drawn(np.random.default_rng(3), "coo")
    expected = Subclass((a.data, a.coords), a.shape).tocsc()
    with so.accelerate(), counted() as counts:
        assert described(Subclass((a.data, a.coords), a.shape).tocsc()) == described(expected)
    assert counts["taken"] >= 2
    assert not counts["left"]


def with_room(a):
    a.indices, a.data = np.append(a.indices, a.indices[:9] * 0), np.append(a.data, a.data[:9])


def strided(a):
    for name in ("data", "indices", "indptr"):
        setattr(a, name, np.repeat(getattr(a, name), 2)[::2])


def unaligned(a):
    a.indices = np.frombuffer(bytearray(b"x" + a.indices.tobytes()), a.indices.dtype, offset=1)


def mixed_widths(a):
    a.indptr = a.indptr.astype(np.int64)


def widest_values(a):
    a.data = np.zeros(a.nnz, np.clongdouble)


def swapped_bytes(a):
    a.data = a.data.astype(a.data.dtype.newbyteorder())


@pytest.mark.parametrize("alter", [with_room, strided, unaligned, mixed_widths, widest_values, swapped_bytes])
@pytest.mark.parametrize("method", ["tocsc", "sum_duplicates"])
def test_unusual_arrays_give_scipys_result(alter, method):
    def made():
        a = drawn(np.random.default_rng(4), "csr", (30, 40), 500)
        alter(a)
        return a

    def result():
        a = made()
        try:
            a = getattr(a, method)() if method == "tocsc" else (a.sum_duplicates(), a)[1]
        except ValueError as error:
            return str(error)
        return a.dtype, a.indices.dtype, a.indptr.tolist(), a.indices.tolist(), a.data.tolist()

    expected = result()
    with so.accelerate():
        assert result() == expected


def test_read_only_arrays_are_converted_but_never_written():
    a = drawn(np.random.default_rng(5), "csr")
    twin, before = copy.deepcopy(a), a.indices.copy()
    for array in (a.data, a.indices, a.indptr, twin.data, twin.indices, twin.indptr):
        array.flags.writeable = False
    assert assert_as_scipy(a, "tocsc", twin) == {"taken": 1, "left": 0}
    with so.accelerate(), pytest.raises(ValueError, match="read-only"):
        a.sort_indices()
    assert np.array_equal(a.indices, before)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("bad", [-1, 900, "min", "max"])
def test_an_index_out_of_range_is_named(index, bad):
    rng, bad = np.random.default_rng(6), getattr(np.iinfo(index), bad) if isinstance(bad, str) else bad
    for format, axis, method in [
        ("csr", 1, "tocsc"),
        ("csc", 0, "tocsr"),
        *(("coo", axis, method) for axis in (0, 1) for method in METHODS["coo"]),
    ]:
        a, place = drawn(rng, format, (900, 900), index=index), rng.integers(30_000)
        (a.coords[axis] if format == "coo" else a.indices)[place] = bad
        with so.accelerate(), pytest.raises(ValueError, match=rf"\[{place}\] is {bad}, .* length 900"):
            getattr(a, method)()


@pytest.mark.parametrize("method", METHODS["csr"][:3] + METHODS["csr"][4:])
@pytest.mark.parametrize(("place", "bad"), [(0, -5), (1, -5), (450, 2**31 - 1), (450, 0), (899, 30_001), (900, 30_001)])
def test_a_bad_indptr_is_refused_before_anything_is_written(method, place, bad):
    a = drawn(np.random.default_rng(7), "csr")
    a.indptr[place], before = bad, a.indices.copy()
    with so.accelerate(), pytest.raises(ValueError, match="indptr must"):
        getattr(a, method)()
    assert np.array_equal(a.indices, before)


def test_a_coo_matrix_of_a_huge_shape_is_left():
    a = sp.coo_array(([1, 2, 4], ([2**50, 3, 2**50], [1, 2, 1])), (2**51, 2**51))
    assert assert_as_scipy(a, "sum_duplicates") == {"taken": 0, "left": 1}


def test_by_default_small_conversions_are_left_and_a_product_lists_none(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    rng = np.random.default_rng(8)
    small, large = drawn(rng, "csr", nnz=5000), drawn(rng, "csr", nnz=200_000, dtype="b")
    assert assert_as_scipy(small, "tocsc") == {"taken": 0, "left": 1}
    assert assert_as_scipy(large, "tocsc") == {"taken": 1, "left": 0}
    large.indices[77] = 700  # Only our conversion would notice.
    left = sp.csc_array(np.ones((2, 900), np.int8))
    with so.accelerate(), counted() as counts, pytest.raises(ValueError, match=r"indices\[77\] is 700"):
        left @ large
    assert counts == {"taken": 0, "left": 1}


def test_scipys_loops_are_put_back_and_nothing_of_ours_is_saved():
    modules = [sp._compressed, sp._csr, sp._csc, sp._coo, sp._sparsetools]
    before = [dict(vars(module)) for module in modules]
    with so.accelerate():
        saved = pickle.dumps(drawn(np.random.default_rng(9), "coo").tocsr().tocsc().tocoo())
    assert [vars(module) for module in modules] == before
    assert b"sparseops" not in saved
