"""Every shipped kernel, launched on a small input and compared with the CPU. It is the first thing to run on a GPU."""

import re
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from devices import Device

import sparseops as so
from sparseops._cuda.runtime import CUBINS
from sparseops._ops.argmax import SPREAD_TO_ARGMAX, SUM_FROM_ARGMAX
from sparseops._ops.attention import ATTENTION_GRADIENTS
from sparseops._ops.gnn import ADDITIVE_GRADIENTS, ADDITIVE_WEIGHTS, SUM_AT_TIES
from sparseops._ops.groups import SCATTER_ADD
from sparseops._ops.masked_attention import DROPOUT_SURVIVORS

pytestmark = pytest.mark.cuda

FLOATS = [np.dtype(each) for each in ("f2", ml_dtypes.bfloat16, "f4", "f8")]
COMPLEXES = [np.dtype("c8"), np.dtype("c16")]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
PRODUCTS = [*FLOATS, *COMPLEXES, np.dtype("i8")]
# One width is moved an item at a time, and the other in vectors.
WIDTHS = (3, 8)
# By the bytes of a real number.
TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-11}
N, NNZ = 24, 400
# Unsorted, with duplicates. Row 0 and column 0 are long enough to be cut, and the last of each is empty.
ROW, COL = np.random.default_rng(0).integers(0, N - 1, (2, NNZ)) * (np.arange(2 * NNZ).reshape(NNZ, 2).T % 4 % 3 > 0)
GRAPH = so.COO(ROW, COL, shape=(N, N))
PATTERN = [GRAPH._pattern]

CASES = {}


def case(function):
    """Registers the calls that launch all kernels of the module with the function's name."""
    CASES[function.__name__] = function
    return function


def numbers(dtype, *shape):
    """Operands that are the same on each device, and whole, so that products are exact."""
    values = np.random.default_rng(shape).integers(1, 4, (2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)


@case
def copy(device):
    a = GRAPH.with_data(numbers("f4", NNZ))
    yield device.matmul(a, numbers("f4", N, 16)[:, ::2])
    yield device.matmul(a, numbers("f4", 16, N).T)
    yield device.matmul(a, numbers("i2", N, 3))


@case
def pattern(device):
    row, col = np.random.default_rng(0).integers(0, 5000, (2, 5000))
    a = device.get(so.COO(*map(device.put, (row, col)), shape=(5000, 5000)).tocsr())
    yield from (a.indptr, a.indices, device.CSR(a.indptr, a.indices, shape=a.shape).indptr)
    yield device.asparse(numbers("f4", 70, 90) // 2).indices
    yield device.scatter(numbers("f4", NNZ), ROW)
    yield device.call(SCATTER_ADD, [], (numbers("f4", NNZ, 2), ROW), (N,))


@case
def entries(device):
    a = device.put(so.asparse(GRAPH.with_data(numbers("f4", NNZ))))
    yield from map(device.get, ((a * 3).data, a.sum(), a.diagonal()))


@case
def mv(device):
    long = so.COO(np.tile(ROW, 10), np.tile(COL, 10), shape=(N, N))
    for dtype in PRODUCTS:
        a, x = long.with_data(numbers(dtype, long.nnz)), numbers(dtype, N)
        yield from (device.mv(a, x), device.addmm(x, a, x, 3, 2))


@case
def matmul(device):
    for dtype, width in product(PRODUCTS, WIDTHS):
        a, x = GRAPH.with_data(numbers(dtype, NNZ)), numbers(dtype, N, width)
        yield from (device.matmul(a, x), device.addmm(x[0], a, x, 3, 2))


@case
def masked_matmul(device):
    for dtype, width in product(PRODUCTS, WIDTHS):
        yield device.masked_matmul(numbers(dtype, N, width), numbers(dtype, width, N), GRAPH).data


@case
def spgemm(device):
    sparse = so.asparse(np.eye(N) + np.eye(N, k=3))
    for dtype in PRODUCTS:
        a = GRAPH.with_data(numbers(dtype, NNZ))
        yield device.masked_matmul(a, sparse.astype(dtype), sparse).data
    yield from (device.matmul(a, a).data, device.matmul(a, a, out=np.empty((N, N), a.dtype)))
    # Dot products of these long rows and columns would seldom meet, so the whole product is searched.
    apart = np.kron(np.ones((N, N)), [1, 0])
    yield device.masked_matmul(*map(so.asparse, (apart, 1 - apart.T + np.eye(2 * N, N), np.ones((N, N))))).data


@case
def gsddmm(device):
    for dtype, width in product(FLOATS, WIDTHS):
        yield device.gsddmm(GRAPH, "sub", numbers(dtype, N, width), numbers(dtype, NNZ, width), "v", "e")


@case
def gspmm(device):
    messages = [("add", 3, 3), ("add", 8, 8), ("copy_lhs", 8, 8), ("mul", 8, 1), ("mul", 8, 8)]
    for dtype, reduce, (op, width, edge_width) in product(FLOATS, ("sum", "max"), messages):
        yield device.gspmm(GRAPH, op, reduce, numbers(dtype, N, width), numbers(dtype, NNZ, edge_width))


@case
def edge_softmax(device):
    yield from (device.edge_softmax(GRAPH, numbers(dtype, NNZ, 2)) for dtype in FLOATS)


@case
def groups(device):
    most, first = so.scatter(numbers("f4", NNZ, 3), COL, size=N, reduce="max", return_index=True)
    yield device.call(SPREAD_TO_ARGMAX, [], (most, COL, first))
    yield device.scatter(numbers("i4", NNZ, 3), ROW)
    for dtype in FLOATS:
        yield device.scatter(numbers(dtype, NNZ, 3), ROW, reduce="logsumexp")
        yield device.call(SUM_FROM_ARGMAX, PATTERN, (most.astype(dtype), first))


@case
def fused_attention(device):
    for dtype, width in product(FLOATS, WIDTHS):
        query, key, value, grad = numbers(dtype, 4, N, 2, width)
        yield device.attention(GRAPH, query, key, value, scale=0.125)
        yield from device.call(ATTENTION_GRADIENTS, PATTERN, (query, key, value, None, grad), (0.125, True))
    yield device.call(DROPOUT_SURVIVORS, PATTERN, (np.array(7),), (3, 0.5))


@case
def gnn(device):
    for dtype in FLOATS[2:]:
        key, query = numbers(dtype, 2, N, 2, 3)
        operands = key, -query, None, numbers(dtype, 2, 3)
        yield (weights := device.call(ADDITIVE_WEIGHTS, PATTERN, operands, (0.25,)))
        yield from device.call(ADDITIVE_GRADIENTS, PATTERN, (*operands, weights, numbers(dtype, NNZ, 2)), (0.25,))
        yield device.call(SUM_AT_TIES, PATTERN, (key, query, None))


@case
def elementwise(device):
    for dtype in (*INTEGERS, *FLOATS, *COMPLEXES):
        yield device.pow(numbers(dtype, 9, 40), numbers(dtype, 40))
    yield device.bitwise_xor(numbers("i1", 9, 40) > 1, numbers("i1", 40) > 2)


def shipped_kernels():
    kernels = {}
    for ptx in CUBINS.glob("*.ptx"):
        kernels[ptx.name.partition(".")[0]] = set(re.findall(r"\.entry (\w+)", ptx.read_text()))
    return kernels


def test_each_module_has_a_case():
    assert shipped_kernels().keys() == CASES.keys()


@pytest.mark.parametrize("module", CASES)
def test_kernels_agree_with_the_cpu(launches, module):
    for found, expected in zip(CASES[module](Device("cuda")), CASES[module](Device("cpu")), strict=True):
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(found, expected)
        else:
            tolerance = TOLERANCES[expected.real.itemsize]
            np.testing.assert_allclose(found.astype("c16"), expected.astype("c16"), tolerance, tolerance)
    assert shipped_kernels()[module] - set(launches) == set()
