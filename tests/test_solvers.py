"""SciPy's solvers, given our matrices as they are. The expected values come from dense LAPACK routines."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.sparse import linalg

import sparseops as so

N = 60


@pytest.fixture(params=["csr", "csc", "coo"])
def ours(request):
    return lambda dense: so.asparse(scipy.sparse.coo_array(dense).asformat(request.param))


@pytest.fixture(params=[np.float64, np.complex128])
def general(request, rng):
    parts = rng.normal(size=(2, N, N)) * (rng.random((N, N)) < 0.1)
    return parts[0] + (1j * parts[1] if request.param is np.complex128 else 0) + np.diag(np.arange(N) + 20.0)


@pytest.fixture
def hermitian(general):
    return general + general.conj().T


def test_the_operator_has_an_adjoint(ours, general, rng):
    dense = general[:40]
    operator = linalg.aslinearoperator(ours(dense))
    assert (operator.shape, operator.dtype) == (dense.shape, dense.dtype)
    for columns in [(), (1,), (3,)]:
        x, y = (rng.random((size, *columns)) + 1j * rng.random((size, *columns)) for size in (N, 40))
        assert_allclose(operator @ x, dense @ x)
        assert_allclose(operator.H @ y, dense.conj().T @ y)
        assert_allclose(operator.T @ y, dense.T @ y)
    assert_allclose(ours(dense).rmatvec(y[:, 0].tolist()), dense.conj().T @ y[:, 0])


def test_cg_with_a_preconditioner(ours, hermitian):
    x, info = linalg.cg(ours(hermitian), np.ones(N), M=ours(np.diag(1 / hermitian.diagonal())), rtol=1e-12)
    assert info == 0
    assert_allclose(x, np.linalg.solve(hermitian, np.ones(N)), rtol=1e-8)


@pytest.mark.parametrize("solve", [linalg.gmres, linalg.bicg, linalg.bicgstab])
def test_solvers_for_general_matrices(ours, general, solve):
    x, info = solve(ours(general), np.ones(N), rtol=1e-12)
    assert info == 0
    assert_allclose(x, np.linalg.solve(general, np.ones(N)), rtol=1e-8)


def test_eigsh(ours, hermitian):
    values = linalg.eigsh(ours(hermitian), 3, v0=np.ones(N), return_eigenvectors=False)
    assert_allclose(np.sort(values), np.linalg.eigvalsh(hermitian)[-3:])


@pytest.mark.parametrize("shape", [(N, 40), (40, N)])
def test_svds(ours, general, shape):
    dense = general[: shape[0], : shape[1]]
    u, s, vh = linalg.svds(ours(dense), 3, v0=np.ones(40))
    assert_allclose(np.sort(s), np.linalg.svdvals(dense)[2::-1])
    assert_allclose(dense @ vh.conj().T, u * s, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The problem size")
@pytest.mark.parametrize("count", [2, 20])  # For many vectors it asks for the whole matrix.
def test_lobpcg(ours, hermitian, rng, count):
    values, _ = linalg.lobpcg(ours(hermitian), rng.random((N, count)).astype(hermitian.dtype), tol=1e-6, maxiter=300)
    assert_allclose(np.sort(values), np.linalg.eigvalsh(hermitian)[-count:])


@pytest.mark.parametrize("dtype", [None, np.int32, np.float32])
def test_patterns_and_other_dtypes(rng, dtype):
    upper = rng.random((N, N)) < 0.1
    dense = (upper | upper.T | np.eye(N, dtype=bool)).astype(float)
    a = so.COO(*dense.nonzero(), None if dtype is None else np.ones(int(dense.sum()), dtype), shape=(N, N))
    largest = np.linalg.eigvalsh(dense)[-1:]
    assert_allclose(linalg.eigsh(a, 1, v0=np.ones(N))[0], largest, rtol=1e-5)
    assert_allclose(linalg.svds(a, 1, v0=np.ones(N))[1], largest, rtol=1e-5)
    assert_allclose(linalg.lobpcg(a, np.ones((N, 1)), tol=1e-4, maxiter=100)[0], largest, rtol=1e-5)
    assert_allclose(dense @ linalg.gmres(a, np.ones(N), restart=N, rtol=1e-9)[0], np.ones(N), rtol=1e-6)


def test_expm_multiply(ours, general, rng):
    a, b = -ours(general) / 40, rng.random((N, 2))
    expected = scipy.linalg.expm(-general / 40) @ b
    assert_allclose(linalg.expm_multiply(a, b), expected)
    assert_allclose(linalg.expm_multiply(a, b[:, 0], 0, 1, 3)[-1], expected[:, 0])
    assert_allclose(linalg.expm_multiply(linalg.aslinearoperator(a), b, traceA=a.trace()), expected)


def test_a_large_dense_difference_names_the_sparse_way():
    a = so.COO([0], [0], [True], shape=(6000, 6000))
    with pytest.warns(RuntimeWarning, match="aslinearoperator"):
        assert (a - np.broadcast_to(np.int8(1), a.shape))[0, :2].tolist() == [0, -1]


@pytest.mark.skipif(not hasattr(linalg, "funm_multiply_krylov"), reason="needs SciPy 1.17")
def test_funm_multiply_krylov(ours, general):
    result = linalg.funm_multiply_krylov(scipy.linalg.expm, ours(general), np.ones(N), t=-0.02, rtol=1e-10)
    assert_allclose(result, scipy.linalg.expm(-0.02 * general) @ np.ones(N))
