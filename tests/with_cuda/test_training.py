"""Gradient rules, sparseops.nn and sparseops.pyg on CUDA tensors, against plain PyTorch and PyG."""

import os
from functools import partial
from random import Random

import pytest

import sparseops as so

torch = pytest.importorskip("torch")

from pytorch import cases  # noqa: E402
from pytorch.cases import assert_same_gradients, leaf  # noqa: E402

import sparseops._integrations.torch.routes  # noqa: E402  It registers all operations.
import sparseops.nn  # noqa: E402

REDUCTIONS = ("sum", "mean", "max", "min", "logsumexp")


def grouped(x, index, size, reduce):
    name = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    groups = [x[index == j] for j in range(size)]
    return torch.stack([getattr(each, name if len(each) or name == "logsumexp" else "sum")(0) for each in groups])


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_the_backward_pass_of_scatter_and_segment_never_waits(on, never_waiting, reduce):
    x, index = leaf(7, 3, on=on), torch.tensor([3, 0, 3, 1, 0, 3, 1], device=on)
    in_segments, indptr = torch.tensor([-1, 0, 0, 2, 2, 2, -1], device=on), torch.tensor([1, 3, 3, 6], device=on)
    found = torch.cat([so.scatter(x, index, size=5, reduce=reduce), so.segment(x, indptr, reduce=reduce)]).exp()
    expected = torch.cat([grouped(x, index, 5, reduce), grouped(x, in_segments, 3, reduce)]).exp()
    seed = torch.randn_like(found)
    with never_waiting("spread_to_argmax" if reduce in ("max", "min") else "spread"):
        gradients = [torch.autograd.grad(each, x, seed) for each in (found, expected)]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*gradients)


def test_the_backward_pass_of_a_softmax_with_a_size_never_waits(on, never_waiting):
    index = torch.tensor([3, 0, 3, 1, 0, 3, 1], device=on)
    same_group = (index[:, None] == index).double()
    x, seed = leaf(7, 2, on=on), torch.randn(7, 2, dtype=torch.float64, device=on)
    results = so.scatter_softmax(x, index, size=4), x.exp() / (same_group @ x.exp())
    with never_waiting("group_totals"):
        torch.testing.assert_close(*(torch.autograd.grad(each, x, seed) for each in results))


@pytest.mark.parametrize(
    ("op", "reduce", "features", "dtype"),
    [
        ("copy_lhs", "max", 3, torch.float16),
        ("sub", "min", 3, torch.bfloat16),
        ("add", "max", 3, torch.float32),
        ("mul", "min", 3, torch.float64),
        ("mul", "max", 1, torch.float32),
    ],
)
def test_an_extreme_on_a_graph_and_its_gradient_never_wait(on, never_waiting, op, reduce, features, dtype):
    """Source 3 and destination 8 have rows that are cut. With one feature, the edges' operand is broadcast."""
    row, col = (torch.randint(20, (500,)).masked_fill(torch.rand(500) < 0.5, hub) for hub in (3, 8))
    g, row, col = so.COO(row, col, shape=(21, 22)).to(on), row.to(on), col.to(on)
    x, w = (torch.randint(9, size).to(on, dtype).requires_grad_() for size in [(21, 3), (500, features)])
    messages, seed = x[row] if op == "copy_lhs" else cases.BINARY[op](x[row], w), torch.randint(-1, 2, (20, 3))
    members = [torch.nonzero(col == v)[:, 0] for v in range(20)]
    first = torch.stack([own[getattr(messages[own], f"arg{reduce}")(0)] for own in members])
    gradients = partial(torch.autograd.grad, inputs=(x, w), grad_outputs=seed.to(on, dtype), materialize_grads=True)
    with never_waiting("gspmm_argmax", "sum_from_argmax"):
        found = gradients(so.gspmm(g, op, reduce, x, w)[:20])
    torch.testing.assert_close(found, gradients(messages.gather(0, first)), rtol=0, atol=0)


@pytest.mark.parametrize("index", [-5, 9])
def test_a_gradients_operators_are_safe_with_any_index(on, index):
    """A saved program may call them with anything."""
    values, index = torch.tensor([1.0, 2.0], device=on), torch.tensor([0, index], device=on)
    operators = torch.ops.sparseops
    assert set(operators.spread(values, index).tolist()) <= {1, 2}
    assert operators.collect(values, index, 2).sum() == 3
    assert operators.spread_to_argmax(values, index, torch.tensor([0, 7], device=on)).tolist() == [1, 0]


def test_a_sparse_layer_and_a_sparse_matrix_never_wait(on, never_waiting):
    dense = torch.nn.Linear(9, 6).double().to(on)
    layer = sparseops.nn.SparseLinear.from_dense(dense, sparsity=0.6)
    matrix, dense, x = sparseops.nn.SparseMatrix(layer.weight(), trainable=True), layer.to_dense(), leaf(4, 9, on=on)
    (layer(x) + matrix(x.T).T).sum().backward()  # The first call checks the pattern.
    with never_waiting("linear", "matmul", "masked_matmul"):
        assert_same_gradients(layer, dense, [x])
        assert_same_gradients(matrix, partial(torch.matmul, dense.weight), [x.T])
        found = [
            torch.autograd.grad(each.sum(), values)[0]
            for each, values in [(layer(x), layer.weight.values), (matrix(x.T), matrix.values)]
        ]
    expected = torch.autograd.grad(dense(x).sum(), dense.weight)[0][dense.weight != 0]
    torch.testing.assert_close(found, [expected, expected])


@pytest.mark.parametrize("source", ["dense layer", "checkpoint", "move"])
def test_a_layer_that_is_made_in_inference_mode_never_waits(on, never_waiting, source):
    with torch.inference_mode():
        dense, x = torch.nn.Linear(9, 6, device="cpu" if source == "move" else on), torch.randn(4, 9, device=on)
        layer = sparseops.nn.SparseLinear.from_dense(dense, sparsity=0.6).to(on)
        if source == "checkpoint":
            state = sparseops.nn.SparseLinear.from_dense(dense, sparsity=0.3).state_dict()
            layer.load_state_dict({name: tensor.clone() for name, tensor in state.items()}, assign=True)
        layer(x)
        with never_waiting("linear"):
            found = layer(x)
        torch.testing.assert_close(found, layer.to_dense()(x))


RESULTS = {
    "matmul": lambda g, x: g.T @ x,
    "from the left": lambda g, x: x.T @ g,
    "a row from the left": lambda g, x: x.T[:1] @ g,
    "stacks": lambda g, x: g.T @ x.expand(2, 2, 4, 3),
    "addmm": lambda g, x: so.addmm(x[0, 0], x.T[:1], g),
    "batch": lambda g, x: x.T @ so.stack([g, g]),
    "gspmm": lambda g, x: so.gspmm(g, "copy_lhs", "sum", x[:, None], None),
    "gsddmm": lambda g, x: so.gsddmm(g, "copy_lhs", x[:, None], None),
    "maximum": lambda g, x: so.maximum(x.T, x.T / 2),
    "scatter": lambda g, x: so.scatter(x[:, None], cases.ends(g)["u"][:4], size=4),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_can_be_changed_in_place(on, name):
    """The second call has a launch plan."""
    g, x = cases.graph(on), leaf(4, 3, on=on)
    for _ in range(2):
        assert_same_gradients(
            lambda x: RESULTS[name](g, x).sub_(1).relu_(), lambda x: (RESULTS[name](g, x) - 1).relu(), [x]
        )


def test_gradients_of_sparse_times_sparse(on):
    g, inputs = cases.graph(on), [leaf(7, on=on), leaf(7, on=on)]
    places = cases.ends(g @ g.T).values()

    def reference(p, q):
        return (cases.dense(g, p) @ cases.dense(g, q).T)[tuple(places)]

    assert_same_gradients(lambda p, q: (g.with_data(p) @ g.with_data(q).T).data, reference, inputs)


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
def test_a_product_of_sparse_tensors_is_one(on):
    a = torch.randn(5, 6, device=on).relu()
    found = so.matmul(a.to_sparse_csr(), a.T.to_sparse())
    assert (found.layout, found.device) == (torch.sparse_csr, a.device)
    torch.testing.assert_close(found.to_dense(), a @ a.T)


def test_attention_on_a_graph_never_waits(on, never_waiting):
    g, inputs = cases.graph(on), [leaf(*shape, on=on) for shape in [(5, 2, 3), (4, 2, 3), (4, 2, 2), (7,)]]
    with never_waiting("attention", "attention_gradients"):
        assert_same_gradients(
            *(lambda q, k, v, b, f=f: f(g, q, k, v, bias=b) for f in (so.attention, cases.attention)), inputs
        )


class TestMaskedAttention:
    @pytest.fixture
    def mask(self, on):
        return torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]], dtype=torch.bool, device=on)

    @pytest.fixture
    def inputs(self, on):
        return [leaf(*shape, on=on) for shape in [(2, 4, 3, 2), (1, 2, 4, 2), (2, 2, 4, 3)]]

    @pytest.mark.parametrize("form", [lambda mask: mask, so.asparse], ids=["dense", "prepared"])
    def test_first_and_second_derivatives_with_grouped_heads(self, mask, inputs, form):
        def gradients(attend, *inputs):
            found = torch.autograd.grad(attend(*inputs).square().sum(), inputs, create_graph=True)
            return torch.cat([each.flatten() for each in found])

        def reference(query, *others):
            return cases.masked_attention(query, *(each.repeat_interleave(2, 1) for each in others), mask)

        ours = partial(sparseops.nn.scaled_dot_product_attention, attn_mask=form(mask), enable_gqa=True)
        assert_same_gradients(ours, reference, inputs)
        assert_same_gradients(partial(gradients, ours), partial(gradients, reference), inputs)

    def test_dropout_is_the_same_in_both_passes_and_never_waits(self, on, mask, inputs, never_waiting):
        def attend(query, key, value):
            torch.manual_seed(1)
            return sparseops.nn.scaled_dot_product_attention(query, key, value, prepared, 0.5, enable_gqa=True)

        def reference(query, *others):
            key, value = (each.repeat_interleave(2, 1) for each in others)
            return (cases.masked_attention(query, key, identity, mask) * survivors * 2) @ value

        prepared, identity = so.asparse(mask), torch.eye(4, dtype=torch.float64, device=on)
        survivors = attend(*inputs[:2], identity) != 0
        assert 0 < survivors.sum() < 8 * mask.sum()
        with never_waiting("masked_attention", "masked_attention_gradients"):
            assert_same_gradients(attend, reference, inputs)


class TestPyg:
    @pytest.fixture
    def layers(self, on, monkeypatch):
        """tests/pyg_layers.py, with graphs of any size taken."""
        monkeypatch.setenv("SPARSEOPS_ACCELERATE_THRESHOLD", "0")
        return pytest.importorskip("pyg_layers")

    @classmethod
    def moved(cls, value, on):
        if isinstance(value, tuple):
            return tuple(cls.moved(each, on) for each in value)
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().to(on).requires_grad_() if value.requires_grad else value.to(on)

    @pytest.mark.parametrize(
        "name", ["GCNConv", "SAGEConv", "GINConv", "GraphConv", "GATConv", "GATv2Conv", "TransformerConv"]
    )
    def test_layers_with_random_options_agree(self, on, layers, name):
        for seed in range(8 if "CUDA_HOST_BUILD" in os.environ else 40):
            layer, arguments = layers.random_call(name, Random(seed))
            arguments = {key: self.moved(value, on) for key, value in arguments.items()}
            (plain, ours), before = layers.with_twin(layer.to(on)), so.info()["accelerate"]["taken"]
            torch.testing.assert_close(layers.results_of(ours, **arguments), layers.results_of(plain, **arguments))
            assert so.info()["accelerate"]["taken"] > before or getattr(layer, "out_channels", 0) == 1

    def test_a_prepared_gcn_layer_is_one_launch(self, on, layers, launches):
        """The self-loops and degrees stay with the graph, and the product adds the bias."""
        plain, ours = layers.with_twin(layers.layer_of("GCNConv").to(on))
        x, edges = leaf(9, layers.WIDTH, on=on), layers.awkward_edges().to(on)
        ours(x, edges), launches.clear()
        torch.testing.assert_close(ours(x, edges.clone()), plain(x, edges))
        assert launches == ["matmul_float64_vector"]

    def test_aggregations_and_small_graphs_are_left_to_pyg(self, on, layers, launches, monkeypatch):
        x, edges = leaf(2000, layers.WIDTH, on=on), torch.randint(2000, (2, 20_000), device=on)
        pool = layers.accelerate(layers.gnn.MeanAggregation())
        monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
        pool(x[edges[0]], edges[1])
        for name in ("GCNConv", "GINConv", "GATConv"):
            layers.accelerate(layers.layer_of(name, outputs=16).to(on))(x, edges).sum().backward()
        with so.accelerate():
            layers.layer_of("SAGEConv").to(on)(x, edges)
        assert launches == []

    def test_edges_are_compared_and_checked_on_each_call(self, on, layers):
        plain, ours = layers.with_twin(layers.layer_of("GCNConv").to(on))
        x, edges = leaf(9, layers.WIDTH, on=on), layers.awkward_edges().to(on)
        for _ in range(2):
            layers.assert_agree(plain, ours, x, edges)
            edges.data[0, :9] = torch.arange(9, device=on)
        edges.data[1, 4] = 9
        with pytest.raises(IndexError, match=r"edge_index\[1, 4\] is 9"):
            ours(x, edges)

    @pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
    def test_new_tensors_are_not_left_to_the_default_device(self, on, layers, name):
        plain, ours = layers.with_twin(layers.layer_of(name).to(on))
        arguments = leaf(9, layers.WIDTH, on=on), layers.awkward_edges().to(on)
        with torch.device("meta"):
            found = ours(*arguments)
        torch.testing.assert_close(found, plain(*arguments))
