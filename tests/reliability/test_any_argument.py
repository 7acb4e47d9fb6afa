"""Whatever it is given, a public function returns the right answer or raises a documented exception."""

import copy
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from reliability import oracle
from reliability.arguments import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    ODD_OBJECTS,
    WRITABLE_LAYOUTS,
    arrays,
    matrices,
    parts,
    sizes,
    spoilt,
    spoilt_indices,
)

import sparseops as so

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
# The examples are small as they come, and shrinking one would take minutes.
SEEDED = settings(derandomize=True, phases=[Phase.generate], deadline=None, suppress_health_check=list(HealthCheck))
DOCUMENTED = (TypeError, ValueError, ZeroDivisionError, MemoryError)
# One good call is followed by this many spoilt ones, which are much cheaper to draw.
SPOILT_CALLS = 4
ELEMENTWISE = {
    **dict.fromkeys(["maximum", "minimum"], (*FLOATS, *INTEGERS, "bool")),
    **dict.fromkeys(["remainder", "pow"], (*FLOATS, *INTEGERS, "complex64")),
    "floor_divide": FLOATS + INTEGERS,
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"], (*INTEGERS[:-1], "bool")),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], INTEGERS[:-1]),
}
features = st.lists(sizes, max_size=2).map(tuple)


def some_of(draw, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(draw(st.sampled_from([size, 1])) for size in shape[draw(st.integers(0, len(shape))) :])


def mv(draw, a):
    return {"x": a, "vec": draw(arrays(a.shape[1], NUMBERS))}


def matmul(draw, a):
    batch, width = draw(features), (draw(sizes),) * draw(st.booleans())
    if width and not batch and draw(st.booleans()):
        return {"x": a, "y": draw(matrices((a.shape[1], *width)))}
    if draw(st.booleans()):
        return {"x": draw(arrays((*batch, a.shape[0]), NUMBERS)), "y": a}
    return {"x": a, "y": draw(arrays((*batch * len(width), a.shape[1], *width), NUMBERS))}


def matmul_topk(draw, a):
    b = draw(matrices((a.shape[1], draw(sizes))))
    a, b = (so.asparse(each).with_data(draw(arrays(each.nnz, ["float32", "uint8"]))) for each in (a, b))
    return {"a": a, "b": b, "k": draw(sizes), "threshold": draw(st.sampled_from([None, 4, 6.5]))}


def addmm(draw, a):
    width, factors = (draw(sizes),) * draw(st.booleans()), st.sampled_from([0, 1.0, -2, np.float32(0.5)])
    if draw(st.booleans()):
        pair, shape = {"x": draw(arrays((*width, a.shape[0]), NUMBERS)), "y": a}, (*width, a.shape[1])
    else:
        pair, shape = {"x": a, "y": draw(arrays((a.shape[1], *width), NUMBERS))}, (a.shape[0], *width)
    return {"input": draw(arrays(some_of(draw, shape), NUMBERS)), **pair, "beta": draw(factors), "alpha": draw(factors)}


def masked_matmul(draw, a):
    depth, dtypes = (
        draw(sizes),
        NUMBERS if isinstance(a, (so.CSR, so.CSC, so.COO)) else ["float32", "int8", "complex64"],
    )
    return {"x": draw(arrays((a.shape[0], depth), dtypes)), "y": draw(arrays((depth, a.shape[1]), dtypes)), "mask": a}


def messages(draw, g, op, targets):
    shape, depth = draw(features), (draw(sizes),) * (op == "dot")
    lengths = ({"u": g.shape[0], "v": g.shape[1], "e": g.nnz}[target] for target in targets)
    lhs, rhs = (draw(arrays((length, *some_of(draw, shape), *depth), FLOATS)) for length in lengths)
    return {"g": g, "op": op, "lhs_data": lhs, "rhs_data": rhs}


def gsddmm(draw, g):
    op, (lhs, rhs) = draw(st.sampled_from([*oracle.MESSAGES, "dot"])), draw(st.text("uve", min_size=2, max_size=2))
    return messages(draw, g, op, (lhs, rhs)) | {"lhs_target": lhs, "rhs_target": rhs}


def gspmm(draw, g):
    op, reduction = (draw(st.sampled_from(list(options))) for options in (oracle.MESSAGES, oracle.REDUCTIONS))
    return messages(draw, g, op, "ue") | {"reduce_op": reduction}


def edge_softmax(draw, g):
    logits = draw(arrays((g.nnz, *draw(features)), FLOATS))
    return {"g": g, "logits": logits, "norm_by": draw(st.sampled_from(["dst", "src"]))}


def attention(draw, g):
    heads, depth = (draw(sizes),) * draw(st.booleans()), draw(sizes)
    return {
        "g": g,
        "query": draw(arrays((g.shape[1], *heads, depth), FLOATS)),
        "key": draw(arrays((g.shape[0], *heads, depth), FLOATS)),
        "value": draw(arrays((g.shape[0], *heads, draw(sizes)), FLOATS)),
        "scale": draw(st.sampled_from([None, 0.25, np.float32(-1)])),
        "bias": draw(st.none() | arrays(g.nnz, FLOATS) | arrays((g.nnz, *heads), FLOATS)),
    }


def scatter_softmax(draw, g):
    return {"src": draw(arrays((g.nnz, *draw(features)), FLOATS)), "index": oracle.entries_of(g)[1], "size": g.shape[1]}


def scatter(draw, g):
    return scatter_softmax(draw, g) | {"reduce": draw(st.sampled_from(list(oracle.REDUCTIONS)))}


def segment(draw, g):
    arguments = scatter(draw, g)
    return {"indptr": np.searchsorted(np.sort(arguments.pop("index")), range(arguments.pop("size") + 1)), **arguments}


def asparse(draw, a):
    return {"a": a}


def require_right_answer(result, expected):
    dtype = oracle.dtype_of(result)
    tolerance = 0 if dtype.kind in "iub" else {2: 2e-2, 4: 1e-4}.get(dtype.itemsize, 1e-6)
    result = oracle.asparse(result) if oracle.is_sparse(result) else oracle.dense(result)
    assert result.shape == np.shape(expected)
    result, expected = result.ravel(), oracle.dense(expected).ravel()
    # Which parts of an overflowing complex power are NaN depends on the method.
    comparable = np.isfinite(expected) | (dtype.kind != "c")
    np.testing.assert_allclose(result[comparable], expected[comparable], rtol=tolerance, atol=tolerance / 100)


def exercise(draw, function, reference, good, *, takes_out=False, spoil=lambda name, value: spoilt(value)):
    """The good arguments must work. With one of them spoilt, the call may also refuse, leaving `out` as it was."""

    def check(arguments, result):
        require_right_answer(result, reference(result, **{k: v for k, v in arguments.items() if k != "out"}))

    def attempt(arguments):
        out = arguments.get("out")
        before = np.asarray(out).tobytes() if isinstance(out, np.ndarray) else None
        try:
            returned = function(**arguments)
        except DOCUMENTED:
            assert before is None or np.asarray(out).tobytes() == before
        else:
            assert out is None or returned is out
            check(arguments, returned)

    result = function(**good)
    check(good, result)
    if takes_out and draw(st.booleans()):
        good = good | {"out": draw(st.sampled_from(WRITABLE_LAYOUTS))(np.zeros(result.shape, result.dtype))}
        check(good, function(**good))
    names = st.sampled_from(list(good))
    for name in draw(st.lists(names, min_size=SPOILT_CALLS, max_size=SPOILT_CALLS)):
        attempt(good | {name: draw(spoil(name, good[name]), label=name)})
    name = draw(names)
    for position, odd in enumerate(ODD_OBJECTS):
        note(f"{name} is ODD_OBJECTS[{position}]")
        attempt(good | {name: copy.deepcopy(odd) if name == "out" and hasattr(odd, "__dlpack__") else odd})


SPARSE = [mv, matmul, addmm, matmul_topk, masked_matmul, gsddmm, gspmm, edge_softmax, attention, asparse]
SPARSE += [scatter, segment, scatter_softmax]


@pytest.mark.parametrize("call", SPARSE)
@settings(SEEDED, max_examples=60)
@given(data=st.data())
def test_sparse_function(call, data):
    name, draw = call.__name__, data.draw
    good = call(draw, draw(matrices((draw(sizes), draw(sizes)))))

    def reference(result, **arguments):
        return getattr(oracle, name)(**arguments)

    exercise(draw, getattr(so, name), reference, good, takes_out=call in (mv, matmul, addmm))


@settings(SEEDED, max_examples=20)
@given(data=st.data())
def test_batches(data):
    draw, (count, m, n, k) = data.draw, (data.draw(sizes) for _ in range(4))
    items = [draw(matrices((m, n))) for _ in range(count or 1)]
    first = so.asparse(items[0])
    batch = so.stack(items) if draw(st.booleans()) else first.with_data(draw(arrays((count, first.nnz), NUMBERS)))
    x, y, z = (draw(arrays((len(batch), *shape), NUMBERS)) for shape in ((m, k), (n, k), (k, n)))
    calls = {
        "stack": {"matrices": items},
        "addmm": {"input": x, "x": batch, "y": y, "beta": 2, "alpha": 1},
        "masked_matmul": {"x": x, "y": z, "mask": batch},
    }
    for name, good in calls.items():
        exercise(
            draw,
            getattr(so, name),
            lambda result, name=name, **arguments: getattr(oracle, name)(**arguments),
            good,
            takes_out=name == "addmm",
            spoil=lambda _, value: spoilt(first if value is batch or value is items else value),
        )


@pytest.mark.parametrize("name", ELEMENTWISE)
@settings(SEEDED, max_examples=25)
@given(data=st.data())
def test_elementwise_function(name, data):
    draw, shape = data.draw, data.draw(st.lists(sizes, max_size=3))
    x, y = (draw(arrays(some_of(draw, shape), ELEMENTWISE[name])) for _ in "xy")
    good = {"x": x} if name == "bitwise_not" else {"x": x, "y": y, "axis": -1}
    if name.endswith("shift"):
        good["is_arithmetic"] = draw(st.booleans())

    def reference(result, **arguments):
        return oracle.elementwise(name, oracle.dtype_of(result), **arguments)

    exercise(draw, getattr(so, name), reference, good, takes_out=True)


@settings(SEEDED, max_examples=120)
@given(parts(), st.sampled_from(["tocsr", "tocoo", "to_scipy", "toarray"]), st.booleans(), st.data())
def test_constructors_and_conversions(given_parts, conversion, copied, data):
    kind, good = given_parts

    def convert(first, second, data, shape):
        matrix = getattr(so, kind.upper())(first, second, data, shape=shape, copy=copied)
        matrix = matrix.T.with_data(data).T.to("cpu")
        assert repr(matrix).startswith(f"<{kind.upper()} ")
        # A sum of True and True stays True.
        return getattr(matrix.with_data(np.ones(matrix.nnz)) if matrix.dtype == bool else matrix, conversion)()

    def reference(result, **arguments):
        row, col, values, shape = oracle.entries(kind, **arguments)
        is_bool = arguments["data"] is not None and oracle.array_of(arguments["data"]).dtype == bool
        return oracle.filled(row, col, np.ones(len(row)) if is_bool else values, shape)

    def spoil(name, value):
        return spoilt_indices(value) | spoilt(value) if name in ("first", "second") else spoilt(value)

    exercise(data.draw, convert, reference, good, spoil=spoil)


@settings(SEEDED, max_examples=20)
@given(st.data())
def test_to_device(data):
    def reference(result, array, device):
        assert device == "cpu"
        return oracle.dense(array)

    exercise(data.draw, so.to_device, reference, {"array": data.draw(arrays(3, NUMBERS)), "device": "cpu"})


@pytest.mark.usefixtures("two_threads")
def test_set_num_threads():
    for value in ODD_OBJECTS:
        before = so.get_num_threads()
        try:
            so.set_num_threads(value)
        except DOCUMENTED:
            assert so.get_num_threads() == before
        else:
            assert so.get_num_threads() == value


def test_accelerate():
    for value in ODD_OBJECTS:
        if not isinstance(value, int) or not 8 < value <= 1024:  # BLAS would start that many threads.
            with suppress(*DOCUMENTED):
                so.accelerate(blas_threads=value).undo()


def test_every_public_function_with_arguments_is_covered():
    others = {"CSR", "CSC", "COO", "Batch", "stack", "to_device", "set_num_threads", "accelerate"}
    without_arguments = {"__version__", "info", "get_num_threads", "cuda_available", "report"}
    assert {call.__name__ for call in SPARSE} | set(ELEMENTWISE) | others | without_arguments == set(so.__all__)
