"""Batches, against np.matmul on their dense forms."""

import copy

import numpy as np
import pytest
import scipy.sparse
from samples import FORMATS, PRODUCT_DTYPES, assert_equal, disguises, uniform, whole, widened

import sparseops as so
from sparseops._ops import batches

KINDS = ("shared", "stacked")
needs_3d_scipy = pytest.mark.skipif(not hasattr(scipy.sparse.coo_array, "tensordot"), reason="needs SciPy 1.15")


def densified(edges, data):
    dense = np.zeros(edges.shape, widened(data).dtype)
    np.add.at(dense, edges[:2], widened(data))
    return dense


def sample(rng, kind, shape, dtype=np.float64, formats=None):
    """A batch with duplicates, unsorted entries and perhaps empty items; its dense form; and each item's edges."""
    (count, m, n), formats = shape, formats or rng.choice(FORMATS, rng.integers(1, 3))
    if kind == "shared" or count == 0:
        edges = uniform(rng, m, n, rng.choice([0, 5, 12], p=[0.1, 0.4, 0.5])).ordered_for(formats[0])
        data, items = whole(rng, (count, edges.nnz), dtype), [edges] * count
        batch = edges.matrix(formats[0]).with_data(data)
    else:
        formats = [formats[i % len(formats)] for i in range(count)]
        items = [uniform(rng, m, n, rng.choice([0, 3, 12])).ordered_for(each) for each in formats]
        data = [whole(rng, each.nnz, dtype) for each in items]
        batch = so.stack(each.matrix(*others) for each, *others in zip(items, formats, data, strict=True))
    dense = np.array(list(map(densified, items, data)), widened(np.ones(0, dtype)).dtype).reshape(shape)
    return batch, dense, items


def any_shape(rng):
    return tuple(int(rng.choice(sizes)) for sizes in ([0, 1, 1, 2, 3, 7], [0, 1, 4, 5, 9], [0, 1, 3, 6, 8]))


def any_operand(rng, count, length, dtype):
    """A dense operand that a batch of `count` items with `length` columns can multiply."""
    leading = [None, (), (1,), (count,), (count,), (2, count), (2, 1), (3 if count == 1 else count,)][rng.integers(8)]
    return whole(rng, (length,) if leading is None else (*leading, length, rng.choice([0, 1, 3, 17, 17])), dtype)


def turned(x):
    return x if x.ndim == 1 else x.mT.copy()


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_products_broadcast_as_in_numpy(device, rng, kind, dtype):
    for _ in range(device.pick(25, 5)):
        batch, dense, _ = sample(rng, kind, shape := any_shape(rng), dtype)
        batch = device.put(batch)
        y, x = any_operand(rng, shape[0], shape[2], dtype), turned(any_operand(rng, shape[0], shape[1], dtype))
        assert_equal(device.matmul(batch, y), dense @ widened(y), dtype)
        assert_equal(device.matmul(x, batch), widened(x) @ dense, dtype)
        assert_equal(device.matmul(batch.mT, turned(x)), dense.mT @ widened(turned(x)), dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_addmm_broadcasts_its_input_too(device, rng, kind, dtype):
    for _ in range(device.pick(25, 5)):
        batch, dense, _ = sample(rng, kind, shape := any_shape(rng), dtype)
        is_left = rng.random() < 0.5
        other = any_operand(rng, shape[0], shape[1 + is_left], dtype)
        product = dense @ widened(other) if is_left else widened(other := turned(other)) @ dense
        sizes = [size if rng.random() < 0.6 else 1 for size in product.shape][rng.integers(product.ndim + 1) :]
        input, beta = whole(rng, sizes, dtype), int(rng.choice([0, 1, -2]))
        result = device.addmm(input, *((batch, other) if is_left else (other, batch)), beta, 3)
        assert_equal(result, beta * widened(input) + 3 * product, dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("kind", [*KINDS, "matrix"])
def test_masked_matmul_gives_each_items_entries_in_order(device, rng, kind, dtype):
    for _ in range(device.pick(20, 4)):
        count, m, n = any_shape(rng)
        mask, _, items = sample(rng, kind.replace("matrix", "shared"), (1 if kind == "matrix" else count, m, n))
        leading = [(), (1,), (count,), (count,)]
        first, second = leading[rng.integers(4)], leading[rng.integers(4)]
        if kind == "matrix":
            mask, items, first = mask[0], items * count, (count,)
        depth = rng.choice([0, 1, 5, 20])
        x, y = whole(rng, (*first, m, depth), dtype), whole(rng, (*second, depth, n), dtype)
        result, full = device.masked_matmul(x, y, mask), np.broadcast_to(widened(x) @ widened(y), (count, m, n))
        expected = np.concatenate([full.ravel()[:0], *(each[at[:2]] for each, at in zip(full, items, strict=True))])
        assert (type(result), result.shape) == (so.Batch, (count, m, n))
        assert_equal(
            result.data, expected.reshape((count, -1) if kind != "stacked" and count else result.data.shape), dtype
        )


def test_masked_matmul_spreads_one_item_or_a_foreign_mask_over_a_stack(rng):
    mask, x, y = scipy.sparse.csr_array(np.tri(3, 4)), rng.random((5, 3, 2)), rng.random((5, 2, 4))
    results = [so.masked_matmul(x, y, each) for each in (mask, so.stack([mask]))]
    mask.indices[:] = 0
    for result in results:
        assert result.data.shape == (5, 6)
        np.testing.assert_allclose(result.toarray(), x @ y * np.tri(3, 4))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("run_size", [1, 100])
def test_a_shared_pattern_goes_in_runs_of_bounded_size(device, rng, monkeypatch, format, run_size):
    monkeypatch.setattr(batches, "_RUN_SIZE", run_size)
    edges = uniform(rng, 4, 5, 12).ordered_for(format)
    data, x, y = whole(rng, (11, 12), float), whole(rng, (11, 4, 3), float), whole(rng, (11, 5, 3), float)
    matrix, dense = device.put(edges.matrix(format)), np.array([densified(edges, each) for each in data])
    batch = matrix.with_data(device.put(data))
    assert_equal(device.addmm(x, batch, y), x + dense @ y, float)
    assert_equal(device.matmul(x[0].T, batch), x[0].T @ dense, float)
    assert_equal(device.masked_matmul(x, y.mT, matrix).data, (x @ y.mT)[:, edges.row, edges.col], float)
    forms = matrix._pattern.entries.block_forms
    kept = [each.nnz for each in (*forms.repeated.values(), *forms.overlaid.values())]
    assert max(kept, default=0) <= run_size


@pytest.mark.parametrize("kind", KINDS)
def test_large_batches_repeat_their_bits(rng, same_bits_with_any_threads, kind):
    items = [uniform(rng, 60, 50, 500 if kind == "shared" else rng.integers(1000)) for _ in range(300)]
    if kind == "shared":
        items = items[:1] * 300
    data, x = [rng.random(each.nnz) for each in items], rng.random((300, 50, 9))
    matrices = [each.matrix("coo", values) for each, values in zip(items, data, strict=True)]
    batch = matrices[0].with_data(np.array(data)) if kind == "shared" else so.stack(matrices)
    np.testing.assert_allclose(same_bits_with_any_threads(lambda: batch @ x), list(map(densified, items, data)) @ x)


@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_of_operands_and_out(device, rng, kind):
    batch, dense, _ = sample(rng, kind, (3, 4, 4))
    x = whole(rng, (3, 4, 2), float)
    for operand, out, data in zip(disguises(x), disguises(x), disguises(batch.data), strict=True):
        out = out if out.flags.writeable else out.copy()
        assert device.matmul(device.put(batch).with_data(device.put(data)), operand, out=out) is out
        np.testing.assert_array_equal(out, dense @ x)
    out = np.empty((3, 2, 4))
    np.testing.assert_array_equal(device.matmul(x.mT, batch, out=out), x.mT @ dense)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_out_may_be_an_operand(device, rng, kind, count):
    batch, dense, _ = sample(rng, kind, (count, 4, 4))
    x, y = whole(rng, (2, count, 4, 4), float)
    expected = 2 * y + dense @ x
    np.testing.assert_array_equal(device.addmm(y, batch, x, 2, out=y), expected)
    expected = x[0] + dense @ y
    np.testing.assert_array_equal(device.addmm(x[0], batch, y, out=x), expected)
    expected = dense @ x
    np.testing.assert_array_equal(device.matmul(batch, x, out=x), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_repeated_calls_read_their_own_operands(device, rng, kind):
    """On a GPU, repeated calls run a recorded launch plan."""
    batch, dense, _ = sample(rng, kind, (3, 4, 4))
    mask, counts = device.put(batch), batch.with_data(None).toarray()
    for batch in (mask, so.asparse(mask)):
        for _ in range(3):
            x, y = whole(rng, (2, 3, 4, 4), float)
            assert_equal(device.addmm(y[0], batch, x), y[0] + dense @ x, float)
            assert_equal(device.matmul(y[1], batch), y[1] @ dense, float)
            assert_equal(device.masked_matmul(x, y[0], mask).toarray(), x @ y[0] * counts, float)


@pytest.mark.parametrize("kind", KINDS)
def test_items_keep_apart_whatever_the_others_meet(device, rng, kind):
    batch, dense, _ = sample(rng, kind, (4, 5, 6))
    x = whole(rng, (4, 6, 3), float)
    x[2] = np.nan
    np.testing.assert_array_equal(device.matmul(batch, x)[[0, 1, 3]], (dense @ x)[[0, 1, 3]])


@pytest.mark.parametrize("kind", KINDS)
def test_attributes_and_items(device, rng, kind):
    for _ in range(device.pick(20, 4)):
        batch, dense, items = sample(rng, kind, shape := any_shape(rng), np.float32)
        there = device.put(batch)
        assert (there.shape, len(there), there.ndim, there.dtype) == (shape, shape[0], 3, np.float32)
        assert there.device.startswith(device.name)
        assert there.to(device.name) is there is so.asparse(there, copy=False) is copy.copy(there)
        assert there.data.shape == ((shape[0], there.nnz) if kind == "shared" or not items else (there.nnz,))
        assert_equal(there.toarray(), dense, np.float32)
        assert_equal(there.mT.toarray(), dense.mT, np.float32)
        for position, (item, edges) in enumerate(zip(there, items, strict=True)):
            coo = item.to("cpu").tocoo()
            assert (coo.row.tolist(), coo.col.tolist()) == (edges.row.tolist(), edges.col.tolist())
            assert_equal(coo.toarray(), dense[position], np.float32)
            assert_equal(there.mT[position - len(there)].toarray(), dense[position].T, np.float32)


def test_stack_promotes_and_reads_patterns_as_ones(device):
    pattern = so.CSR([0, 1, 2], [1, 0], shape=(2, 2))
    items = [pattern.with_data(np.int8([3, 4])), pattern, so.asparse(np.float32([[0.5, 0], [0, 0]]))]
    batch = so.stack(map(device.put, items))
    assert_equal(device.get(batch.data), np.array([3, 4, 1, 1, 0.5]), np.float32)
    patterns = so.stack([device.put(pattern)] * 2)
    assert (patterns.data, patterns.dtype, patterns[1].data, type(patterns[1])) == (None, None, None, so.CSR)
    assert_equal(device.matmul(patterns, np.float16([1, 2])), np.array([[2, 1], [2, 1]]), np.float16)
    ones = device.put(pattern.with_data(np.zeros((3, 2)))).with_data(None)
    assert device.matmul(ones, np.array([1, 2])).tolist() == [[2, 1]] * 3


def test_stack_copies_foreign_matrices_and_its_data_is_read_only():
    source = scipy.sparse.csr_array(np.eye(2))
    batch = so.stack([source, source.todia()])
    source.data *= 5
    assert batch.data.tolist() == [1, 1, 1, 1]
    for data in (batch.data, batch[1].data, so.asparse(batch[0].with_data(np.ones((3, 2)))).data):
        with pytest.raises(ValueError, match="read-only"):
            data[0] = 2


def sharing(data):
    """Batches of two 2 x 2 diagonal matrices that share an array of that shape, in each way."""
    eye = so.CSR([0, 1, 2], [0, 1], shape=(2, 2))
    eye = eye if isinstance(data, np.ndarray) else eye.to("cuda")
    return [
        eye.with_data(data),
        so.stack([eye, eye]).with_data(data.reshape(4)),
        so.stack([eye.with_data(data[0]), eye.with_data(data[1])]),
    ]


def test_shared_values_are_read_afresh(device):
    data, ones = device.put(np.ones((2, 2))), np.ones(2)
    batches = sharing(data)
    items = [each[1] for each in batches]
    copies = [so.asparse(each) for each in batches]
    for step in (2, 3):
        so.maximum(device.put(step * np.array([[1.0, 2], [3, 4]])), 0, out=data)
        for batch, item, copied in zip(batches, items, copies, strict=True):
            for dense in (ones, np.ones((2, 2, 1))):
                assert device.matmul(batch, dense).ravel().tolist() == [step, 2 * step, 3 * step, 4 * step]
                assert device.matmul(copied, dense).ravel().tolist() == [1] * 4
            assert device.matmul(item, ones).tolist() == [3 * step, 4 * step]


def test_resized_values_are_refused():
    data = np.ones((2, 2))
    batch, first = sharing(data)[0], np.ones(2)
    item, joined = batch[0], so.stack([batch[0].with_data(first)])
    data.shape, first.shape = (1, 4), (1, 2)
    for stale, message in ((batch, r"data must have shape \(2, 2\)"), (item, "had shape"), (joined, "data of item 0")):
        with pytest.raises(ValueError, match=message):
            stale @ np.ones(2)


@needs_3d_scipy
def test_scipy_array_with_entries_in_any_order(rng):
    coords, data = tuple(rng.integers(size, size=30) for size in (4, 3, 5)), np.arange(30.0)
    source, x = scipy.sparse.coo_array((data, coords), shape=(6, 3, 5)), whole(rng, (6, 5, 2), float)
    dense, copied, tied = source.toarray(), so.asparse(source), so.asparse(source, copy=False)
    assert copied.data.tolist() == np.argsort(coords[0], kind="stable").tolist()
    item = tied[2]
    source.data *= 2
    for batch, factor in ((copied, 1), (tied, 2), (source, 2)):
        np.testing.assert_array_equal(so.matmul(batch, x), factor * dense @ x)
    np.testing.assert_array_equal(item.toarray(), 2 * dense[2])
    assert so.masked_matmul(np.ones((3, 1)), np.ones((1, 5)), source).toarray().sum() == 30
    source.sum_duplicates()
    with pytest.raises(ValueError, match="has other entries now"):
        tied @ x
    source.coords[0][1] = 6
    with pytest.raises(ValueError, match=r"a.item\[1\] is 6"):
        so.asparse(source)


@needs_3d_scipy
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 3, 4)])
def test_scipy_array_with_no_entries(device, shape):
    batch = device.put(so.asparse(scipy.sparse.coo_array(shape)))
    assert (batch.shape, batch.nnz, [each.shape for each in batch]) == (shape, 0, [shape[1:]] * shape[0])
    assert_equal(batch.toarray(), np.zeros(shape), float)
    assert_equal(device.matmul(batch, np.ones((shape[2], 2))), np.zeros((*shape[:2], 2)), float)
    assert device.masked_matmul(np.ones((shape[1], 2)), np.ones((2, shape[2])), batch).shape == shape


def test_indices_widen_when_the_items_together_need_it():
    item = so.COO([2**30], [2**30 + 1], [5.0], shape=(2**30 + 2,) * 2)
    last = so.stack([item] * 5)[4]
    assert (last.row.tolist(), last.col.tolist()) == ([2**30], [2**30 + 1])
    with pytest.raises(ValueError, match="more rows or columns in all"):
        so.stack([so.COO([0], [0], shape=(2**62, 1))] * 2)


A = so.CSR([0, 1, 2], [2, 0], [1.0, 2.0], shape=(2, 3))
BATCH, ONES = so.stack([A] * 4), np.ones


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: so.stack([A, A, A.T]), ValueError, r"matrices\[2\] has shape \(3, 2\), but matrices\[0\] .* \(2, 3\)"),
        (lambda: so.stack([A, ONES((2, 3))]), TypeError, r"matrices\[1\] must be a sparse matrix"),
        (lambda: so.stack([BATCH]), TypeError, r"matrices\[0\] must be one sparse matrix"),
        (lambda: so.stack([]), ValueError, "at least one"),
        (lambda: so.stack(A), TypeError, "matrices must be a sequence"),
        (lambda: so.Batch([A]), TypeError, r"made by stack"),
        (lambda: BATCH @ ONES((3, 3, 2)), ValueError, r"y must have 1 or 4 items, as x has 4, .* \(3, 3, 2\)"),
        (lambda: ONES((2, 5, 2)) @ BATCH, ValueError, "x must have 1 or 4 items, as y has 4"),
        (lambda: BATCH @ ONES((4, 2, 2)), ValueError, "y must have 3 rows"),
        (lambda: BATCH @ 2.0, ValueError, "y must have 3 rows"),
        (lambda: ONES(3) @ BATCH, ValueError, "x must have 2 columns"),
        (lambda: BATCH @ BATCH.mT, TypeError, "only with a dense array"),
        (lambda: A @ BATCH.mT, TypeError, "only with a dense array, but x and y are a CSR and a Batch"),
        (lambda: so.mv(BATCH, ONES(3)), TypeError, "x must be one sparse matrix.*Batch"),
        (lambda: so.addmm(ONES((3, 2, 1)), BATCH, ONES((3, 1))), ValueError, "input must broadcast"),
        (lambda: so.matmul(BATCH, ONES(3), out=ONES(2)), ValueError, r"out must have the result's shape \(4, 2\)"),
        (lambda: so.masked_matmul(ONES((4, 2, 1)), ONES((3, 1, 3)), A), ValueError, "y must have 1 or 4 items"),
        (lambda: so.masked_matmul(ONES((3, 2, 1)), ONES((1, 3)), BATCH), ValueError, "x must have 1 or 4 items"),
        (lambda: so.masked_matmul(ONES((4, 2, 1)), ONES((1, 4)), BATCH), ValueError, "mask must have the rows"),
        (lambda: so.masked_matmul(ONES((4, 2, 1)), ONES((2, 3)), A), ValueError, "x and y must have shapes"),
        (lambda: so.masked_matmul(A, A.T, BATCH), TypeError, "must be dense if mask is a batch"),
        (lambda: A.with_data(ONES((4, 3))), ValueError, r"data must have shape \(4, 2\)"),
        (lambda: BATCH.with_data(ONES((4, 2))), ValueError, r"data must have shape \(8,\)"),
        (lambda: BATCH[4], IndexError, "index 4 is outside a batch of 4"),
        (lambda: BATCH[np.array([0, 1])], TypeError, "index must be an integer"),
        (lambda: BATCH[1:], TypeError, "must be an integer"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.cuda
def test_nothing_moves_between_devices():
    with pytest.raises(ValueError, match=r"matrices\[1\] is on cuda:0, but matrices\[0\] is on cpu"):
        so.stack([A, A.to("cuda")])
    with pytest.raises(ValueError, match="y is on cpu, but x is on cuda:0"):
        BATCH.to("cuda") @ ONES(3)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("x", lambda batch: so.mv(batch, np.ones(2))),
        ("b", lambda batch: so.matmul_topk(batch[0], batch, 1)),
        ("g", lambda batch: so.gspmm(batch, "copy_lhs", "sum", np.ones(2), None)),
        ("g", lambda batch: so.edge_softmax(batch, np.ones(3))),
        ("matrices[0]", lambda batch: so.stack([batch])),
    ],
)
def test_a_batch_in_place_of_a_matrix_is_told_to_pass_an_item(name, call):
    with pytest.raises(TypeError) as raised:
        call(so.stack([so.COO([0], [1], [1.0], shape=(2, 2))] * 3))
    assert f"{name} must be one sparse matrix, but it is a Batch of 3. Pass one item, {name}[i]" in str(raised.value)
