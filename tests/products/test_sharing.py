"""A matrix that shares the values of an array or a SciPy matrix follows them, or says that it cannot."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import sparseops as so

X = np.array([1.0, 10.0, 100.0])
USES = [
    (lambda a: a @ X, lambda d: d @ X),
    (lambda a: so.mv(a, X, out=np.empty(3)), lambda d: d @ X),
    (lambda a: a.T @ X, lambda d: d.T @ X),
    (lambda a: X @ a, lambda d: X @ d),
    (lambda a: a.tocoo() @ X, lambda d: d @ X),
    (lambda a: a.tocsr() @ X, lambda d: d @ X),
    (lambda a: a.toarray(), lambda d: d),
    (lambda a: so.gspmm(a, "mul", "sum", X, a.data), lambda d: d.T @ X),
    (lambda a: so.asparse(a) @ X, lambda d: d @ X),
    (lambda a: copy.deepcopy(a) @ X, lambda d: d @ X),
    (lambda a: pickle.loads(pickle.dumps(a)) @ X, lambda d: d @ X),
]
EDITS = {
    "sum": lambda m: m.sum(),
    "sum_duplicates": lambda m: m.sum_duplicates(),
    "eliminate_zeros": lambda m: m.eliminate_zeros(),
    "sort_indices": lambda m: getattr(m, "sort_indices", m.sum_duplicates)(),
    "setdiag": lambda m: m.setdiag(7),
}


def untidy(format):
    """A SciPy matrix that is unsorted, with a duplicate and a stored zero."""
    data, first, second = np.array([1.0, 0, 3, 4, 5]), np.int32([2, 2, 2, 0, 0]), np.int32([2, 1, 0, 1, 1])
    if format == "coo":
        return sp.coo_array((data, (first, second)), shape=(3, 3))
    return getattr(sp, f"{format}_array")((data, second, np.int32([0, 3, 3, 5])), shape=(3, 3))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_rearranged_matrix_gives_the_right_result_or_says_to_prepare_it_again(format, edit):
    for use, reference in USES:
        a = so.asparse(m := untidy(format), copy=False)
        use(a)
        EDITS[edit](m)
        try:
            result = use(a)
        except ValueError as error:
            result = use(so.asparse(m, copy=False)) if "Call asparse() again" in str(error) else error
        assert np.array_equal(result, reference(m.toarray()))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "bsr"])
def test_new_values_are_seen_however_they_are_written(format):
    m = sp.csr_array(np.arange(1.0, 10).reshape(3, 3)).asformat(format)
    a = so.asparse(m, copy=False)
    for write in (lambda: m.data.__imul__(2), lambda: setattr(m, "data", m.data * 3)):
        write()
        for use, reference in USES:
            assert np.array_equal(use(a), reference(m.toarray()))


def test_a_write_that_would_be_lost_in_a_conversion_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        so.asparse(sp.eye_array(3), copy=False).data[0] = 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_stay_tied_to_what_was_copied_with_them(duplicate):
    m, data = untidy("csc"), np.ones(5)
    m, data, tied, shared = duplicate((m, data, so.asparse(m, copy=False).tocoo(), so.asparse(m).with_data(data)))
    m.data *= 2
    data *= 3
    assert np.array_equal(tied @ X, m @ X)
    assert shared.data.tolist() == [3] * 5


CONVERSIONS = [
    lambda a: a.tocsr(),
    lambda a: a.tocsr().tocoo(),
    lambda a: a.tocsr().T.tocsr().T,
    lambda a: so.stack([a.tocsr(), a.T.tocsr().T])[1].tocsr(),
]


def sharers():
    """Each way to share values: their source, and functions from that to a matrix and to its dense equal."""
    m = untidy("coo")
    pattern = so.asparse(m).with_data(None)

    def dense(values):
        return sp.coo_array((values.astype("f8"), (m.row, m.col)), shape=m.shape).toarray()

    yield np.arange(5.0), lambda v: pattern.with_data(v), dense
    yield np.arange(10, dtype=">f4")[::-2], lambda v: pattern.with_data(v), dense
    yield np.arange(20.0).reshape(5, 4).T, lambda v: pattern.with_data(v)[2], lambda v: dense(v[2])
    yield np.arange(15.0), lambda v: so.stack([pattern] * 3).with_data(v)[1], lambda v: dense(v[5:10])
    yield np.tril(np.arange(1.0, 10).reshape(3, 3)).T, lambda v: so.asparse(v, copy=False).T, lambda v: v.T
    for format in ("coo", "csc"):
        yield untidy(format), lambda v: so.asparse(v, copy=False), lambda v: v.toarray()


@pytest.mark.parametrize("duplicate", [lambda each: each, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("convert", CONVERSIONS)
def test_conversions_keep_sharing_values_whatever_their_order(convert, duplicate):
    for source, share, dense in sharers():
        source, a = duplicate((source, convert(share(source))))
        for _ in range(2):
            values = source.data if sp.issparse(source) else source
            values *= 3
            assert np.array_equal(a @ X, dense(source) @ X)
            assert np.array_equal(a.toarray(), dense(source))


def test_a_conversion_follows_shared_values_on_any_device(device):
    m, first, second = untidy("coo"), np.arange(10.0).reshape(2, 5), np.arange(10.0, 20).reshape(2, 5)
    values = device.put(first)
    a = device.put(so.asparse(m)).with_data(values)[1].tocsr().T.tocsr().T
    so.maximum(device.put(second), 0, out=values)
    m.data = second[1]
    for each in (a, copy.deepcopy(a), pickle.loads(pickle.dumps(a))):
        assert np.array_equal(each.toarray(), m.toarray())


def test_reordered_values_refuse_a_write_that_would_be_lost_and_a_resized_array():
    a = so.COO([1, 0], [0, 1], shape=(2, 2)).with_data(values := np.ones(2)).tocsr()
    with pytest.raises(ValueError, match="read-only"):
        a.data[0] = 2
    values.resize(1, refcheck=False)
    with pytest.raises(ValueError, match=r"had shape \(2,\)"):
        a @ np.ones(2)


@pytest.mark.parametrize("layout", ["rows", "blocks", "non-zeros"])
def test_a_part_of_a_shared_array_costs_no_copy_of_the_whole(layout):
    pattern, whole = so.asparse(np.ones((10, 10))), np.zeros((100, 4000)).T
    whole[3, :10] = 1
    if layout == "non-zeros":
        a = so.asparse(whole, copy=False).T
    else:
        batch = (
            pattern.with_data(whole) if layout == "rows" else so.stack([pattern] * 2000).with_data(whole.T.ravel()[::2])
        )
        batch[0]
    tracemalloc.start()
    try:
        a = a if layout == "non-zeros" else batch[3].T.tocsr()
        assert a.data.size == a.nnz
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < whole.nbytes / 50
