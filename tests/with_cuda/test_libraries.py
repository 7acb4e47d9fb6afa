"""Other libraries' CUDA arrays: read in place, answered in kind, and ordered with their streams."""

import weakref

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from with_cuda.imitated_cupy import imitate_cupy_sparse
from with_cuda.imitations import DLPack, Interface, OldDLPack, Untouchable

import sparseops as so
from sparseops._adapters.dense import as_dense
from sparseops._backends.cuda.memory import from_host

pytestmark = pytest.mark.cuda

DENSE = np.random.default_rng(0).integers(0, 4, (6, 6)).astype(np.float32)
X = np.arange(24, dtype=np.float32).reshape(6, 4)


def gpu(array):
    return so.to_device(array, "cuda")


def host(array):
    return so.to_device(array, "cpu")


@pytest.fixture
def matrix():
    return so.asparse(scipy.sparse.csr_array(DENSE)).to("cuda")


def read_on(cuda, stream, array):
    """An array's values as work on that stream sees them."""
    dense = as_dense(array, "array")
    start, end = dense.extent()
    raw = np.empty(end - start, np.uint8)
    cuda.memcpy_dtoh_async(raw, start, stream)
    stream.synchronize()
    return np.ndarray(dense.shape, dense.dtype, raw, dense.pointer - start, dense.strides)


class TestGPUArray:
    @pytest.mark.parametrize("index", [np.s_[::-1], np.s_[:, 1:3], np.s_[:, ::-2], np.s_[:, 2]])
    def test_slices_are_read_in_place(self, matrix, index):
        view = gpu(X)[index]
        assert as_dense(view, "view").pointer == view.ptr
        np.testing.assert_array_equal(host(matrix @ view), DENSE @ X[index])

    @pytest.mark.parametrize("dtype", [">f4", ">c8", ">i2"])
    def test_unaligned_and_byte_swapped_input_and_output(self, matrix, dtype):
        def shifted(values):
            memory = gpu(np.frombuffer(b"\0" + values.tobytes(), np.uint8))
            return type(memory)(values.shape, values.dtype, base=memory, gpudata=memory.ptr + 1)

        values = (X + 1j * X[::-1] if "c" in dtype else X).astype(dtype)
        expected = DENSE @ values
        out = shifted(np.zeros(X.shape, expected.dtype.newbyteorder()))
        so.matmul(matrix, shifted(values), out=out)
        np.testing.assert_array_equal(host(out), expected)


class TestArrayInterface:
    def test_result_is_a_gpuarray(self, matrix):
        x = gpu(X)
        result = matrix @ Interface(x, strides=None)
        assert type(result) is type(x)
        np.testing.assert_array_equal(host(result), DENSE @ X)

    def test_work_is_ordered_after_and_before_the_producers_stream(self, cuda, stream, matrix):
        x, out = gpu(np.zeros_like(X)), gpu(np.zeros_like(X))
        cuda.Context.synchronize()
        cuda.memcpy_htod_async(x.ptr, X, stream)
        so.matmul(matrix, Interface(x, stream=stream.handle), out=Interface(out, stream=stream.handle))
        np.testing.assert_array_equal(read_on(cuda, stream, out), DENSE @ X)

    @pytest.mark.parametrize(
        ("changes", "error", "message"),
        [
            ({"mask": object()}, TypeError, "masked"),
            ({"stream": 0}, TypeError, "stream"),
            ({"strides": (4,)}, TypeError, "strides"),
            ({"typestr": "nonsense"}, TypeError, "malformed"),
            ({"typestr": "<V2"}, TypeError, "must be an array of"),
            ({"data": (X.ctypes.data, False)}, ValueError, "not CUDA memory"),
        ],
    )
    def test_bad_description_is_refused(self, matrix, changes, error, message):
        with pytest.raises(error, match=message):
            matrix @ Interface(gpu(X), **changes)

    def test_read_only_output_is_refused(self, matrix):
        out = gpu(X)
        with pytest.raises(ValueError, match="read-only"):
            so.matmul(matrix, gpu(X), out=Interface(out, data=(out.ptr, True)))


class TestDLPack:
    @pytest.mark.parametrize("producer", [DLPack, OldDLPack])
    def test_strided_array_is_asked_for_on_the_default_stream(self, matrix, producer):
        x = producer(np.asarray(Untouchable(gpu(X)))[::-1, 1:])
        np.testing.assert_array_equal(host(matrix @ x), DENSE @ X[::-1, 1:])
        assert set(x.streams) == {1}

    def test_bfloat16(self, matrix):
        torch = pytest.importorskip("torch")
        bits = np.asarray(Untouchable(gpu(X.astype(ml_dtypes.bfloat16).view(np.int16))))
        np.testing.assert_array_equal(host(matrix @ DLPack(torch.from_numpy(bits).view(torch.bfloat16))), DENSE @ X)

    def test_read_only_output_is_refused(self, matrix):
        out = np.asarray(Untouchable(gpu(X)))
        out.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            so.matmul(matrix, gpu(X), out=DLPack(out))

    @pytest.mark.stand_in
    def test_array_is_given_back_once_the_kernel_has_run_and_no_sooner(self, matrix, pooled):
        x = DLPack(np.asarray(Untouchable(gpu(X))))
        exporter, result = weakref.ref(x.exporter), matrix @ x
        del x
        assert exporter() is not None
        host(result)
        assert exporter() is None


@pytest.mark.parametrize("put", ["torch", "cupy"], indirect=True)
class TestImitatedLibraries:
    def test_result_is_of_the_same_kind_and_ordered_with_the_current_stream(self, cuda, stream, matrix, put):
        x = put(np.zeros_like(X.T, order="C"))
        cuda.Context.synchronize()
        cuda.memcpy_htod_async(as_dense(x, "x").pointer, X.T.copy(), stream)
        result = so.matmul(x, matrix)
        assert type(result) is type(x)
        np.testing.assert_array_equal(read_on(cuda, stream, result), X.T @ DENSE)

    def test_pool_memory_can_be_handed_to_the_library(self, cuda, stream, matrix, put):
        example = put(X)
        result = as_dense(example, "example").library.wrap(as_dense(matrix @ gpu(X), "product").T)
        assert type(result) is type(example)
        np.testing.assert_array_equal(read_on(cuda, stream, result), (DENSE @ X).T)

    def test_pool_memory_outlasts_the_work_that_the_library_queued_on_it(self, cuda, stream, put):
        copy, library = gpu(np.zeros_like(X)), as_dense(put(X), "example").library
        lent = library.wrap(from_host(X, "cuda:0"))
        cuda.memcpy_dtod_async(copy.ptr, as_dense(lent, "lent").pointer, X.nbytes, stream)
        del lent
        gpu(-X)
        np.testing.assert_array_equal(read_on(cuda, stream, copy), X)


@pytest.mark.parametrize("put", ["cupy"], indirect=True)
class TestCuPyMasks:
    BANDS = scipy.sparse.dia_array((DENSE[:3], [2, -3, 0]), shape=(6, 5))

    @pytest.mark.parametrize("format", ["dia", "csr", "coo"])
    def test_result_has_the_masks_class_and_entries(self, monkeypatch, put, format):
        mask = imitate_cupy_sparse(monkeypatch)(self.BANDS.asformat(format))
        result = so.masked_matmul(put(X), put(X[:5].T), mask)
        assert type(result) is type(mask)
        np.testing.assert_array_equal(result.get().toarray(), (X @ X[:5].T) * (self.BANDS.toarray() != 0))

    @pytest.mark.parametrize("format", ["dia", "csr", "coo"])
    @pytest.mark.parametrize(("dtype", "result"), [("i4", "int64"), ("?", "int64"), ("f2", "float16")])
    def test_dtype_that_cupy_cannot_hold_is_refused_with_a_remedy(self, monkeypatch, put, format, dtype, result):
        mask = imitate_cupy_sparse(monkeypatch)(self.BANDS.asformat(format))
        x, y = X.astype(dtype), X[:5].T.astype(dtype)
        with pytest.raises(TypeError, match=rf"cannot hold {result} values. Pass sparseops.asparse\(mask\)"):
            so.masked_matmul(put(x), put(y), mask)
        assert so.masked_matmul(put(x), put(y), so.asparse(mask)).dtype == result

    def test_integer_diagonals_are_refused(self, monkeypatch, put):
        with pytest.raises(TypeError, match="x has int32 diagonals"):
            so.mv(imitate_cupy_sparse(monkeypatch)(self.BANDS.astype("i4")), put(X[:5, 0]))


def test_sparse_times_sparse_has_the_values_of_its_operands_library(put):
    rows, columns = np.nonzero(DENSE)
    a = so.COO(put(rows.copy()), put(columns.copy()), put(DENSE[rows, columns]), shape=DENSE.shape)
    for product, expected in [(a @ a, DENSE @ DENSE), (so.masked_matmul(a, a, a), DENSE @ DENSE * (DENSE != 0))]:
        assert type(product.data) is type(a.data)
        np.testing.assert_array_equal(product.to_scipy().toarray(), expected)


@pytest.mark.parametrize("put", ["cupy"], indirect=True)
def test_a_product_of_cupy_matrices_is_one(monkeypatch, put):
    a = imitate_cupy_sparse(monkeypatch)(scipy.sparse.coo_array(DENSE))
    product = so.matmul(a, a)
    assert {type(each) for each in (product.data, product.indices, product.indptr)} == {type(a.data)}
    np.testing.assert_array_equal(product.get().toarray(), DENSE @ DENSE)


@pytest.mark.hardware
class TestRealLibraries:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_torch_on_a_side_stream(self, dtype):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("PyTorch was built without CUDA")
        with torch.cuda.stream(torch.cuda.Stream()):
            a, x = (torch.from_numpy(array).to("cuda", getattr(torch, dtype)) for array in (DENSE, X))
            matrix, late = so.asparse(a.to_sparse_coo()), torch.zeros_like(x)
            torch.cuda._sleep(10**8)
            assert torch.equal(so.matmul(matrix, late.copy_(x)), a @ x)

    def test_cupy_on_a_side_stream(self):
        cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
        with cupy.cuda.Stream(non_blocking=True):
            result = so.matmul(sparse.csr_matrix(cupy.asarray(DENSE)), cupy.asarray(X) + 1)
            assert isinstance(result, cupy.ndarray)
            np.testing.assert_array_equal(result.get(), DENSE @ (X + 1))

    def test_a_product_of_cupy_matrices(self):
        cupy, sparse = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse")
        product = so.matmul(*[sparse.csr_matrix(cupy.asarray(DENSE))] * 2)
        assert isinstance(product, sparse.csr_matrix)
        np.testing.assert_array_equal(product.toarray().get(), DENSE @ DENSE)
