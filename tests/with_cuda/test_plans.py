"""Launch plans: a repeated call is cheap, gives the general path's bits, and is never stale."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from with_cuda import imitated_cupy, imitations

import sparseops as so
from sparseops._adapters.dense import as_dense
from sparseops._backends.cuda import fast_path, memory
from sparseops._ops import argmax, attention, call, gnn, groups, masked_attention

pytestmark = pytest.mark.cuda

N = 24
# Row 0 and column 0 are long enough to be cut.
ROW, COL = np.random.default_rng(0).integers(0, N, (2, 500)) * (np.arange(1000).reshape(500, 2).T % 4 % 3 > 0)
VALUES = np.random.default_rng(1).integers(1, 4, ROW.size).astype(np.float32)
DENSE = scipy.sparse.coo_array((VALUES, (ROW, COL)), shape=(N, N)).toarray()
VECTOR, ROWS, HEADS, EDGES = (N,), (N, 8), (N, 2, 4), (ROW.size, 2)

# A function of a matrix and of arrays with those shapes. Those called "integer ..." get int32.
CALLS = {
    "mv": (so.mv, VECTOR),
    "mv into out": (lambda a, x, out: so.mv(a, x, out=out), VECTOR, VECTOR),
    "matmul": (so.matmul, ROWS),
    "matmul in place": (lambda a, x: so.matmul(a, x, out=x), ROWS),
    "matmul from the left": (lambda a, x: so.matmul(x, a), (3, N)),
    "addmm": (lambda a, x, bias: so.addmm(bias, a, x, 0.5, 2.0), ROWS, (8,)),
    "addmm of a scalar": (lambda a, x: so.addmm(1.5, a, x), ROWS),
    "addmm in place": (lambda a, x, y: so.addmm(y, a, x, out=y), VECTOR, VECTOR),
    "masked_matmul": (lambda a, x, y: so.masked_matmul(x, y, a), ROWS, (8, N)),
    "gspmm": (lambda a, x, w: so.gspmm(a, "mul", "sum", x, w), HEADS, (*EDGES, 1)),
    "gspmm max": (lambda a, x, w: so.gspmm(a, "add", "max", x, w), HEADS, (*EDGES, 1)),
    "gsddmm": (lambda a, x, y: so.gsddmm(a, "dot", x, y), HEADS, HEADS),
    "edge_softmax": (lambda a, x: so.edge_softmax(a, x, norm_by="src"), EDGES),
    "attention": (lambda a, q, k, v, b: so.attention(a, q, k, v, scale=0.5, bias=b), HEADS, HEADS, HEADS, EDGES),
    "maximum": (lambda a, x, y: so.maximum(x, y, axis=0), ROWS, VECTOR),
    "pow into out": (lambda a, x, out: so.pow(x, 2.5, out=out), ROWS, ROWS),
    "integer shift": (lambda a, x, y: so.bitwise_right_shift(x, y, False), ROWS, ROWS),
    "integer remainder": (lambda a, x, y: so.remainder(x, y), ROWS, ROWS),
    "integer quotient in place": (lambda a, x, y: so.floor_divide(x, y, out=x), ROWS, ROWS),
}


def gpu(array):
    return so.to_device(array, "cuda")


def host(array):
    return memory.to_host(as_dense(array.data if isinstance(array, so.COO) else array, "array"))


def arrays_for(name, rng):
    dtype = np.int32 if name.startswith("integer") else np.float32
    return [rng.uniform(1, 9, shape).astype(dtype) for shape in CALLS[name][1:]]


def is_hiding_from_the_compiler(frame):
    """Whether a frame is one that PyTorch adds to each call, once some test has loaded its compiler."""
    own, callers = (each.f_globals.get("__name__", "") for each in (frame, frame.f_back))
    return own.startswith("torch.") and "torch._dynamo.eval_frame" in (own, callers)


def python_calls(function, *arguments):
    """Call `function`, and return its result and the Python functions that ran below it.

    Those with which imitations stand in for compiled code are left out.
    """
    names, hidden, their_blocks = [], [], set()

    def note(frame, event, _):
        name, file = frame.f_code.co_qualname, frame.f_code.co_filename
        if event == "return" and hidden == [frame]:
            hidden.clear()
        elif event != "call" or file == __file__ or is_hiding_from_the_compiler(frame):
            return
        elif hidden:
            their_blocks.update([id(frame.f_locals["self"])] if name == "Block.__init__" else [])
        elif file in (imitations.__file__, imitated_cupy.__file__):
            hidden.append(frame)
        elif name != "Block.__del__" or id(frame.f_locals["self"]) not in their_blocks:
            names.append(name)

    gc.disable()
    sys.setprofile(note)
    try:
        return function(*arguments), names
    finally:
        sys.setprofile(None)
        gc.enable()


def is_planned(function, *arguments):
    return "_checked" not in python_calls(function, *arguments)[1]


@pytest.fixture
def a(monkeypatch):
    monkeypatch.setattr(fast_path, "_without_pattern", {})
    return so.COO(ROW, COL, VALUES, shape=(N, N)).to("cuda")


@pytest.mark.parametrize("name", CALLS)
def test_second_call_is_cheap_and_has_the_general_paths_bits(rng, monkeypatch, a, put, name):
    function, arrays = CALLS[name][0], arrays_for(name, rng)
    first, second, third = ([*map(put, each)] for each in (arrays_for(name, rng), arrays, arrays))
    function(a, *first)
    result, names = python_calls(function, a, *second)
    assert len(names) <= 30, " ".join(names)
    monkeypatch.setattr(call, "FAST_PATHS", [])
    expected = function(a, *third)
    assert host(result).tobytes() == host(expected).tobytes()
    if name != "masked_matmul":
        ours, theirs = as_dense(result, "result"), as_dense(expected, "expected")
        assert type(result) is type(expected)
        assert (ours.shape, ours.strides, ours.dtype) == (theirs.shape, theirs.strides, theirs.dtype)


# An operation, whether it takes the pattern, its options, and its operands: shapes, or (shape, limit) for integers.
PLANES, GROUPED = (2, N, 4), [(200, 3), ((200,), N)]
RECORDS = [
    (groups.SCATTER, False, (N, "max", "int64"), *GROUPED),
    (groups.SEGMENT, False, ("logsumexp", "none"), (200, 3), ((3,), 201)),
    (groups.SCATTER_ADD, False, (N,), *GROUPED),
    (argmax.SPREAD_TO_ARGMAX, False, (), ROWS, ((9,), N), (ROWS, 9)),
    (argmax.SUM_FROM_ARGMAX, True, (), ROWS, (ROWS, ROW.size)),
    (gnn.ADDITIVE_WEIGHTS, True, (0.2,), HEADS, HEADS, None, HEADS[1:]),
    (gnn.ADDITIVE_GRADIENTS, True, (0.2,), HEADS, HEADS, None, HEADS[1:], EDGES, EDGES),
    (attention.ATTENTION_GRADIENTS, True, (None, False), HEADS, HEADS, HEADS, None, HEADS),
    (masked_attention.MASKED_ATTENTION.sparse, True, (None, 0.5), PLANES, PLANES, PLANES, ((), 2**62)),
    (
        masked_attention.MASKED_ATTENTION_GRADIENTS.sparse,
        True,
        (None, 0.0),
        *[PLANES] * 3,
        None,
        PLANES,
        (2, N, 2),
        PLANES,
    ),
]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record[0].name)
def test_what_training_calls_has_a_plan_that_reads_new_data(rng, monkeypatch, pooled, a, record):
    """The first call may fill a cache, and only the second be recorded."""
    operation, has_pattern, options, *shapes = record

    def operand(shape):
        if not isinstance(shape[0], tuple):
            return gpu(rng.random(shape, np.float32))
        values = np.asarray(rng.integers(shape[1], size=shape[0]))
        return gpu(np.sort(values) if operation is groups.SEGMENT else values)

    def run(operands):
        results = call.call(operation, [a._pattern] * has_pattern, operands, options)
        return results if operation.results > 1 else [results]

    first, second = ([each and operand(each) for each in shapes] for _ in range(2))
    run(first), run(first)
    results, names = python_calls(run, second)
    assert "_checked" not in names
    monkeypatch.setattr(call, "FAST_PATHS", [])
    assert [host(each).tobytes() for each in results] == [host(each).tobytes() for each in run(second)]


def test_other_layouts_and_dtypes_get_plans_of_their_own(rng, a):
    wide, bytes_of = rng.integers(-3, 4, (N, 16)).astype(np.float32), gpu(np.zeros(N * 32 + 16, np.uint8))
    x = gpu(wide)
    for _ in range(2):
        for index in np.s_[:, :8], np.s_[:, 1:9], np.s_[:, ::2], np.s_[::-1, :8], np.s_[:, :4], np.s_[:, 0]:
            np.testing.assert_array_equal((a @ x[index]).get(), DENSE @ wide[index])
            np.testing.assert_array_equal((a.T @ x[index]).get(), DENSE.T @ wide[index])
        for dtype in ("<f4", ">f4", "<i4"):
            y = type(x)((N, 8), dtype, base=bytes_of, gpudata=bytes_of.ptr)
            y.set(wide[:, :8].astype(dtype))
            np.testing.assert_array_equal((a @ y).get(), DENSE @ wide[:, :8])
    assert is_planned(so.matmul, a, x[:, 1:9])


def test_scalars_and_options_that_compare_equal_are_told_apart(a):
    x, counts = gpu(np.full(3, -1.0)), a.astype("i8")
    for _ in range(2):
        for zero in (0.0, -0.0, np.float64(-0.0), np.float64(0.0)):
            assert np.signbit(so.maximum(x, zero).get()).tolist() == [np.signbit(zero)] * 3
        for one in (True, 1, 1.0, np.int16(1), np.uint16(1)):
            assert so.maximum(gpu(np.zeros(3, bool)), one).dtype == np.maximum(np.zeros(3, bool), one).dtype
        for alpha, dtype in [(2, "i8"), (2 + 0j, "c16"), (2.5, "f8")]:
            result = so.addmm(0, counts, gpu(np.ones(N, int)), alpha=alpha).get()
            np.testing.assert_array_equal(result, (alpha * DENSE.sum(1)).astype(dtype), strict=True)


@pytest.mark.parametrize("format", ["tocoo", "tocsr"])
def test_values_are_those_of_the_matrix_at_hand(a, format):
    a, x = getattr(a, format)(), gpu(np.ones(N, np.float32))
    values = a.data
    shared, counts = a.with_data(values), np.bincount(ROW, minlength=N)
    for factor in (2, 3, 4):
        values.set(a.data.get() * factor)
        for matrix, sums in [(a, 1), (shared, factor), (a * -factor, -factor), (a.with_data(a.data), 1)]:
            np.testing.assert_array_equal(so.mv(matrix, x).get(), sums * DENSE.sum(1))
        np.testing.assert_array_equal(so.mv(a.with_data(None), x).get(), counts)
    assert is_planned(so.mv, shared, x)
    values.shape = (3,)
    with pytest.raises(ValueError, match="a value for each entry"):
        so.mv(shared, x)


@pytest.mark.parametrize("function", [so.mv, lambda a, x, out: so.remainder(x, 5, out=out)])
def test_out_may_overlap_wherever_it_did_not_before(rng, a, function):
    for shift in (2 * N, 4, 0, -N, 4 - N, N, N - 4, 0, 2 * N):
        values = rng.integers(-9, 9, 4 * N).astype(np.float32)
        expected, both = function(a, gpu(values[N : 2 * N]), out=None).get(), gpu(values)
        out = both[N + shift : 2 * N + shift]
        assert function(a, both[N : 2 * N], out=out) is out
        values[N + shift : 2 * N + shift] = expected
        np.testing.assert_array_equal(both.get(), values)


def test_checks_of_the_data_are_made_on_every_call(a):
    x, ones, zeros = (gpu(np.full(9, each)) for each in (7, 1, 0))
    for out in (None, x):
        so.floor_divide(x, ones, out=out)
        with pytest.raises(ZeroDivisionError):
            so.floor_divide(x, zeros, out=out)
        assert x.get().tolist() == [7] * 9
    rows = gpu(np.ones(9))
    assert [so.scatter(rows, index, size=2).get().tolist() for index in (ones, zeros)] == [[0, 9], [9, 0]]
    with pytest.raises(ValueError, match="must be below size"):
        so.scatter(rows, x, size=2)
    assert [so.scatter(rows, index).shape for index in (ones, zeros, x)] == [(2,), (1,), (8,)]


@pytest.mark.stand_in
def test_another_device_is_another_call(a):
    x, far = gpu(np.ones(N)), so.to_device(np.ones(N), "cuda:1")
    for _ in range(2):
        assert [as_dense(so.maximum(each, 2), "result").device for each in (x, far)] == ["cuda:0", "cuda:1"]
    so.mv(a, x)
    with pytest.raises(ValueError, match="vec is on cuda:1"):
        so.mv(a, far)


def test_pycudas_own_arrays_have_plans_too(cuda, pooled, a):
    import pycuda.gpuarray

    x, out = (pycuda.gpuarray.to_gpu(np.ones(N, np.float32)) for _ in range(2))
    so.mv(a, x, out=out)
    x.set(np.full(N, 2, np.float32))
    _, names = python_calls(lambda: so.mv(a, x, out=out))
    assert len(names) <= 30, " ".join(names)
    np.testing.assert_array_equal(out.get(), 2 * DENSE.sum(1))


@pytest.mark.parametrize("put", ["torch", "cupy"], indirect=True)
def test_planned_call_is_ordered_with_the_current_stream(cuda, stream, a, put):
    x, out = put(np.zeros(N, np.float32)), put(np.zeros(N, np.float32))
    so.mv(a, x, out=out)
    cuda.Context.synchronize()
    cuda.memcpy_htod_async(as_dense(x, "x").pointer, np.ones(N, np.float32), stream)
    assert is_planned(lambda: so.mv(a, x, out=out))
    cuda.memcpy_dtoh_async(seen := np.empty(N, np.float32), as_dense(out, "out").pointer, stream)
    stream.synchronize()
    np.testing.assert_array_equal(seen, DENSE.sum(1))


@pytest.mark.parametrize("put", ["torch"], indirect=True)
def test_plan_hides_nothing_from_pytorch(a, put):
    x, out = put(np.full(N, 1j, np.complex64)), put(np.zeros(N, np.complex64))
    so.mv(a, x, out=out), so.mv(a, x)
    version = out._version
    so.mv(a, x, out=out)
    assert out._version > version
    assert so.mv(a, x.requires_grad_()).requires_grad
    assert fast_path._locate(None, (), (x._conj(),), (), None, None) is None


def test_plan_keeps_nothing_alive(put):
    def memory_of(array):
        return weakref.ref(getattr(array, "base", None) or array)

    a = so.COO(ROW, COL, VALUES, shape=(N, N)).to("cuda")
    arrays = [put(VALUES), put(np.ones(ROWS, np.float32)), put(np.ones(ROWS, np.float32))]
    for _ in range(2):
        shared, x, out = a.with_data(arrays[0]), *arrays[1:3]
        arrays += shared @ x, a @ x, so.maximum(x, out), so.matmul(shared, x, out=out)
    indices, values = weakref.ref(a._pattern.groups(0).indptr.memory), weakref.ref(a._values.array.memory)
    held, a = [*map(memory_of, arrays), values], a.with_data(None)
    del arrays, shared, x, out
    assert [each for each in held if each() is not None] == []
    del a
    assert indices() is None


def test_threads_share_plans(rng, a, pooled):
    rows = rng.integers(-3, 4, (64, *ROWS)).astype(np.float32)
    interval, arrays = sys.getswitchinterval(), [*map(gpu, rows)]
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda x: so.maximum(a.T @ x, x), arrays))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal([each.get() for each in results], np.maximum(DENSE.T @ rows, rows))
