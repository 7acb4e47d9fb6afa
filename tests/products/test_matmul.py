import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import samples
import scipy.io
import scipy.sparse as sp
from samples import FORMATS, PRODUCT_DTYPES, assert_equal, whole

import sparseops as so

STRUCTURES = [samples.uniform, samples.with_hubs, samples.banded, samples.blocks]


def case(rng, edges, format, dtype, **options):
    edges = edges.ordered_for(format)
    data = whole(rng, edges.nnz, dtype)
    return edges, data, edges.matrix(format, data, **options)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_random_products_equal_the_reference(device, rng, format, dtype):
    for _ in range(40 if device.name == "cpu" else 4):
        edges = samples.any_small(rng).ordered_for(format)
        (m, n), k = edges.shape, rng.choice([0, 1, 2, 3, 7, 8, 16, 20, 33])
        data = None if rng.random() < 0.2 else whole(rng, edges.nnz, dtype)
        a = edges.matrix(format, data, rng.choice([np.int32, np.int64]), copy=rng.random() < 0.7)
        batch = [(), (), (2,), (2, 0), (3, 2)][rng.integers(5)]
        x, vector = whole(rng, (*batch, n, k), dtype), whole(rng, n, dtype)
        for _ in range(2):  # The second call takes the fast path.
            assert_equal(device.mv(a, vector), edges.times(data, vector[:, None])[:, 0], dtype)
            assert_equal(device.matmul(a, x), edges.times(data, x), dtype)
        transposed, left = samples.Edges(edges.col, edges.row, (n, m)), whole(rng, (*batch, k, m), dtype)
        assert_equal(device.matmul(left, a), transposed.times(data, left.mT).mT, dtype)
        vector = whole(rng, m, dtype)
        assert_equal(device.matmul(vector, a), transposed.times(data, vector[:, None])[:, 0], dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("structure", [samples.uniform, samples.blocks])
def test_every_width(device, rng, structure, dtype):
    edges, data, a = case(rng, structure(rng, 29, 17, 160), "csr", dtype)
    a = device.put(a)
    for width in [*range(1, 132), 200, 224, 225, 257, 602] if device.name == "cpu" else [1, 3, 7, 100, 602]:
        x = whole(rng, (17, width), dtype)
        assert_equal(device.matmul(a, x), edges.times(data, x), dtype)


@pytest.mark.parametrize("dtype", PRODUCT_DTYPES, ids=str)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_work_split_into_tasks(device, rng, structure, dtype):
    m, n, nnz = (4500, 700, 60_000) if device.name == "cpu" else (300, 90, 5000)
    edges, data, a = case(rng, structure(rng, m, n, nnz), "csr", dtype)
    reference = sp.csr_array((samples.widened(data), edges[:2]), shape=edges.shape)
    for shape in [(n,), (n, 5), (n, 40)]:
        x, y = whole(rng, shape, dtype), whole(rng, (m, *shape[1:]), dtype)
        assert_equal(device.matmul(a, x), reference @ samples.widened(x), dtype)
        assert_equal(device.matmul(a.T, y), reference.T @ samples.widened(y), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("structure", STRUCTURES[:3])
def test_operands_and_results_beyond_the_cache(rng, structure, dtype):
    n = 70_000
    edges, data, a = case(rng, structure(rng, n, n, 600_000), "csr", dtype)
    reference = sp.csr_array((data, edges[:2]), shape=edges.shape)
    for shape in [(n,), (n, 8), (n, 32), (n, 70)]:
        x = whole(rng, shape, dtype)
        assert np.array_equal(a @ x, reference @ x)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_scipy_matrix_passed_directly(rng, structure, format, index_dtype):
    for dtype in PRODUCT_DTYPES[2:]:
        for m, n, nnz in [(9, 12, 30), (2500, 900, 5000), (700, 1100, 40_000)]:
            a = case(rng, structure(rng, m, n, nnz), format, dtype, index_dtype=index_dtype)[2].to_scipy()
            for shape in [(n,), (n, 1), (n, 3), (n, 37)]:
                x = whole(rng, shape, dtype)
                assert_equal(so.matmul(a, x), a @ x, dtype)
                assert_equal(so.matmul(x.T, a.T), x.T @ a.T, dtype)


@pytest.mark.parametrize("format", ["bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sp.coo_array, sp.coo_matrix])
def test_other_scipy_formats(rng, kind, format):
    dense, x = whole(rng, (6, 8), "f8") * (rng.random((6, 8)) < 0.4), whole(rng, (8, 3), "f8")
    a = kind(dense).asformat(format)
    assert_equal(so.matmul(a, x), dense @ x, "f8")
    assert_equal(so.asparse(a) @ x, dense @ x, "f8")


def test_nothing_is_remembered_of_a_scipy_matrix():
    a, x = sp.csr_array(np.eye(2)), np.array([1.0, 2.0])
    assert so.mv(a, x).tolist() == [1, 2]
    a.data[0], a.indices[1] = 5, 0
    assert so.mv(a, x).tolist() == [5, 1]


def test_real_matrices_agree_with_scipy(shared, rng):
    paths = [*shared.glob("data/*.mtx*"), *(shared / f"data/{name}.npz" for name in ("cora", "pubmed", "github"))]
    assert len(paths) >= 10
    for path in paths:
        a = sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path)
        a = a.astype(np.promote_types(a.dtype, np.float64))
        for shape in [a.shape[1:], (a.shape[1], 12)]:
            x = rng.standard_normal(shape)
            expected, bound = a @ x, 1e-13 * (abs(a) @ abs(x))
            for foreign in (a.asformat(format) for format in FORMATS):
                for matrix in (foreign, so.asparse(foreign)):
                    assert np.all(abs(so.matmul(matrix, x) - expected) <= bound), path
        left, right, mask = rng.standard_normal((a.shape[0], 9)), rng.standard_normal((a.shape[1], 9)), a.tocoo()
        expected = np.einsum("ek,ek->e", left[mask.row], right[mask.col])
        np.testing.assert_allclose(so.masked_matmul(left, right.T, mask).data, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_infinity_and_nan_reach_only_the_rows_that_store_their_column(device, rng, structure, dtype):
    edges, data, a = case(rng, structure(rng, 150, 140, 1500), "csr", dtype)
    for width in (1, 8, 35):
        x = whole(rng, (140, width), dtype)
        x[[0, 17, 70, 139], rng.integers(width, size=4)] = np.inf, -np.inf, np.inf, np.nan
        expected = edges.times(data, x)
        assert_equal(device.matmul(a, x), expected, dtype)
        assert_equal(device.mv(a, x[:, 0].copy()), expected[:, 0], dtype)


@pytest.mark.parametrize("dtype", samples.FLOATS, ids=str)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_prepared_mv_tells_stored_zeros_from_absent_entries(rng, structure, dtype):
    edges, data, a = case(rng, structure(rng, 5000, 900, 40_000), "csr", dtype)
    x = np.where(rng.random(900) < 0.03, rng.choice([np.inf, -np.inf, np.nan], 900), whole(rng, 900, "f8")).astype(
        dtype
    )
    assert_equal(a @ x, edges.times(data, x[:, None])[:, 0], dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(("m", "nnz", "width"), [(1, 40, 30_001), (7, 300, 9000), (200, 3000, 900)])
def test_few_rows_times_a_wide_operand(rng, same_bits_with_any_threads, m, nnz, width, dtype):
    _, data, a = case(rng, samples.with_hubs(rng, m, 20, nnz), "csr", dtype)
    x = whole(rng, (20, width), dtype)
    assert_equal(a @ x, a.with_data(samples.widened(data)).to_scipy() @ samples.widened(x), dtype)
    same_bits_with_any_threads(lambda: a @ (x / 7))


@pytest.mark.parametrize(("m", "width"), [(600_001, 1), (40_001, 17), (3, 200_001)])
def test_a_large_scatter_in_half_precision(rng, m, width):
    edges = samples.uniform(rng, m, 5, min(4 * m, 20_000))
    data, x = whole(rng, edges.nnz, "i1"), whole(rng, (5, width), "f2")
    a = sp.coo_array((data, edges[:2]), shape=edges.shape)
    assert_equal(so.matmul(a, x), a @ x.astype("f4"), "f2")


def test_stored_zero_times_infinity_is_nan(device):
    a = so.CSR([0, 1, 2, 2], [0, 1], [0.0, 2.0], shape=(3, 2))
    np.testing.assert_array_equal(device.mv(a, np.array([np.inf, 1.0])), [np.nan, 2, 0])


@pytest.mark.parametrize(("dtype", "expected"), [(np.float16, 5000), (ml_dtypes.bfloat16, 4992)])
@pytest.mark.parametrize("format", FORMATS)
def test_half_precision_is_summed_in_float32(device, format, dtype, expected):
    a = samples.Edges(np.zeros(5000, int), np.arange(5000), (1, 5000)).matrix(format, np.ones(5000, dtype))
    assert device.mv(a, np.ones(5000, dtype)).tolist() == [expected]
    assert device.matmul(a, np.ones((5000, 3), dtype)).tolist() == [[expected] * 3]


@pytest.mark.parametrize(
    ("values", "operand", "result"),
    [
        ("float32", "float64", "float64"),
        ("float64", "float32", "float64"),
        ("float16", ml_dtypes.bfloat16, "float32"),
        ("int8", "float16", "float16"),
        ("int32", "float32", "float64"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
        ("bool", "bool", "int64"),
        ("uint8", "int16", "int64"),
    ],
)
def test_dtypes_promote(device, values, operand, result):
    a = device.put(so.CSR([0, 2], [0, 1], np.ones(2, values), shape=(1, 2)))
    for dtype, expected in [(operand, result), (values, values), (operand, result)]:
        expected = "int64" if np.dtype(expected).kind in "iub" else expected
        assert_equal(device.mv(a, np.ones(2, dtype)), np.array([2]), expected)


def test_integer_products_are_exact_beyond_53_bits(device):
    a = so.CSR([0, 2], [0, 1], np.array([2**31 + 1, 3]), shape=(1, 2))
    assert device.mv(a, np.array([2**31 + 1, 1])).tolist() == [(2**31 + 1) ** 2 + 3]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_operands_of_any_layout(rng, dtype):
    edges, data, a = case(rng, samples.uniform(rng, 90, 70, 500), "csr", dtype)
    matrices = [a, *map(a.with_data, samples.disguises(data))] + ([] if dtype == "float16" else [a.to_scipy().tocsc()])
    for shape in [(70,), (70, 1), (70, 37), (2, 70, 5)]:
        x = whole(rng, shape, dtype)
        expected = edges.times(data, x[:, None])[:, 0] if x.ndim == 1 else edges.times(data, x)
        for matrix in matrices:
            for layout in (x, *samples.disguises(x), x.tolist()):
                result = so.matmul(matrix, layout)
                assert_equal(result, expected, result.dtype if isinstance(layout, list) else dtype)
    stretched = np.broadcast_to(whole(rng, 9, dtype), (70, 9))
    assert_equal(a @ stretched, edges.times(data, stretched), dtype)


@pytest.mark.parametrize("shape", [(40,), (40, 6)])
@pytest.mark.parametrize("format", FORMATS)
def test_out_may_be_strided_or_overlap_the_operand(rng, format, shape):
    a = case(rng, samples.uniform(rng, 40, 40, 300), format, "f8")[2]
    for matrix in (a, a.to_scipy()):
        x = whole(rng, shape, "f8")
        expected = a.toarray() @ x
        memory = np.concatenate([x, x])
        for source, out in [(x, np.empty(shape)), (x, np.empty((80, *shape[1:]))[::-2]), (memory[:40], memory[7:47])]:
            assert so.matmul(matrix, source, out=out) is out
            assert_equal(out, expected, "f8")
        assert_equal(so.matmul(matrix, x, out=x), expected, "f8")
        x, out = whole(rng, shape[::-1], "f8"), np.empty(shape[::-1])
        assert_equal(so.matmul(x, matrix, out=out), x @ a.toarray(), "f8")


def test_out_may_be_the_shared_values():
    data = np.array([2.0, 3.0, 4.0])
    a = so.CSR([0, 0, 1, 3], [0, 1, 2], data, shape=(3, 3), copy=False)
    assert so.mv(a, np.ones(3)).tolist() == [0, 2, 7]
    assert so.mv(a, np.ones(3), out=data).tolist() == [0, 2, 7]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "complex64"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_same_bits_with_any_threads(rng, same_bits_with_any_threads, structure, dtype):
    edges = structure(rng, 3000, 900, 70_000).ordered_for("csr")
    data = rng.standard_normal(edges.nnz).astype(dtype)
    for shape in [(900,), (900, 20)]:
        x = rng.standard_normal(shape).astype(dtype)
        a = edges.matrix("csr", data)
        first = same_bits_with_any_threads(lambda x=x: edges.matrix("csr", data) @ x)
        for _ in range(4):
            assert (a @ x).tobytes() == first.tobytes()
        for format in FORMATS if dtype != "float16" else ():
            foreign = a.to_scipy().asformat(format)
            same_bits_with_any_threads(lambda m=foreign, x=x: so.matmul(m, x))


def test_a_call_allocates_little_beside_its_result(rng):
    a = samples.uniform(rng, 2000, 2000, 400_000).matrix("coo", np.ones(400_000)).to_scipy().tocsr()
    x = np.ones((2000, 64))
    for matrix in (so.asparse(a), a, a.T):
        so.matmul(matrix, x)
        tracemalloc.start()
        size = so.matmul(matrix, x).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert size <= peak < 1.1 * size


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: so.mv(a, np.ones(2)), ValueError, r"vec must have shape \(3,\)"),
        (lambda a: so.mv(a, np.ones((3, 1))), ValueError, r"vec must have shape \(3,\)"),
        (lambda a: so.mv(np.ones((2, 3)), np.ones(3)), TypeError, "x must be a sparse matrix"),
        (lambda a: so.mv(a, ["a", "b", "c"]), TypeError, "vec must be an array of"),
        (lambda a: so.mv(a, np.ma.ones(3)), TypeError, "masked array"),
        (lambda a: so.matmul(a, np.ones((2, 3))), ValueError, "y must have 3 rows"),
        (lambda a: so.matmul(np.ones((2, 3)), a), ValueError, "x must have 2 columns"),
        (lambda a: so.matmul(a, 2.0), ValueError, "y must have 3 rows"),
        (lambda a: so.matmul(np.ones(2), np.ones(2)), TypeError, "one of x and y must be sparse"),
        (lambda a: so.mv(a, np.ones(3), out=np.ones(3)), ValueError, "out must have the result's shape"),
        (lambda a: so.mv(a, np.ones(3), out=np.ones(2, "f4")), TypeError, "out must have the result's dtype"),
        (lambda a: so.mv(a, np.ones(3), out=[0.0, 0.0]), TypeError, "out must be an array"),
        (lambda a: so.mv(a, np.ones(3), out=np.frombuffer(bytes(16))), ValueError, "out must be writable"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    a = so.CSR([0, 1, 3], [2, 0, 1], [5.0, 6.0, 7.0], shape=(2, 3))
    so.mv(a, np.ones(3))
    for matrix in (a, a.to_scipy()):
        with pytest.raises(error, match=message):
            call(matrix)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("format", FORMATS)
def test_out_may_be_the_indices_of_a_scipy_matrix(rng, format, index_dtype):
    n = 500
    for which in (0, 1):
        a = samples.Edges(np.arange(n), rng.permutation(n), (n, n)).ordered_for(format)
        a = a.matrix(format, np.ones(n), index_dtype).to_scipy().astype(f"f{np.dtype(index_dtype).itemsize}")
        arrays = [each.astype(index_dtype) for each in (a.coords if format == "coo" else (a.indptr, a.indices))]
        if format == "coo":
            a.coords = tuple(arrays)
        else:
            a.indptr, a.indices = arrays
        x = whole(rng, (n, 1), a.dtype)
        expected = a @ x
        assert_equal(so.matmul(a, x, out=arrays[which][-n:, None].view(a.dtype)), expected, a.dtype)


@pytest.mark.parametrize("width", [1, 2])
def test_a_repeated_product_of_a_strided_operand_has_the_same_bits(rng, width):
    a = samples.uniform(rng, 9, 1000, 900).matrix("coo", rng.standard_normal(900))
    x = rng.standard_normal((1000, 4))[:, :width]
    assert (a @ x).tobytes() == (a @ x).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(
    ("m", "n", "nnz", "spread"),
    [
        (300, 40_000, 150_000, 1),  # Bands that fit L1.
        (3000, 200_000, 120_000, 1),  # Bands for 16-bit offsets.
        (3000, 3_000_000, 9000, 1),  # Full indices.
        (3000, 17_000_000, 40_000, 0.002),  # Too many columns for bands, until each window's span is known.
    ],
)
def test_a_prepared_mv_with_many_columns(rng, same_bits_with_any_threads, m, n, nnz, spread, is_sorted, dtype):
    row, col = np.sort(rng.integers(m, size=nnz)), n - 1 - rng.integers(int(n * spread), size=nnz)
    edges = samples.Edges(row, col[np.lexsort((col, row))] if is_sorted else col, (m, n))
    data, x = whole(rng, nnz, dtype), np.zeros(n, dtype)
    x[col] = whole(rng, nnz, dtype)
    a = edges.matrix("csr", data)
    for spoilt in ([], [0, *col[:3]]):
        x[spoilt] = np.inf
        with np.errstate(invalid="ignore"):
            expected = np.bincount(row, data.astype("f8") * x[edges.col], m)
        assert_equal(a @ x, expected, dtype)
    x[col] = rng.random(nnz, np.float32)
    same_bits_with_any_threads(lambda: edges.matrix("csr", data) @ x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nnz", [3000, 8000], ids=["read as it is", "read often enough to copy"])
def test_results_do_not_depend_on_alignment(rng, nnz, dtype):
    edges = samples.uniform(rng, 200, 200, nnz).ordered_for("csr")
    data = rng.random(edges.nnz).astype(dtype)
    a = edges.matrix("csr", data)
    for width in (9, 16, 32, 48, 64, 100, 128, 224):
        x = rng.random((200, width)).astype(dtype)
        memory = np.full(x.size + 48, np.nan, dtype)
        results = []
        for start in range(16, 32):
            moved = memory[start : start + x.size].reshape(x.shape)
            moved[...] = x
            sampled = so.masked_matmul(x, moved.T, a).data
            results.append([a @ moved, sampled, *(so.gspmm(a, "copy_lhs", r, moved, None) for r in ("mean", "min"))])
        samples.assert_close(results[0][0], edges.times(data, x), dtype)
        for other in results[1:]:
            np.testing.assert_equal(other, results[0])


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint32", "int64"])
@pytest.mark.parametrize("block", [(1, 1), (2, 3), (4, 4), (9, 16), (40, 30)])
def test_integer_blocks_times_a_vector(rng, block, dtype):
    is_stored = rng.random((1200 // block[0], 20)) < rng.choice([0, 0.1, 1], (1200 // block[0], 1))
    is_stored[: len(is_stored) // 10] = False
    dense = np.kron(is_stored, np.ones(block, bool)) * rng.integers(2**31, size=(len(is_stored) * block[0], 1))
    dense = (dense * rng.integers(1, 3, dense.shape[1])).astype(dtype)
    x = whole(rng, dense.shape[1], "int32")
    assert_equal(so.mv(sp.bsr_array(dense, blocksize=block), x), dense.astype("int64") @ x, "int64")


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("format", ["csc", "coo"])
@pytest.mark.parametrize(("width", "columns"), [(2, 900), (3, 60_000), (8, 900), (16, 60_000)])
def test_threads_that_share_a_copy_of_a_narrow_result_keep_its_bits(
    rng, same_bits_with_any_threads, width, columns, format, dtype
):
    """There are few entries for each row, and so few copies. Two rows have sums long enough to be carried."""
    rows = np.where(rng.random(150_000) < 0.2, rng.choice([7, 9000], 150_000), rng.integers(12_000, size=150_000))
    a = sp.coo_array((rng.random(150_000).astype(dtype), (rows, rng.integers(columns, size=150_000)))).asformat(format)
    x = rng.random((a.shape[1], width)).astype(dtype)
    np.testing.assert_allclose(same_bits_with_any_threads(lambda: so.matmul(a, x)), a.astype("c16") @ x, rtol=2e-5)
