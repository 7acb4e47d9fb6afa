"""Selecting rows and columns under the switch, against SciPy's own."""

import numpy as np
import pytest
from switch.counting import counted
from switch.test_conversions import DTYPES, SIZES, SKEWS, described, drawn, mixed_widths, strided, unaligned

import sparseops as so


def keys(rng, length):
    mask = rng.random(length) < 0.4
    mask[0] = True
    return [mask, rng.permutation(length), rng.integers(-length, length, 2 * length), [0], [length - 1] * 3]


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_the_arrays_are_scipys(format, axis, skew):
    rng = np.random.default_rng(list(f"{format}{axis}{skew}".encode()))
    for shape, nnz in SIZES[:4]:
        index, kind = (np.int32, np.int64)[rng.integers(2)], rng.choice(["array", "matrix"])
        a = drawn(rng, format, shape, nnz, skew, rng.choice(list(DTYPES)), index, kind)
        for key in keys(rng, shape[axis]):
            key = (slice(None), key) if axis else (key, slice(None))
            expected = a[key]
            with so.accelerate(), counted() as counts:
                assert described(a[key]) == described(expected)
            assert counts["taken"] or not expected.nnz


@pytest.mark.parametrize("alter", [strided, unaligned, mixed_widths])
def test_unusual_arrays_give_scipys_result(alter):
    a = drawn(np.random.default_rng(0), "csr", (30, 40), 500)
    alter(a)
    expected = a[[3, 1, 3]][:, [5, 0, 5]], a[:, [39, 2]]
    with so.accelerate():
        given = a[[3, 1, 3]][:, [5, 0, 5]], a[:, [39, 2]]
    assert list(map(described, given)) == list(map(described, expected))


def test_a_row_beyond_the_entries_is_refused():
    a = drawn(np.random.default_rng(1), "csr")
    a.indptr[-1] += 5
    with so.accelerate(), pytest.raises(ValueError, match="indptr must run from 0 to at most the 30000 entries"):
        a[[0, 899]]


def test_by_default_only_selections_that_gain_are_taken(monkeypatch):
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    a = drawn(np.random.default_rng(2), "csr", nnz=400_000)
    for key, taken in [(np.arange(800), 1), (np.arange(80), 0), (np.s_[:, np.arange(300)], 1), (np.s_[:, [7]], 0)]:
        with so.accelerate(), counted() as counts:
            a[key]
        assert counts == {"taken": taken, "left": 1 - taken}
