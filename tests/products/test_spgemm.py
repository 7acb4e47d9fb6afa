"""Products of two sparse matrices: sparse, dense, masked and top-k."""

import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from devices import Device
from samples import FORMATS, PRODUCT_DTYPES, Edges, assert_equal, banded, blocks, uniform, whole, widened, with_hubs

import sparseops as so
from sparseops._backends.cpu import spgemm_plans
from sparseops._sparse.operand import sparse_operand

CPU = Device("cpu")


def product_of(a, b):
    """(rows, columns, sums) in sorted order, from a list of all pairs of entries that meet."""
    a, b = a.tocoo(), b.tocoo()
    order = np.argsort(b.row, kind="stable")
    starts, stops = (np.searchsorted(b.row[order], a.col, side) for side in ("left", "right"))
    left = np.repeat(np.arange(a.nnz), stops - starts)
    right = order[np.arange(left.size) + (stops - np.cumsum(stops - starts))[left]]
    x, y = (np.ones(m.nnz, np.int64) if m.data is None else widened(m.data) for m in (a, b))
    columns, ranks = np.unique(b.col, return_inverse=True)
    keys, places = np.unique(a.row[left].astype(np.int64) * b.nnz + ranks[right], return_inverse=True)
    sums = np.zeros(keys.size, np.result_type(x, y))
    with np.errstate(invalid="ignore"):
        np.add.at(sums, places, x[left] * y[right])
    return keys // max(b.nnz, 1), columns[keys % max(b.nnz, 1)], sums


def assert_entries(result, expected, dtype):
    assert type(result) is so.CSR
    np.testing.assert_array_equal(result.tocoo().row, expected[0])
    np.testing.assert_array_equal(result.indices, expected[1])
    assert_equal(result.data, expected[2], dtype)


def at_mask(expected, mask):
    sums = dict(zip(zip(expected[0].tolist(), expected[1].tolist(), strict=True), expected[2], strict=True))
    places = zip(mask.tocoo().row.tolist(), mask.tocoo().col.tolist(), strict=True)
    return np.array([sums.get(place, 0) for place in places], expected[2].dtype)


def largest(expected, dtype, k, threshold=None):
    rows, columns, values = *expected[:2], widened(expected[2].astype(dtype))
    order = np.lexsort((columns, -np.nan_to_num(values, nan=0, posinf=np.inf, neginf=-np.inf), values == values, rows))
    order = order[np.arange(order.size) - np.searchsorted(rows, rows) < k]
    order = order if threshold is None else order[~(values[order] <= threshold)]
    return rows[order], columns[order], values[order]


def matrix(rng, edges, dtype, format="csr", index_dtype=np.int32):
    data = None if dtype is None else whole(rng, edges.nnz, dtype)
    return edges.ordered_for(format).matrix(format, data, index_dtype)


def mask_for(rng, expected, shape, format, nnz=300):
    """Entries of the product and others, with duplicates."""
    others, picks = uniform(rng, *shape, nnz), rng.integers(max(expected[0].size, 1), size=min(nnz, expected[0].size))
    edges = Edges(np.r_[others.row, expected[0][picks]], np.r_[others.col, expected[1][picks]], shape)
    return matrix(rng, edges, None, format, np.int64)


def check_every_product(device, rng, a, b, dtype, mask_format="csr"):
    expected, shape, on_device = product_of(a, b), (a.shape[0], b.shape[1]), (device.put(a), device.put(b))
    result = device.get(so.matmul(*on_device))
    assert result.shape == shape
    assert result.indices.dtype == result.indptr.dtype == (np.int32 if max(shape) < 2**31 else np.int64)
    assert_entries(result, expected, dtype)
    mask = mask_for(rng, expected, shape, mask_format)
    assert_equal(device.masked_matmul(*on_device, mask).data, at_mask(expected, mask), dtype)
    if dtype.kind != "c" and device.name == "cpu":
        k, threshold = rng.choice([1, 3, 40]), [None, -2, 2.5][rng.integers(3)]
        assert_entries(so.matmul_topk(a, b, k, threshold=threshold), largest(expected, dtype, k, threshold), dtype)
    if shape[0] * shape[1] < 10**6:
        dense = np.zeros(shape, expected[2].dtype)
        dense[expected[:2]] = expected[2]
        assert_equal(device.matmul(*on_device, out=np.ones(shape, dtype)), dense, dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
def test_small_products_of_every_format(device, dtype):
    rng = np.random.default_rng(PRODUCT_DTYPES.index(dtype))
    for _ in range(device.pick(40, 5)):
        m, k, n = map(int, rng.choice([0, 1, 2, 9, 70], 3, p=[0.05, 0.1, 0.1, 0.35, 0.4]))
        formats, dtypes = rng.choice(FORMATS, 3), [(dtype, dtype), (dtype, None), (None, dtype)][rng.integers(3)]
        sizes = [0, 5, 60, device.pick(400, 100)]
        a, b = (
            matrix(rng, uniform(rng, *shape, rng.choice(sizes)), kind, format, rng.choice(["i4", "i8"]))
            for shape, kind, format in zip([(m, k), (k, n)], dtypes, formats, strict=False)
        )
        check_every_product(device, rng, a, b, dtype, formats[2])


def stencil(rng, m, n, nnz):
    row, col = np.repeat(np.arange(m), 5), np.add.outer(np.arange(m), [-20, -1, 0, 1, 20]).ravel() % n
    return Edges(row, col, (m, n))


def diagonal(rng, m, n, nnz):
    return Edges(np.arange(m), np.arange(m), (m, n))


def triples(rng, m, n, nnz):
    """A pattern in which each row comes three times."""
    row, col, _ = uniform(rng, m // 3, n, nnz // 3)
    return Edges(np.add.outer(3 * row, np.arange(3)).ravel(), np.repeat(col, 3), (m, n))


# For a and for b: the kind of pattern and its entries.
KINDS = {
    "short rows": (uniform, 3000, stencil, 0),
    "scattered": (uniform, 1500, uniform, 4000),
    "hubs": (with_hubs, 300, with_hubs, 2500),
    "bands": (banded, 3000, banded, 6000),
    "blocks": (blocks, 3000, blocks, 6000),
    "scaled rows": (diagonal, 0, banded, 3000),
    "scaled columns": (banded, 3000, diagonal, 0),
    "scaled duplicates": (diagonal, 0, with_hubs, 1500),
    "stencils": (stencil, 0, stencil, 0),
    "long repeated rows": (lambda rng, m, n, nnz: triples(rng, 30, n, nnz), 3000, uniform, 6000),
}


@pytest.mark.parametrize("spread", [1, 40, 10**6, 10**13], ids=lambda spread: f"columns {spread} apart")
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_row_at_each_width(rng, kind, spread):
    left, left_nnz, right, right_nnz = KINDS[kind]
    row, col, _ = right(rng, 400, 1500, right_nnz)
    edges = left(rng, 400, 400, left_nnz), Edges(row, col * spread, (400, 1500 * spread))
    for dtype in rng.choice(np.array(PRODUCT_DTYPES), 2, replace=False):
        rng = np.random.default_rng([spread, left_nnz, right_nnz, dtype.num])
        check_every_product(CPU, rng, *(matrix(rng, each, dtype, "csr", np.int64) for each in edges), dtype)


def test_the_width_changes_no_bit(rng):
    a, b = (with_hubs(rng, 300, 300, 2000).ordered_for("csr") for _ in range(2))
    left, data = a.matrix("csr", rng.standard_normal(a.nnz)), rng.standard_normal(b.nnz)
    data[rng.integers(b.nnz, size=40)] = [np.nan, -np.nan, np.inf, -np.inf] * 10
    spread = [
        Edges(b.row, b.col * step, (300, 300 * step)).matrix("csr", data, np.int64) for step in (1, 50, 10**6, 10**9)
    ]
    assert len({(left @ right).data.tobytes() for right in spread}) == 1


def test_more_rows_than_there_are_stamps(rng):
    a, b = matrix(rng, uniform(rng, 150_000, 3000, 300_000), None), matrix(rng, uniform(rng, 3000, 500, 6000), None)
    before = so.get_num_threads()
    so.set_num_threads(1)
    try:
        check_every_product(CPU, rng, a, b, np.dtype(np.int64))
    finally:
        so.set_num_threads(before)


def test_threads_change_no_bit(rng, same_bits_with_any_threads):
    edges = with_hubs(rng, 900, 900, 3000).ordered_for("csr"), uniform(rng, 900, 900, 20_000).ordered_for("csr")
    a, b = (each.matrix("csr", rng.standard_normal(each.nnz, np.float32)) for each in edges)
    same_bits_with_any_threads(lambda: np.r_[(c := b @ a).data, c.indices, c.indptr])
    same_bits_with_any_threads(lambda: so.matmul(a, b, out=np.empty(a.shape, np.float32)))
    same_bits_with_any_threads(lambda: so.masked_matmul(b, b, a).data)
    same_bits_with_any_threads(lambda: so.masked_matmul(b, b.T, a).data)
    same_bits_with_any_threads(lambda: np.r_[(c := so.matmul_topk(b, b, 9, threshold=2)).data, c.indices, c.indptr])


@pytest.mark.parametrize(
    "name",
    ["cora.npz", "pubmed.npz", "bayer10.mtx.gz", "bcsstk13.mtx.gz", "young1c.mtx", "lp_e226.mtx", "n3c4-b4.mtx"],
)
def test_real_matrices_agree_with_scipy(shared, name):
    a = sp.csr_array((sp.load_npz if name.endswith("npz") else scipy.io.mmread)(shared / "data" / name))
    result, ones = so.matmul(a, a.T), sp.csr_array((np.ones(a.nnz), a.indices, a.indptr), shape=a.shape)
    pattern = (ones @ ones.T).sorted_indices()
    np.testing.assert_array_equal(result.indptr, pattern.indptr)
    np.testing.assert_array_equal(result.indices, pattern.indices)
    assert (abs(result - a @ a.T) - 1e-13 * (abs(a) @ abs(a.T))).max() <= 0


@pytest.mark.parametrize("width", [30, 10**12])
def test_infinities_and_nan_reach_only_their_own_entries(device, rng, width):
    def awkward(edges):
        data = rng.choice(
            [0, -0.0, 1, -2, np.inf, -np.inf, np.nan], edges.nnz, p=[0.1, 0.1, 0.35, 0.3, 0.05, 0.05, 0.05]
        )
        return edges.matrix("coo", data, np.int64).tocsr()

    for _ in range(device.pick(10, 1)):
        row, col, _ = uniform(rng, 30, 30, 100)
        a, b = awkward(uniform(rng, 30, 30, 100)), awkward(Edges(row, col * (width // 30), (30, width)))
        check_every_product(device, rng, a, b, np.dtype(np.float64))
        if width == 30:
            np.testing.assert_array_equal(device.matmul(a, b).toarray(), (a.to_scipy() @ b.to_scipy()).toarray())
            mask = so.CSR(np.arange(31), np.arange(30), shape=(30, 30))
            np.testing.assert_array_equal(device.masked_matmul(a, b.T, mask).data, at_mask(product_of(a, b.T), mask))


@pytest.mark.parametrize("inner", [300, 10**7])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_thin_mask_on_a_gram_matrix(device, rng, format, inner):
    row, col, _ = uniform(rng, 200, 300, device.pick(9000, 2000))
    a = matrix(rng, Edges(row, col * (inner // 300), (200, inner)), np.float32)
    mask = matrix(rng, uniform(rng, 200, 200, 150), None, format)
    assert_equal(device.masked_matmul(a, a.T, mask).data, at_mask(product_of(a, a.T), mask), np.float32)


@pytest.mark.parametrize("inner", [40, 10**12])
def test_each_duplicate_meets_infinity_under_a_mask(device, inner):
    a = so.CSR([0, 2, 4], [7, 7, 7, 7], [0.0, 1.0, 2.0, 1.0], shape=(2, inner))
    b = so.CSC([0, 1], [7], [np.inf], shape=(inner, 1))
    np.testing.assert_array_equal(
        device.masked_matmul(a, b, so.CSR([0, 1, 2], [0, 0], shape=(2, 1))).data, [np.nan, np.inf]
    )


def test_indices_widen_with_the_number_of_entries(rng, monkeypatch):
    """At the real limit, the result would take over 20 GB."""
    monkeypatch.setattr(spgemm_plans, "_WIDE_FROM", 1000)
    a = matrix(rng, uniform(rng, 200, 200, 3000), np.float32)
    whole_product, top = a @ a, so.matmul_topk(a, a, 30)
    assert whole_product.indices.dtype == whole_product.indptr.dtype == top.indices.dtype == np.int64
    assert_entries(whole_product, product_of(a, a), np.float32)
    assert_entries(top, largest(product_of(a, a), np.float32, 30), np.float32)


def nonzeros_of_product(a, b, dtype):
    operands = (sparse_operand(each._pattern, each._operand()) for each in (a, b))
    return spgemm_plans.multiply_nonzeros(*operands, np.dtype(dtype))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("draft_bytes", [0, 20_000, 200_000])
def test_rows_have_the_same_bits_drafted_or_counted(rng, monkeypatch, same_bits_with_any_threads, kind, draft_bytes):
    left, left_nnz, right, right_nnz = KINDS[kind]
    a, b = matrix(rng, left(rng, 400, 400, left_nnz), "f4"), matrix(rng, right(rng, 400, 900, right_nnz), "f4")
    a = a.with_data(a.data * np.float32(0.1))

    def arrays():
        whole_product = a @ b
        parts = whole_product.indptr, whole_product.indices, whole_product.data, *nonzeros_of_product(a, b, "f4")
        return np.concatenate([each.view(np.int32) for each in parts])

    monkeypatch.setattr(spgemm_plans, "_FEWEST_DRAFTED_TERMS", 0)
    drafted = arrays()
    monkeypatch.setattr(spgemm_plans, "_DRAFT_BYTES", draft_bytes)
    monkeypatch.setattr(spgemm_plans, "_spare_scratch", [])
    np.testing.assert_array_equal(same_bits_with_any_threads(arrays), drafted)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16", "i8"])
@pytest.mark.parametrize("width", [3000, 2**22, 2**27 + 1, 2**31 - 1, 2**62])
@pytest.mark.parametrize("draft_bytes", [0, 30_000, 1 << 20])
def test_short_irregular_rows_that_are_taken_together(rng, monkeypatch, draft_bytes, width, dtype):
    """Among them are empty and long rows, neighbours that end and begin in one column, and sums that cancel."""
    monkeypatch.setattr(spgemm_plans, "_DRAFT_BYTES", draft_bytes)
    monkeypatch.setattr(spgemm_plans, "_spare_scratch", [])
    row, col, _ = uniform(rng, 1500, 700, 3000)
    row[:200] = rng.choice([400, 401, 1499], 200)
    a = Edges(row, col, (1500, 700)).matrix("coo", rng.choice([-1, 1], 3000).astype(dtype)).tocsr()
    columns = rng.choice([0, width - 1, *rng.integers(width, size=8)], 1800)
    b = so.COO(rng.integers(700, size=1800), columns, np.ones(1800, dtype), shape=(700, width))
    rows, columns, sums = product_of(a, b)
    assert_entries(a @ b, (rows, columns, sums), dtype)
    kept = so.CSR(*nonzeros_of_product(a, b, dtype), shape=(1500, width))
    assert_entries(kept, (rows[sums != 0], columns[sums != 0], sums[sums != 0]), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex128, np.float16])
@pytest.mark.parametrize(
    ("rows", "nnz"),
    [([50_000], 0), ([0, 49_999, 50_000], 300), ([7, 20_000, 49_000], 300), ([0], 9000), ([1, 3], 16_000)],
    ids=["none", "mostly empty", "empty ends", "one long row", "few long rows"],
)
def test_few_rows_have_entries(rng, dtype, rows, nnz):
    shape = (50_001 if rows[-1] > 9 else rows[-1] + 2, 500)
    a = matrix(rng, Edges(rng.choice(rows, nnz), rng.integers(500, size=nnz), shape), dtype)
    b = matrix(rng, uniform(rng, 500, 40, 10_000), dtype)
    check_every_product(CPU, rng, a, b, np.dtype(dtype))
    if dtype != np.float16:
        expected = (a.to_scipy() @ b.to_scipy()).sorted_indices()
        for ours, name in zip(nonzeros_of_product(a, b, dtype), ("indptr", "indices", "data"), strict=True):
            np.testing.assert_array_equal(ours, getattr(expected, name))
            assert ours.flags.owndata


def test_a_sum_of_zero_stays_an_entry(device):
    a, b = so.COO([0, 0], [0, 1], [1.0, -1.0], shape=(1, 2)), so.COO([0, 1], [2, 2], [3.0, 3.0], shape=(2, 4))
    result = device.matmul(a, b)
    assert (result.indices.tolist(), result.data.tolist()) == ([2], [0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int64])
def test_the_form_for_scipy_drops_zeros_and_owns_its_memory(rng, kind, dtype):
    left, left_nnz, right, right_nnz = KINDS[kind]
    a, b = matrix(rng, left(rng, 400, 400, left_nnz), dtype), matrix(rng, right(rng, 400, 900, right_nnz), dtype)
    rows = nonzeros_of_product(a, b, dtype)
    expected = (a.to_scipy() @ b.to_scipy()).sorted_indices()
    for ours, theirs in zip(rows, (expected.indptr, expected.indices, expected.data), strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert ours.flags.owndata


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        (None, None, "i8"),
        ("?", "?", "i8"),
        ("i1", None, "i8"),
        (None, "f2", "f2"),
        ("i4", "f4", "f8"),
        (">f4", "c8", "c8"),
    ],
)
def test_dtypes_are_those_of_the_other_products(device, left, right, dtype):
    count = device.pick(200, 20)
    a, b = (
        so.COO(np.zeros(count, int), np.zeros(count, int), each and np.ones(count, each), shape=(1, 1))
        for each in (left, right)
    )
    assert_equal(device.matmul(a, b).data, np.array([count**2]), np.dtype(dtype))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_the_result_is_ours_if_either_operand_is(rng, kind, format):
    x, y = whole(rng, (4, 6), np.float32), whole(rng, (6, 5), np.float32)
    a, b = kind(x).asformat(format), sp.coo_array(y)
    results = [so.matmul(a, b), so.asparse(a) @ b, a @ so.asparse(b), so.matmul_topk(a, b, 5)]
    assert list(map(type, results)) == [kind, so.CSR, so.CSR, kind]
    for result in results:
        np.testing.assert_array_equal(result.toarray(), x @ y)
    results[0].check_format()
    assert results[0].data.flags.writeable
    mask = kind(np.eye(4, 5)).asformat(format)
    sampled = so.masked_matmul(a, b, mask)
    assert type(sampled) is type(mask)
    np.testing.assert_array_equal(sampled.toarray(), x @ y * np.eye(4, 5))


def test_the_result_is_a_matrix_like_any_other(rng):
    data = whole(rng, 50, np.float64)
    a = uniform(rng, 9, 9, 50).matrix("coo", data, copy=False)
    square, expected = a @ a, a.toarray() @ a.toarray()
    data[:] = 0
    assert not square.data.flags.writeable
    assert not (a @ a).data.any()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(square)).T @ np.eye(9), expected.T)


def test_out_may_be_strided_or_overlap_the_values(rng):
    memory = whole(rng, (6, 12), np.float64)
    a = uniform(rng, 6, 6, 36).matrix("coo", memory.ravel()[:36], copy=False)
    for out in (memory[:, ::2], memory.ravel()[:36].reshape(6, 6)):
        expected = a.toarray() @ a.toarray()
        assert so.matmul(a, a, out=out) is out
        np.testing.assert_array_equal(out, expected)


def top_of(values, k, **options):
    row = so.CSR([0, len(values)], np.arange(len(values)), values, shape=(1, len(values)))
    return so.matmul_topk(so.CSR([0, 1], [0], shape=(1, 1)), row, k, **options).indices.tolist()


def test_topk_orders_nan_first_and_ties_by_column():
    values = np.array([1, -np.inf, np.nan, 3, -0.0, 3, np.inf, 0, -np.nan])
    assert top_of(values, 10**30) == [2, 8, 6, 3, 5, 0, 4, 7, 1]
    assert top_of(values, 4) == [2, 8, 6, 3]
    assert top_of(values, 0) == []
    assert top_of(values, 9, threshold=1) == [2, 8, 6, 3, 5]
    assert top_of(values, 9, threshold=np.inf) == [2, 8]


def test_topk_compares_integers_exactly():
    values = np.array([2**62, 2**62 + 1, -(2**63), -1])
    assert top_of(values, 4, threshold=2**62) == [1]
    assert top_of(values, 4, threshold=-1.5) == [1, 0, 3]
    assert top_of(values, 4, threshold=-np.inf) == [1, 0, 3, 2]
    assert top_of(values, 4, threshold=10**30) == []


def test_topk_with_a_threshold_and_no_real_limit(rng):
    a = matrix(rng, uniform(rng, 700, 100, 4000), np.float32)
    expected = largest(product_of(a, a.T), np.float32, 700, 12)
    assert_entries(so.matmul_topk(a, a.T, 700, threshold=12), expected, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a @ a, ValueError, r"as many rows .* \(2, 3\) and \(2, 3\)"),
        (lambda a: so.matmul_topk(a, a, 1), ValueError, "as many rows"),
        (lambda a: so.masked_matmul(a, a.T, a), ValueError, "mask must have the shape"),
        (lambda a: so.masked_matmul(a, np.ones((3, 3)), a), TypeError, "both dense or both sparse"),
        (lambda a: so.matmul(a, a.T, out=np.empty((2, 3))), ValueError, "out must have the result's shape"),
        (lambda a: so.matmul(a, a.T, out=np.empty((2, 2), "f4")), TypeError, "out must have the result's dtype"),
        (lambda a: so.matmul(a, a.T, out=a @ a.T), TypeError, "out"),
        (lambda a: so.matmul_topk(a, np.ones((3, 2)), 1), TypeError, "b must be a sparse matrix"),
        (lambda a: so.matmul_topk(a, a.T, -1), ValueError, "k cannot be negative"),
        (lambda a: so.matmul_topk(a, a.T, np.array([1, 2])), TypeError, "k must be an integer"),
        (lambda a: so.matmul_topk(a, a.T, 1.0), TypeError, "k must be an integer"),
        (lambda a: so.matmul_topk(a, a.T, 1, threshold=1j), TypeError, "threshold must be a real"),
        (lambda a: so.matmul_topk(a, a.T, 1, threshold=np.nan), ValueError, "threshold .* NaN"),
        (lambda a: so.matmul_topk(a.with_data([1j]), a.T, 1), TypeError, "complex128"),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(so.COO([0], [1], [1.0], shape=(2, 3)))


@pytest.mark.cuda
class TestOnAGpu:
    @pytest.fixture
    def gpu(self):
        return Device("cuda")

    @pytest.fixture
    def small_chunks(self, monkeypatch):
        """As on a device of 400 kB, which keeps only the first chunks of a result while it counts."""
        for module in ("terms", "spgemm"):
            monkeypatch.setattr(f"sparseops._backends.cuda.{module}.device_bytes", lambda gpu: 400_000)
        monkeypatch.setattr("sparseops._backends.cuda.spgemm.KEPT_SHARE", 0.01)
        monkeypatch.setattr("sparseops._backends.cuda.spgemm.LOG2_LONGEST_CHUNK", 0)

    @pytest.mark.parametrize("probes_per_term", [0, 10**9], ids=["masked by terms", "masked by dots"])
    def test_chunks_of_short_rows_empty_rows_and_a_hub(self, gpu, rng, small_chunks, monkeypatch, probes_per_term):
        monkeypatch.setattr("sparseops._backends.cuda.spgemm.PROBES_PER_TERM", probes_per_term)
        a, b = matrix(rng, with_hubs(rng, 90, 50, 200), "f4"), matrix(rng, uniform(rng, 50, 70, 400), "f4", "csc")
        check_every_product(gpu, rng, a, b, np.dtype("f4"), "coo")

    def test_rows_so_wide_that_the_places_in_three_overflow(self, gpu, rng):
        row, col, _ = uniform(rng, 4, 5, 9)
        b = matrix(rng, Edges(row, col << 59, (4, 7 << 59)), None, "csr", np.int64)
        check_every_product(gpu, rng, matrix(rng, uniform(rng, 3, 4, 8), None), b, np.dtype("i8"))

    def test_a_dot_product_that_is_cut(self, gpu, rng):
        a = so.CSR([0, 0, 900], rng.permutation(1000)[:900], whole(rng, 900, "c8"), shape=(2, 1000))
        found = gpu.masked_matmul(a, a.T, so.COO([1, 0, 1], [1, 1, 1], shape=(2, 2))).data
        assert found.tolist() == [(a.data**2).sum(), 0, (a.data**2).sum()]

    def test_a_result_that_cannot_fit_is_refused_from_a_sample(self, gpu, small_chunks):
        column = so.COO(np.arange(1000), np.zeros(1000, int), shape=(1000, 1))
        with pytest.raises(MemoryError, match="about 1000000 entries"):
            gpu.matmul(column, column.T)

    def test_patterns_give_arrays_of_the_device(self, gpu):
        a = gpu.put(so.COO([0, 1], [1, 0], shape=(2, 2)))
        assert {type((a @ a).data), type(so.masked_matmul(a, a, a).data)} == {type(gpu.put(np.ones(1)))}

    def test_topk_is_refused(self, gpu):
        a = so.COO([0], [1], [1.0], shape=(2, 2))
        with pytest.raises(ValueError, match="matmul_topk runs on the CPU only"):
            gpu.matmul_topk(a, a, 1)
