import enum
import itertools
import subprocess
import sys

import graph_reference as reference
import ml_dtypes
import numpy as np
import pytest
import samples
from samples import FLOATS, FORMATS, assert_close, assert_equal, whole

import sparseops as so
from sparseops._ops.call import call
from sparseops._ops.messages import GSPMM_ARGMAX

MESSAGES = ("add", "sub", "mul", "div", "copy_lhs", "copy_rhs")
REDUCTIONS = ("sum", "mean", "max", "min")
FEATURES = [
    ((), ()),
    ((1,), (1,)),
    ((), (3,)),
    ((8,), (8,)),
    ((4,), (4,)),
    ((16,), (1,)),
    ((1,), (37,)),
    ((70,), (70,)),
    ((4, 16), (4, 1)),
    ((8, 8), (8, 1)),
    ((3, 5), (3, 1)),
    ((4, 16), (4, 16)),
    ((2, 1, 3), (4, 3)),
    ((5, 1), (1, 6)),
    ((2, 0), (2, 1)),
]
DOT_FEATURES = [((), ()), ((5,), (5,)), ((4, 16), (4, 16)), ((3, 8), (3, 8)), ((2, 1, 35), (4, 35)), ((2, 0), (2, 0))]


def operand(rng, edges, target, features, dtype):
    """An operand of powers of two, so that quotients are exact too."""
    length = {"u": edges.shape[0], "v": edges.shape[1], "e": edges.nnz}[target]
    return rng.choice([-4, -2, -1, 1, 2, 4], (length, *features)).astype(dtype)


def graph(rng, edges=None):
    format = FORMATS[rng.integers(3)]
    edges = (edges or samples.any_small(rng)).ordered_for(format)
    return edges, edges.matrix(format, None, rng.choice([np.int32, np.int64]))


def some(rng, device, cases):
    """All the cases on the CPU, and a sample on a GPU, whose stand-in is too slow for them all."""
    cases = list(cases)
    return cases if device.name == "cpu" else [cases[i] for i in rng.choice(len(cases), 5, replace=False)]


def test_recorded_dgl_results(shared):
    command = [sys.executable, shared / "reference/replay.py", shared / "reference/dgl.npz"]
    assert "295 of 295" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", [*MESSAGES, "dot"])
def test_gsddmm_equals_the_reference(device, rng, op, dtype):
    cases = itertools.product("uve", "uve", DOT_FEATURES if op == "dot" else FEATURES)
    for left, right, features in some(np.random.default_rng(list(op.encode())), device, cases):
        edges, g = graph(rng)
        lhs, rhs = operand(rng, edges, left, features[0], dtype), operand(rng, edges, right, features[1], dtype)
        expected = reference.gsddmm(edges, op, lhs, rhs, left, right)
        assert_equal(device.gsddmm(g, op, lhs, rhs, left, right), expected, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("depth", [2, 4, 8, 16, 32])
def test_dot_products_of_heads(rng, depth, dtype):
    for heads, nnz in itertools.product((2, 3, 4, 8, 12, 16), (15, 16, 37, 1203)):
        edges, g = graph(rng, samples.uniform(rng, 50, 60, nnz))
        lhs, rhs = (operand(rng, edges, target, (heads, depth), dtype) for target in "uv")
        assert_equal(so.gsddmm(g, "dot", lhs, rhs), reference.gsddmm(edges, "dot", lhs, rhs), dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", MESSAGES)
def test_gspmm_equals_the_reference(device, rng, op, dtype):
    cases = itertools.product(REDUCTIONS, FEATURES)
    for reduce_op, features in some(np.random.default_rng(list(op.encode())), device, cases):
        edges, g = graph(rng)
        lhs, rhs = operand(rng, edges, "u", features[0], dtype), operand(rng, edges, "e", features[1], dtype)
        check = assert_close if reduce_op == "mean" else assert_equal
        check(device.gspmm(g, op, reduce_op, lhs, rhs), reference.gspmm(edges, op, reduce_op, lhs, rhs), dtype)


@pytest.mark.parametrize("reduce_op", REDUCTIONS)
@pytest.mark.parametrize("op", ["copy_lhs", "copy_rhs", "mul", "sub"])
def test_a_node_that_holds_most_edges(device, rng, op, reduce_op):
    edges, g = graph(rng, samples.with_hubs(rng, *((6000, 500, 12_000) if device.name == "cpu" else (90, 40, 2500))))
    for features in [((), ()), ((2, 16), (2, 1))]:
        lhs, rhs = operand(rng, edges, "u", features[0], "f4"), operand(rng, edges, "e", features[1], "f4")
        assert_close(device.gspmm(g, op, reduce_op, lhs, rhs), reference.gspmm(edges, op, reduce_op, lhs, rhs), "f4")


@pytest.mark.parametrize("features", [(4,), (8,), (16,), (4, 16)])
def test_results_beyond_the_cache(rng, features):
    edges, g = graph(rng, samples.uniform(rng, 40_000, 70_000, 5_000_000 // np.prod(features)))
    lhs, rhs = operand(rng, edges, "u", features, "f4"), operand(rng, edges, "v", features, "f4")
    a, b = lhs[edges.row], rhs[edges.col]
    assert np.array_equal(so.gsddmm(g, "sub", lhs, rhs), a - b)
    assert np.array_equal(so.gsddmm(g, "dot", lhs, rhs), (a * b).sum(-1, keepdims=True))
    expected = g.to_scipy().T @ lhs.reshape(40_000, -1)
    assert np.array_equal(so.gspmm(g, "copy_lhs", "sum", lhs, None).reshape(70_000, -1), expected)


@pytest.mark.parametrize("reduce_op", ["max", "min"])
@pytest.mark.parametrize("op", ["copy_lhs", "add"])
@pytest.mark.parametrize("width", [1, 5, 64])
def test_nan_and_infinity_pass_through_extremes(device, rng, width, op, reduce_op):
    edges, g = graph(rng, samples.with_hubs(rng, 40, 60, 400))
    lhs = rng.choice([np.nan, np.inf, -np.inf, 1, -2], (40, width), p=[0.03, 0.3, 0.3, 0.2, 0.17]).astype("f4")
    rhs = whole(rng, (400, width), "f4")
    assert_equal(device.gspmm(g, op, reduce_op, lhs, rhs), reference.gspmm(edges, op, reduce_op, lhs, rhs), "f4")


@pytest.mark.parametrize("reduce_op", ["max", "min"])
@pytest.mark.parametrize("op", ["copy_lhs", "mul"])
def test_the_first_best_edge_wins(rng, op, reduce_op):
    edges, g = graph(rng, samples.with_hubs(rng, 300, 4000, 9000))
    lhs, rhs = whole(rng, (300, 19), "f4", limit=400), whole(rng, (9000, 19), "f4")
    result, winners = call(GSPMM_ARGMAX, (g._pattern,), (lhs, rhs), (op, reduce_op))
    is_best = reference.gsddmm(edges, op, lhs, rhs, "u", "e") == result[edges.col]
    numbers = np.where(is_best, np.arange(1.0, 9001)[:, None], np.inf)
    assert np.array_equal(winners, reference.reduce(edges.col, 4000, "min", numbers) - 1)


def test_weighted_sum_is_the_transposed_product(device, rng):
    edges = samples.uniform(rng, 20, 30, 150)
    a, x = edges.matrix("coo", whole(rng, 150, "f8")), whole(rng, (20, 7), "f8")
    assert np.array_equal(device.gspmm(a, "mul", "sum", x, a.data), a.toarray().T @ x)


def test_bfloat16_dot_is_summed_in_float32(device):
    ones = np.ones((1, 1000), ml_dtypes.bfloat16)
    assert device.gsddmm(so.COO([0], [0], shape=(1, 1)), "dot", ones, ones).tolist() == [[1000]]


@pytest.mark.parametrize("format", FORMATS)
def test_any_layout_mixed_dtypes_and_scipy_graphs(rng, format):
    edges = samples.uniform(rng, 20, 30, 150).ordered_for(format)
    lhs, rhs = whole(rng, (20, 2, 9), "f4"), whole(rng, (150, 2, 1), "f8")
    for g in (edges.matrix(format), edges.matrix(format).to_scipy()):
        for a, b in zip(samples.disguises(lhs), samples.disguises(rhs), strict=True):
            assert_equal(so.gsddmm(g, "mul", a, b, "u", "e"), reference.gsddmm(edges, "mul", a, b, "u", "e"), "f8")
            assert_equal(so.gspmm(g, "mul", "sum", a, b), reference.gspmm(edges, "mul", "sum", a, b), "f8")


@pytest.mark.parametrize("op", ["copy_lhs", "mul", "div"])
def test_same_bits_with_any_threads(rng, same_bits_with_any_threads, op):
    _, g = graph(rng, samples.with_hubs(rng, 2000, 2000, 40_000))
    lhs, rhs = rng.standard_normal((2000, 2, 16), "f4"), rng.standard_normal((40_000, 2, 1), "f4")
    same_bits_with_any_threads(lambda: so.gsddmm(g, op, lhs, rhs, "u", "e"))
    same_bits_with_any_threads(lambda: so.gsddmm(g, "dot", lhs, lhs))
    for reduce_op in REDUCTIONS:
        same_bits_with_any_threads(lambda r=reduce_op: so.gspmm(g, op, r, lhs, rhs))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("gsddmm", ("pow", (2,), (3,)), "op must be one of 'add', .*'dot', but it is 'pow'"),
        ("gsddmm", ("add", (2,), (3,), "u", "w"), "rhs_target must be one of 'u', 'v', 'e'"),
        ("gsddmm", ("add", (3,), (3,)), "lhs_data must have length 2 .* each source"),
        ("gsddmm", ("add", (2,), (3,), "u", "e"), "rhs_data must have length 4 .* each edge"),
        ("gsddmm", ("add", (2, 4), (3, 5)), "do not broadcast: .* equal or 1"),
        ("gsddmm", ("dot", (2, 4), (3, 1)), "dot needs equal last axes"),
        ("gspmm", ("dot", "sum", (2,), (4,)), "op must be one of 'add', .*'copy_rhs', but"),
        ("gspmm", ("add", "prod", (2,), (4,)), "reduce_op must be one of 'sum', 'mean', 'max', 'min'"),
        ("gspmm", ("add", "sum", (), (4,)), "lhs_data must have length 2"),
    ],
)
def test_errors_say_what_is_allowed(device, function, arguments, message):
    g = so.COO([0, 0, 1, 1], [0, 1, 2, 2], shape=(2, 3))
    with pytest.raises(ValueError, match=message):
        getattr(device, function)(g, *(np.ones(a) if isinstance(a, tuple) else a for a in arguments))


def test_integer_features_are_refused(device):
    with pytest.raises(TypeError, match=r"lhs_data and rhs_data to be float16, .* int64"):
        device.gspmm(so.COO([0], [0], shape=(1, 1)), "copy_lhs", "sum", np.ones(1, "i8"), None)


@pytest.mark.parametrize("kind", [np.str_, lambda name: enum.Enum("Option", {"ONLY": name}, type=str).ONLY])
def test_options_may_be_any_kind_of_string(device, kind):
    g, x = so.COO([0, 1, 1], [1, 0, 1], shape=(2, 2)), np.array([10.0, 20.0])
    assert device.gsddmm(g, kind("sub"), x, x, kind("u"), kind("v")).tolist() == [-10, 10, 0]
    assert device.gspmm(g, kind("copy_lhs"), kind("mean"), x, None).tolist() == [20, 15]
    assert device.edge_softmax(g, np.ones(3), norm_by=kind("src")).tolist() == [1, 0.5, 0.5]
