"""A matrix that shares a SciPy matrix's values follows it, or says that it cannot."""

import copy
import pickle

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
    """Unsorted, with a duplicate and a stored zero."""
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
