"""The operators as torch.library sees them: opcheck, torch.compile, tracers and autocast."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, every_function, graph, leaf, product
from torch.fx.experimental.proxy_tensor import make_fx

import sparseops as so
import sparseops.nn  # Defines the operators.
from sparseops._integrations.torch.patterns import arguments_of

compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def samples(on):
    own = so.asparse(graph(on).with_data(leaf(7, on=on, dtype=torch.float32).detach()))
    g, new = arguments_of(own._pattern), partial(leaf, on=on)
    t, index = arguments_of(own._pattern.T), torch.tensor([0, 2, 2, 1], device=on)
    square, fixed = arguments_of((own @ own.T)._pattern), own._values.mirror
    return {
        "addmm": [(*g, new(7), new(5, 3), new(3), 2.0, 0.5)],
        "raddmm": [(*g, new(7), new(3, 4), None, 2.0, 0.5)],
        "batch_addmm": [(*g, new(2, 7), new(5, 3), new(3), 2, True, 2.0, 0.5)],
        "batch_raddmm": [(*g, new(7), new(2, 3, 4), None, 1, False, 0, 1)],
        "batch_masked_matmul": [(*g, new(2, 4, 3), new(3, 5), 2, True)],
        "spgemm": [(*g, *t, fixed, None, True)],
        "dense_spgemm": [(*g, *t, fixed, None)],
        "masked_spgemm": [(*g, *t, *square, new(7), new(7))],
        "matmul_topk": [(*g, *t, fixed, fixed, True, 2, None, False)],
        "scatter_softmax": [(new(4, 2), index, None)],
        "additive_weights": [(*g, new(4, 2, 3), new(5, 2, 3), new(7, 2, 3), new(2, 3), 0.2)],
        "tied_extreme": [(*g, new(4, 2), "max")],
        "mv": [(*g, None, new(5))],
        "matmul": [(*g, new(7), new(5, 3)), (*arguments_of(graph(on, "csc")._pattern), None, new(2, 5, 3))],
        "rmatmul": [(*g, own._values.mirror, new(2, 3, 4))],
        "masked_matmul": [(*g, new(4, 3), new(3, 5))],
        "gsddmm": [(*g, new(4, 2, 3), new(5, 3), "dot", "u", "v"), (*g, new(7), new(5, 2), "div", "e", "v")],
        "gspmm": [(*g, new(4, 2, 3), new(7, 2, 1), "mul", "mean"), (*g, new(4, 2), None, "copy_lhs", "max")],
        "edge_softmax": [(*g, new(7, 2))],
        "attention": [(*g, new(5, 2, 3), new(4, 2, 3), new(4, 2, 2), new(7), None)],
        "attention_gradients": [(*g, new(5, 3), new(4, 3), new(4, 2), new(7), new(5, 2), None, True)],
        "dropout_survivors": [(*g, torch.tensor(7, device=on), 3, 0.5)],
        "pow": [(new(3, 2).T, new(2), 0, None)],
        "maximum": [(None, new(3), -1, 1.0)],
        "checked_pattern": [(*g[:4], "coo", "")],
        "row_ids": [g],
        "row_starts": [g],
        "gspmm_argmax": [(*g, new(4, 2), new(7), "add", "min")],
        "scatter": [(new(4, 2), index, 4, "max", "narrow")],
        "segment": [(new(4), torch.tensor([0, 2, 2, 3], device=on), "mean", "none")],
    }


@pytest.mark.parametrize("name", samples("cpu"))
def test_opcheck(on, name):
    if (on, name) == ("cuda", "matmul_topk"):
        with pytest.raises(ValueError, match="runs on the CPU only"):
            torch.ops.sparseops.matmul_topk(*samples(on)[name][0])
        return
    for arguments in samples(on)[name]:
        results = torch.library.opcheck(getattr(torch.ops.sparseops, name).default, tuple(arguments))
        assert set(results.values()) == {"SUCCESS"}


def test_one_graph_serves_matrices_of_any_size_and_outlives_them(on, rng):
    run = compiled(every_function, dynamic=True)
    for rows, columns, entries in [(6, 9, 20), (11, 8, 31)]:
        ends = rng.integers(rows, size=entries), rng.integers(columns, size=entries)
        inputs = leaf(entries, on=on), leaf(rows, 3, on=on), leaf(columns, 3, on=on)

        def call(function, *inputs, ends=ends, shape=(rows, columns)):
            result = function(so.COO(*ends, shape=shape).to(on), *inputs)
            gc.collect(0)
            return result

        with torch.compiler.set_stance("default" if rows == 6 else "fail_on_recompile"):
            assert_same_gradients(partial(call, run), partial(call, every_function), inputs)


@pytest.mark.parametrize("fullgraph", [True, False])
def test_the_operator_keeps_its_sides_on_a_square_matrix(fullgraph):
    if fullgraph and not cases.COMPILES_OPERATOR:
        pytest.skip("@ breaks the graph before PyTorch 2.8")
    a = so.COO([0, 0, 2], [1, 2, 2], [1.0, 2.0, 3.0], shape=(3, 3))

    def products(a, x):
        return torch.stack([a @ x, x @ a, a.T @ x])

    dense, inputs = torch.tensor(a.toarray()), (leaf(3, 3),)
    assert_same_gradients(partial(compiled(products, fullgraph=fullgraph), a), partial(products, dense), inputs)
    assert_same_gradients(compiled(lambda x: so.gspmm(a, "mul", "sum", x, a.data)), dense.T.matmul, inputs)


def test_a_module_compiles_with_inductor(on):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.graph, self.weights = graph(on), torch.nn.Parameter(leaf(7, on=on))
            self.matrix = self.graph.with_data(self.weights)

        def forward(self, x):
            return so.gspmm(self.graph, "copy_lhs", "sum", product(self.matrix, x), None)

    layer = Layer()
    # Neither pass has a kernel to generate. The C++ compiler, and probing it, would take most of the time.
    run = torch.compile(layer, fullgraph=True, options={"cpp.vec_isa_ok": False})
    assert_same_gradients(lambda x, _: run(x), lambda x, _: layer(x), (leaf(5, 3, on=on), layer.weights))


def test_calls_without_gradients_compile_and_keep_numpys_dtypes():
    g, fixed = graph(), graph().with_data(np.arange(7, dtype=np.float32))

    def calls(n, x, out):
        so.floor_divide(n, 2, out=out)
        integers = [so.bitwise_not(n), so.bitwise_right_shift(n, 1, False), so.bitwise_xor(n, n), so.mv(g, n)]
        return *integers, so.remainder(n, x), so.pow(n, 0.5), product(fixed, x), so.minimum(x, np.ones(5)), out.clone()

    n, x = torch.arange(-2, 3, dtype=torch.int32), torch.rand(5) + 1
    got, expected = (f(n, x, torch.empty_like(n)) for f in (compiled(calls), calls))
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def test_a_matrix_made_in_compiled_code_breaks_the_graph_and_works():
    foreign, tensor = graph().to_scipy(), torch.ones(4, 5, dtype=torch.float64).to_sparse()

    def call(p, x):
        made = so.COO(torch.tensor(cases.ROWS), torch.tensor(cases.COLUMNS), p, shape=(4, 5))
        return made.tocsr() @ x + so.mv(foreign, x) + so.mv(tensor, x)

    assert_same_gradients(torch.compile(call, backend="aot_eager"), call, (leaf(7), leaf(5)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [lambda f, x: make_fx(f)(x), torch.jit.trace])
def test_tracers_record_the_call_and_not_its_result(trace):
    g, x, y = graph(), leaf(5).detach(), leaf(5).detach()
    torch.testing.assert_close(trace(lambda x: g @ x, x)(y), g @ y)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("wrap", [lambda f: f, compiled])
def test_autocast_narrows_products_and_attention(on, dtype, wrap):
    p, x, y = inputs = [leaf(*shape, on=on, dtype=torch.float32) for shape in [(7,), (4, 3), (5, 3)]]
    g = so.asparse(graph(on).with_data(p.detach()))

    def calls(p, x, y):
        narrowed = product(g, y), product(g.with_data(p), y), so.masked_matmul(x, y.T, g).data
        return *narrowed, so.attention(g, y, x, x, bias=p), so.edge_softmax(g, p), product(g, y.double())

    with torch.autocast(on, dtype):
        got = wrap(calls)(*inputs)
        assert (g @ y.detach()).dtype == dtype
    assert [each.dtype for each in got] == [dtype] * 4 + [torch.float32, torch.float64]
    gradients = (torch.autograd.grad(sum(r.float().square().sum() for r in rs), inputs) for rs in (got, calls(p, x, y)))
    torch.testing.assert_close(*gradients, rtol=0.03, atol=0.03)
