"""A matrix's small methods and copies: on the device, for each library's values, and with no context."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

import sparseops as so
from sparseops._adapters.dense import as_dense
from sparseops._backends.cuda import memory

pytestmark = pytest.mark.cuda

REAL, IMAGINARY = np.random.default_rng(0).integers(-1, 2, (2, 50, 60))
DENSE = (REAL + 1j * IMAGINARY).astype(np.complex64)


def host(array):
    return memory.to_host(as_dense(array, "array"))


def test_methods_give_numpys_values_in_the_values_library(put):
    dense = put(DENSE)
    a, x = so.asparse(dense), DENSE[:, 0]
    for result, expected in [
        (a.data, DENSE[DENSE != 0]),
        (a.sum(), DENSE.sum()),
        (a.sum(0), DENSE.sum(0)),
        (a.sum(1), DENSE.sum(1)),
        (a.diagonal(), DENSE.diagonal()),
        (a.T.trace(), DENSE.trace()),
        (a.rmatvec(put(x)), DENSE.conj().T @ x),
        ((-a.conj() * 2 / 4j).astype("c16").data, (-DENSE.conj() * 2 / 4j)[DENSE != 0].astype("c16")),
    ]:
        assert type(result) is type(dense)
        np.testing.assert_array_equal(host(result), expected, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_multiples_are_those_of_the_cpu(rng, dtype):
    values = (rng.standard_normal(40) * 100 + 1j * rng.standard_normal(40)) if dtype[0] == "c" else rng.random(40) * 100
    values = np.append(values, [0, np.inf, np.nan] if dtype[0] == "f" else [0, 0, 0]).astype(dtype)
    a = so.COO([0] * 43, range(43), values, shape=(1, 43))
    rounding = 4 * np.finfo(dtype).eps if dtype[0] == "c" else 0
    for change in (lambda m: m * True, lambda m: m * 127, lambda m: m / 3, lambda m: m / 0, lambda m: -(m * 3)):
        result, expected = change(a.to("cuda")).to("cpu").data, change(a).data
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result, expected, rounding) if rounding else np.testing.assert_equal(
            result, expected
        )
    for scalar in (0.3 - 2j, 1e30 + 2e29j):
        np.testing.assert_allclose((a.to("cuda") / scalar).to("cpu").data[:41], (a / scalar).data[:41], 1e-6)


@pytest.mark.stand_in
def test_sums_and_multiples_leave_their_arrays_on_the_device(pooled, host_waits):
    a = so.asparse(so.to_device(DENSE, "cuda"))
    before = host_waits()
    a.sum(0), a.sum(1), a.with_data(None).sum(1), (-a.conj() * 2 / 3).astype("c16")
    assert host_waits() == before


def test_nothing_needs_a_context():
    *_, last = so.info()["cuda"]["devices"]

    def work():
        a, values = so.asparse(so.to_device(DENSE, last)), so.to_device(np.repeat(DENSE[DENSE != 0], 2), last)[::2]
        twin = deepcopy(a.with_data(values))
        return twin.rmatvec(so.to_device(DENSE[:, 0], last)).get(), (twin * 2).sum().get()

    with ThreadPoolExecutor(1) as fresh:
        product, total = fresh.submit(work).result()
    np.testing.assert_array_equal(product, DENSE.conj().T @ DENSE[:, 0])
    assert total == 2 * DENSE.sum()


@pytest.mark.parametrize("is_pycudas_own", [False, True])
def test_deep_copy_follows_the_copy_of_its_shared_values(cuda, is_pycudas_own):
    import pycuda.gpuarray

    values = pycuda.gpuarray.to_gpu(np.ones(2)) if is_pycudas_own else so.to_device(np.ones(2), "cuda")
    a = so.COO([0, 0], [0, 1], shape=(1, 2)).to("cuda").with_data(values)
    twin, twin_values = deepcopy((a, values))
    twin_values.set(np.array([3.0, 4.0]))
    assert (a.sum().get(), twin.sum().get()) == (2, 7)
