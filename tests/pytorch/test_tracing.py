"""Patterns as tensors: matrices made in traced code, and exported programs."""

import subprocess
import sys

import pytest
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients, every_function, graph, leaf
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import sparseops as so

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def random_inputs(nodes, edges):
    return torch.randint(nodes, (2, edges)), leaf(edges), leaf(nodes, 3)


def layer(edges, p, x):
    a = so.COO(edges[0], edges[1], p, shape=(x.shape[0], x.shape[0]))
    return cases.product(a, x) + so.gspmm(a, "copy_lhs", "mean", x, None)


def plain_layer(edges, p, x):
    ones = torch.zeros(len(x), len(x), dtype=x.dtype).index_put(tuple(edges), torch.ones_like(p), accumulate=True)
    weights = torch.zeros_like(ones).index_put(tuple(edges), p, accumulate=True)
    return weights @ x + ones.T @ x / ones.sum(0).clamp(min=1)[:, None]


class Layer(torch.nn.Module):
    def forward(self, edges, p, x):
        return layer(edges, p, x)


def test_a_matrix_made_in_compiled_code_follows_edges_of_any_size():
    run = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_gradients(run, plain_layer, random_inputs(6, 20))
    with torch.compiler.set_stance("fail_on_recompile"):
        for nodes, edges in [(6, 20), (11, 31)]:
            assert_same_gradients(run, plain_layer, random_inputs(nodes, edges))
        edges, p, x = random_inputs(6, 20)
        edges[1, 3] = 6
        with pytest.raises(ValueError, match=r"col\[3\] is 6"):
            run(edges, p, x)


@pytest.mark.parametrize("kind", [so.CSR, so.CSC])
def test_compressed_matrices_can_be_made_in_compiled_code(kind):
    a = graph(form=kind.__name__.lower())

    def product(indptr, indices, p, x):
        return cases.product(x, kind(indptr, indices, p, shape=a.shape))

    inputs = torch.tensor(a.indptr), torch.tensor(a.indices), leaf(7), leaf(2, 4)
    assert_same_gradients(torch.compile(product, fullgraph=True, backend="aot_eager"), product, inputs)


@pytest.mark.parametrize("trace", [lambda f, inputs: make_fx(f)(*inputs), torch.jit.trace])
def test_a_trace_follows_its_edges(trace):
    traced, inputs = trace(layer, random_inputs(6, 20)), random_inputs(6, 20)
    assert_close(traced(*inputs), plain_layer(*inputs))


@pytest.mark.parametrize("use", [so.COO.tocsr, so.COO.to_scipy, lambda a: a.row, lambda a: a @ [1.0] * 6])
def test_a_trace_refuses_what_would_freeze_its_edges(use):
    with pytest.raises(NotImplementedError, match="outside the traced code"):
        torch.jit.trace(lambda edges: use(so.COO(edges[0], edges[1], shape=(6, 6))), torch.randint(6, (2, 9)))


@pytest.mark.parametrize("use", [so.asparse, lambda dense: graph().with_data(dense[0]).toarray()])
def test_a_trace_refuses_what_would_freeze_its_values(use):
    with pytest.raises(NotImplementedError, match="outside the traced code"):
        torch.jit.trace(use, torch.rand(2, 7))


def test_a_trace_follows_a_sparse_tensor():
    first, second, x = torch.eye(3).to_sparse_csr(), torch.eye(3).flip(0).to_sparse_csr(), torch.arange(3.0)

    def product(indptr, indices, values, x):
        return so.mv(torch.sparse_csr_tensor(indptr, indices, values, (3, 3), check_invariants=True), x)

    def parts(a):
        return a.crow_indices(), a.col_indices(), a.values(), x

    assert torch.jit.trace(product, parts(first))(*parts(second)).tolist() == [2, 1, 0]


class Held(torch.nn.Module):
    """One pattern in a buffer, and one in a matrix that owns its values."""

    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.tensor([cases.ROWS, cases.COLUMNS]))
        self.p, self.fixed = torch.nn.Parameter(leaf(7)), so.asparse(graph().with_data(leaf(7).detach()))

    def forward(self, x, y):
        g = so.COO(self.edges[0], self.edges[1], shape=cases.SHAPE)
        return every_function(g, self.p, x + cases.product(self.fixed, y), y)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_gradients(strict):
    model, inputs = Held(), (leaf(4, 3), leaf(5, 3))
    assert_same_gradients(export(model, inputs, strict=strict).module(), model, (leaf(4, 3), leaf(5, 3)))


def test_exported_programs_run_in_a_new_process(tmp_path):
    nodes, edges = Dim("nodes"), Dim("edges")
    programs = [
        (Layer(), random_inputs(6, 20), ({1: edges}, {0: edges}, {0: nodes}), random_inputs(9, 14)),
        (Held(), (leaf(4, 3), leaf(5, 3)), None, (leaf(4, 3), leaf(5, 3))),
    ]
    for number, (model, example, sizes, inputs) in enumerate(programs):
        torch.export.save(export(model, example, dynamic_shapes=sizes), tmp_path / f"{number}.pt2")
        torch.save((inputs, model(*inputs).detach()), tmp_path / f"{number}.pt")
    script = """
import torch, sparseops.nn
for number in range(2):
    inputs, expected = torch.load(f"{number}.pt")
    torch.testing.assert_close(torch.export.load(f"{number}.pt2").module()(*inputs), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="PyTorch has the tag from 2.8")
def test_no_operator_may_be_captured_in_a_cuda_graph():
    so.maximum(torch.ones(1), 0)
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("sparseops::")]
    assert {"sparseops::mv", "sparseops::checked_pattern"} <= set(names)
    for name in names:
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.sparseops, name.partition("::")[2]).default.tags


def test_an_exported_program_refuses_tangents():
    inputs = random_inputs(6, 20)
    program, (edges, p, x) = export(Layer(), inputs).module(), (each.detach() for each in inputs)
    with pytest.raises((NotImplementedError, RuntimeError)):
        torch.func.jvp(lambda x: program(edges, p, x), (x,), (x,))


def exports_captured_tensors(strict):
    """Whether PyTorch can export a module that reads a tensor from its closure, which 2.6 cannot in strict mode."""
    captured = [torch.ones(2)]

    class Sum(torch.nn.Module):
        def forward(self, x):
            return x + captured[0]

    try:
        export(Sum(), (torch.ones(2),), strict=strict)
    except torch._dynamo.exc.UserError:
        return False
    return True


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_follows_uncounted_edits_to_its_constants_and_its_matrix_does_not(strict):
    if not exports_captured_tensors(strict):
        pytest.skip("this PyTorch cannot export a tensor from a closure")
    size = 1000
    a, x = so.COO(torch.arange(size), torch.arange(size), torch.ones(size), shape=(size, size)), torch.rand(size)

    class Product(torch.nn.Module):
        def forward(self, x):
            return so.mv(a, x)

    program = export(Product(), (x,), strict=strict)
    run = program.module()
    assert_close(run(x), x)
    for constant in program.constants.values():
        constant.data[1] = 7
    expected = x.clone()
    expected[1], expected[7] = 0, 8 * x[7]
    assert_close(run(x), expected)
    assert_close(torch.compile(Product(), backend="eager")(x), x)
