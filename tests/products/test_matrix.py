import numpy as np
import pytest
import samples
import scipy.sparse as sp
from samples import FORMATS, whole

import sparseops as so


def triples(a):
    coo = a.tocoo()
    return list(zip(coo.row.tolist(), coo.col.tolist(), coo.data.tolist(), strict=True))


@pytest.mark.parametrize("format", FORMATS)
def test_conversions_keep_every_entry_and_its_order(device, rng, format):
    for _ in range(20 if device.name == "cpu" else 4):
        edges = samples.any_small(rng).ordered_for(format)
        data = whole(rng, edges.nnz, "f8")
        a = device.put(edges.matrix(format, data, rng.choice([np.int16, np.int32, np.int64, np.uint64])))
        entries = list(zip(edges.row.tolist(), edges.col.tolist(), data.tolist(), strict=True))
        assert (a.shape, a.nnz, a.dtype) == (edges.shape, edges.nnz, np.float64)
        assert triples(device.get(a.tocoo())) == entries
        assert triples(device.get(a.T)) == [(c, r, v) for r, c, v in entries]
        assert triples(device.get(a.tocsr())) == sorted(entries, key=lambda entry: entry[0])
        assert a.to_scipy().format == format
        assert triples(a.to_scipy()) == entries
        assert np.array_equal(a.toarray(), edges.times(data, np.eye(edges.shape[1])))


@pytest.mark.parametrize("structure", [samples.uniform, samples.with_hubs])
def test_large_regrouping_is_stable(rng, structure):
    edges = structure(rng, 30_000, 50, 300_000)
    a, order = edges.matrix("coo", np.arange(edges.nnz)).tocsr(), np.argsort(edges.row, kind="stable")
    assert np.array_equal(a.data, order)
    assert np.array_equal(a.indices, edges.col[order])
    assert np.array_equal(np.diff(a.indptr), np.bincount(edges.row, minlength=30_000))


def test_pattern_and_values_are_private_copies():
    indptr, indices, data = np.array([0, 1, 2]), np.array([1, 0]), np.array([2.0, 3.0])
    a = so.CSR(indptr, indices, data, shape=(2, 2))
    indptr[1], indices[0], data[0] = 99, 99, 99
    assert (a @ np.array([1.0, 10.0])).tolist() == [20, 3]
    for array in (a.indptr, a.indices, a.data, a.tocoo().row):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", [(20,), (20, 4)])
def test_shared_values_are_read_afresh(rng, format, shape):
    edges = samples.uniform(rng, 20, 20, 90).ordered_for(format)
    data, x = whole(rng, 90, "f4"), whole(rng, shape, "f4")
    for a in (edges.matrix(format, data, copy=False), edges.matrix(format).with_data(data)):
        for operand in (x, x, x.astype("f8"), x.astype("f8"), x):
            data[:] = whole(rng, 90, "f4")
            dense = edges.times(data, np.eye(20))
            assert np.array_equal(a @ operand, dense @ x)
            assert np.array_equal(a.T @ operand, dense.T @ x)


def test_shared_values_that_were_resized_are_refused():
    data = np.ones(2)
    a = so.CSR([0, 2], [0, 1], data, shape=(1, 2), copy=False)
    assert so.mv(a, np.ones(2)) == 2
    data.resize(1, refcheck=False)
    with pytest.raises(ValueError, match=r"data must have shape \(2,\)"):
        so.mv(a, np.ones(2))


def test_repr_is_short():
    assert repr(so.COO([0], [1], shape=(2, 3))) == "<COO 2x3, 1 entries, pattern, cpu>"


@pytest.mark.parametrize(
    ("kind", "arrays", "message"),
    [
        (so.CSR, ([0, 1, 2], [0, 3]), r"indices\[1\] is 3, but the matrix has 3 columns. Are the indices 1-based"),
        (so.CSR, ([0, 1, 2], [-1, 0]), r"indices\[0\] is -1"),
        (so.CSR, ([0, 1, 2], [0, 2**32]), r"indices\[1\] is 4294967296"),
        (so.CSR, ([0, 3, 2], [0, 1]), "indptr must never fall"),
        (so.CSR, ([1, 1, 2], [0, 1]), "indptr must start at 0"),
        (so.CSR, ([0, 1, 3], [0, 1]), "indptr ends at 3, but indices has 2"),
        (so.CSR, ([0, 2], [0, 1]), "indptr must have 3 elements"),
        (so.CSR, ([0, 1, 2], [0, 1], [1.0]), r"data must have shape \(2,\)"),
        (so.CSC, ([0, 1, 2, 2], [0, 2]), r"indices\[1\] is 2, but the matrix has 2 rows"),
        (so.COO, ([0, 1], [0]), "row has 2 entries, but col has 1"),
        (so.COO, ([0, 2], [0, 0]), r"row\[1\] is 2"),
        (so.COO, ([[0, 1]], [[0, 0]]), "row must be 1-D"),
    ],
)
def test_corrupt_patterns_are_refused(device, kind, arrays, message):
    with pytest.raises(ValueError, match=message):
        kind(*(device.put(np.array(array)) for array in arrays), shape=(2, 3))


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", ">i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("step", [1, -2])
def test_an_index_is_copied_and_checked_wherever_it_lies(rng, dtype, step):
    row, col = np.zeros(70, np.int32), rng.integers(300, size=140).astype(dtype)[::step][:70]
    np.testing.assert_array_equal(so.COO(row, col, shape=(1, 300)).col, col)
    for position in range(70):
        for bad in (300, np.iinfo(dtype).max, np.iinfo(dtype).min or 301):
            good, col[position] = col[position], bad
            with pytest.raises(ValueError, match=rf"col\[{position}\] is"):
                so.COO(row, col, shape=(1, 300))
            col[position] = good


def test_narrow_indices_are_checked_against_any_size():
    indices = np.full(64, 2**31 - 1, np.int32)
    assert so.COO(indices, indices, shape=(2**31, 2**40)).nnz == 64
    for shape in [(2**31 - 1, 2**40), (0, 0)]:
        with pytest.raises(ValueError, match=r"row\[0\] is 2147483647"):
            so.COO(indices, indices, shape=shape)
    with pytest.raises(ValueError, match=r"col\[0\] is -2147483647"):
        so.COO(indices, -indices, shape=(2**31, 2**40))


def test_float_indices_are_refused():
    with pytest.raises(TypeError, match="row must hold integers"):
        so.COO([0.0], [0], shape=(1, 1))


def corruptions(a, rng):
    """Ways to spoil a SciPy matrix in place."""
    names = ["row", "col"] if a.format == "coo" else ["indices"]
    for name in names:
        for position in (0, rng.integers(a.nnz), -1):
            for value in (-1, max(a.shape), 2**31 - 1, -(2**31)):
                yield lambda m, n=name, p=position, v=value: getattr(m, n).__setitem__(p, v)
        yield lambda m, n=name: setattr(m, n, getattr(m, n)[:-1])
    yield lambda m: setattr(m, "data", m.data[:-1])
    if a.format != "coo":
        for position, value in [(0, 1), (0, -1), (5, -3), (5, a.nnz + 1), (-1, a.nnz + 1), (-2, 0)]:
            yield lambda m, p=position, v=value: m.indptr.__setitem__(p, v)
        yield lambda m: setattr(m, "indptr", m.indptr[:-1])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("n", "nnz"), [(12, 60), (900, 60_000)])
def test_corrupt_scipy_matrices_are_refused_before_anything_is_written(rng, format, n, nnz):
    sound = samples.with_hubs(rng, n, n, nnz).ordered_for(format).matrix(format, np.ones(nnz)).to_scipy()
    vector, block, out = np.ones(n), np.ones((n, 20)), np.full(n, 7.0)
    calls = [
        so.asparse,
        lambda a: so.mv(a, vector),
        lambda a: so.mv(a, vector, out=out),
        lambda a: so.matmul(a, block),
        lambda a: so.matmul(a, block[:, :0].copy()),
        lambda a: so.matmul(block.T, a),
        lambda a: so.masked_matmul(block, block.T, a),
        lambda a: so.gspmm(a, "copy_lhs", "sum", block, None),
    ]
    for spoil in corruptions(sound, rng):
        a = sound.copy()
        spoil(a)
        for call in calls:
            with pytest.raises(ValueError, match=r"\.(indptr|indices|row|col|data)"):
                call(a)
    assert np.all(out == 7)


def test_shapes_beyond_32_bits():
    a = so.CSR([0, 2], [5, 2**33], [2.0, 3.0], shape=(1, 2**33 + 1))
    assert so.mv(a, np.broadcast_to(4.0, 2**33 + 1)).tolist() == [20]
    assert a.to_scipy().indices.tolist() == [5, 2**33]


def test_asparse_keeps_the_format_and_may_share_the_values():
    a = sp.csc_matrix(np.array([[0.0, 2.0], [3.0, 0.0]]))
    copied, sharing = so.asparse(a), so.asparse(a, copy=False)
    a.data[0] = 9
    assert isinstance(copied, so.CSC)
    assert (copied.data.tolist(), sharing.data.tolist()) == ([3, 2], [9, 2])
