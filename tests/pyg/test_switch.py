"""PyG under the switch: its functions, the report, and what is left when the switch is off."""

import io
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch_geometric.nn as gnn
from pyg_layers import WIDTH, awkward_edges, features, layer_of, results_of, with_twin, without_messages
from torch.utils.checkpoint import checkpoint
from torch_geometric import utils
from torch_geometric.nn.conv import gcn_conv
from torch_geometric.utils import scatter, softmax

import sparseops as so
from sparseops._integrations.pyg import propagate

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse", "ignore:`torch.jit")


def outcomes(action):
    """The rows of PyG's that an action adds to the report."""
    before = {row[:3]: row.calls for row in so.report().rows}
    action()
    return {row[1:3] for row in so.report().rows if row.library == "PyG" and row.calls != before.get(row[:3])}


def outputs_and_gradients(function, x):
    out = function(x)
    return out, torch.autograd.grad(out, x, torch.arange(out.numel()).view(out.shape).to(out).cos())


def assert_taken(function, x):
    expected, before = outputs_and_gradients(function, x), so.info()["accelerate"]["taken"]
    with so.accelerate(), without_messages():
        found = outputs_and_gradients(function, x)
    assert so.info()["accelerate"]["taken"] > before
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert found[0].untyped_storage().resizable()


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "amin"])
@pytest.mark.parametrize(("shape", "dim"), [((12,), 0), ((12, 3), 0), ((2, 12, 3), -2), ((3, 12), 1)])
def test_scatter_agrees_with_ties_and_empty_groups(shape, dim, reduce):
    x, index = torch.randint(-2, 3, shape).double().requires_grad_(), torch.randint(1, 5, (12,))
    for size in (None, 7):
        assert_taken(partial(scatter, index=index, dim=dim, dim_size=size, reduce=reduce), x)


@pytest.mark.parametrize("pool", [gnn.global_add_pool, gnn.global_mean_pool, gnn.global_max_pool])
def test_global_pooling_agrees(pool):
    assert_taken(partial(pool, batch=torch.arange(12) // 5), features(12, 3))


@pytest.mark.parametrize("value", [0, 1e4, -torch.inf, torch.inf, torch.nan])
@pytest.mark.parametrize("rows", [[0], [0, 1, 2, 3, 4]])
def test_softmax_agrees(value, rows):
    x, index = features(12, 2), torch.arange(12) // 5
    x.data[rows, 0] = value
    assert_taken(partial(softmax, index=index), x)
    assert_taken(lambda x: softmax(x.T, index, num_nodes=5, dim=-1), x)


def test_softmax_goes_by_ptr_where_the_index_differs():
    x, ptr, index = features(12, 2), torch.tensor([0, 5, 10, 12]), torch.arange(12) // 5
    assert_taken(partial(softmax, index=index, ptr=ptr), x)
    with so.accelerate():
        found = softmax(x, index.flip(0), ptr)
    torch.testing.assert_close(found, softmax(x, None, ptr))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("convert", [utils.to_torch_csr_tensor, utils.to_torch_coo_tensor])
def test_spmm_agrees_where_there_are_ties(convert, reduce):
    edges = awkward_edges(9, 7)
    matrix = convert(edges, torch.randint(1, 3, edges.shape[1:]).double(), (9, 7))
    assert_taken(partial(utils.spmm, matrix, reduce=reduce), torch.randint(-2, 3, (7, 3)).double().requires_grad_())


@pytest.mark.parametrize("sigmoid", [False, True])
def test_the_inner_product_decoder_agrees(sigmoid):
    (plain, ours), z, edges = with_twin(gnn.InnerProductDecoder()), features(9, WIDTH), awkward_edges()
    assert_taken(partial(plain, edge_index=edges, sigmoid=sigmoid), z)
    assert outcomes(lambda: ours(z, edges)) == {("InnerProductDecoder", "taken")}
    for unusual in (edges - 1, edges.repeat(2, 1), edges[:, 0], edges[:, :9] > 8):
        torch.testing.assert_close(*(each(z if unusual.ndim == 2 else z[:, None], unusual) for each in (plain, ours)))


@pytest.mark.parametrize("index", [[0, 5], [0, -1], [0.0, 1.0], [0, 1, 1], [[0, 1]]])
@pytest.mark.parametrize("function", [partial(scatter, dim_size=2), partial(softmax, num_nodes=2)])
def test_a_bad_index_is_pygs_error(function, index):
    arguments = features(2, 3), torch.tensor(index)
    with pytest.raises((RuntimeError, ValueError, IndexError)) as expected:
        function(*arguments)
    with so.accelerate(), pytest.raises(expected.type) as found:
        function(*arguments)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_remembered_normalisation_is_fresh_and_the_callers_own(monkeypatch, is_sparse):
    edges, weights = utils.coalesce(awkward_edges(), torch.rand(36))
    given = (utils.to_torch_csr_tensor(edges, weights, 9), None) if is_sparse else (edges, weights)
    loops = "add_self_loops_fn" if is_sparse else "add_remaining_self_loops"
    for change in (
        lambda: None,
        lambda: (given[0].values() if is_sparse else weights).data[3].add_(1),
        lambda: (given[0].col_indices() if is_sparse else edges[1]).data[-1].fill_(8),
        lambda: monkeypatch.setattr(gcn_conv, loops, lambda edges, weights, *_: (edges.clone(), weights)),
    ):
        change()
        expected = gcn_conv.gcn_norm(*given, 9)
        for _ in range(4):
            with so.accelerate():
                found = gcn_conv.gcn_norm(*given, 9)
            torch.testing.assert_close(found, expected)
            for each in (found[0].values(),) if is_sparse else found:
                each.zero_()


def test_the_report_says_what_was_taken_and_why_the_rest_was_left(monkeypatch):
    x, edges, layer = features(9, WIDTH), awkward_edges(), layer_of("GINConv")
    with so.accelerate():
        assert outcomes(lambda: layer(x, edges)) == {("GINConv", "taken")}
        assert outcomes(lambda: scatter(edges.T, edges[0])) == {
            ("scatter", "the features are torch.int64, and only floats are taken")
        }
        with layer.register_message_forward_hook(lambda *_: None):
            assert ("GINConv message", "a hook or an explainer sees the messages") in outcomes(lambda: layer(x, edges))
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    plain, ours = with_twin(layer)
    assert {outcome for _, outcome in outcomes(lambda: ours(x, edges))} == {"too few edges times features to gain"}
    assert ours(x, edges).equal(plain(x, edges))
    with pytest.raises(IndexError, match="Found indices in 'edge_index' that are larger"):
        ours(x, edges + 5)


@pytest.mark.parametrize("name", ["GINConv", "GATConv"])
@pytest.mark.parametrize("is_on_first", [False, True])
def test_a_checkpoint_may_be_recomputed_with_the_switch_the_other_way(name, is_on_first):
    layer, x, edges = layer_of(name), features(9, WIDTH), awkward_edges()
    expected, handle = torch.autograd.grad(layer(x, edges).square().sum(), x), so.accelerate()
    if not is_on_first:
        handle.undo()
    loss = checkpoint(layer, x, edges, use_reentrant=False).square().sum()
    handle.undo()
    if is_on_first:
        torch.testing.assert_close(torch.autograd.grad(loss, x), expected)
    else:
        with handle:
            torch.testing.assert_close(torch.autograd.grad(loss, x), expected)


def test_the_switch_may_go_off_between_the_gather_and_the_aggregation(monkeypatch):
    """Another thread can do that at any moment."""
    layer, x, edges = layer_of("GraphConv", aggr="mean"), features(9, WIDTH), awkward_edges()
    weights, aggregate = features(edges.shape[1]), gnn.MessagePassing.aggregate
    expected = layer.propagate(edges, x=(x, x), edge_weight=weights)
    with so.accelerate():
        messages, aggregate = layer.message(layer._index_select(x, edges[0]), weights), aggregate.__wrapped__
    assert isinstance(messages, propagate.Rows)
    torch.testing.assert_close(aggregate(layer, messages, edges[1], None, 9), expected)


def test_threads_share_a_model_and_its_graphs():
    layers = [layer_of(name, outputs=WIDTH) for name in ("GCNConv", "GINConv", "GATConv")]
    layers.append(gnn.EdgeConv(torch.nn.Linear(2 * WIDTH, 3).double()))
    x, graphs = features(9, WIDTH), [awkward_edges() for _ in range(3)] * 4

    def step(edges):
        return [outputs_and_gradients(partial(layer, edge_index=edges), x) for layer in layers]

    expected = list(map(step, graphs))
    with so.accelerate(), ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(step, graphs)), expected)


def test_it_compiles_to_one_graph_and_follows_the_switch():
    layer, arguments = layer_of("GraphConv"), (features(9, WIDTH), awkward_edges(), features(36))
    graphs, expected = [], results_of(layer, *arguments)
    compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph.code) or graph, fullgraph=True)
    with so.accelerate():
        torch.testing.assert_close(results_of(compiled, *arguments), expected)
    torch.testing.assert_close(results_of(compiled, *arguments), expected)
    assert ["sparseops" in code for code in graphs] == [True, False]


def test_a_marked_layer_is_not_given_the_code_that_was_compiled_for_a_plain_one():
    graphs, arguments = [], (features(9, WIDTH), awkward_edges())

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    for layer in with_twin(gnn.AGNNConv().double()):
        torch.compile(layer, backend=backend)(*arguments)
        assert any("sparseops" in code for code in graphs) == hasattr(layer, "_sparseops")


def test_nothing_that_is_saved_names_sparseops():
    model, arguments = gnn.GCN(WIDTH, 4, 2, cached=True).double(), (features(9, WIDTH), awkward_edges())
    layer = layer_of("SAGEConv")
    with so.accelerate():
        saved = [pickle.dumps((model, model(*arguments).detach(), scatter, gnn.GATConv.forward))]
        for program in (torch.jit.trace(layer, arguments), torch.jit.script(layer_of("GCNConv"))):
            saved += re.findall(rb"\w+::\w+", str(program.inlined_graph).encode())
            torch.jit.save(program, io.BytesIO())
        saved.append(torch.export.export(layer, arguments).graph_module.code.encode())
    assert not any(b"sparseops" in each for each in saved)


def test_turning_it_off_restores_every_function():
    """In another process, since `pyg.accelerate` reroutes them for good."""
    script = """if True:
        import sparseops as so
        handle = so.accelerate()
        import torch, torch_geometric.nn as gnn
        from sparseops._integrations.pyg.switch import _TABLE

        def state():
            functions = [getattr(owner, name) for owner, name, _ in _TABLE]
            return [(f, f.__code__, f.__defaults__, f.__kwdefaults__, dict(vars(f))) for f in functions]

        assert gnn.global_add_pool(torch.ones(3, 2), torch.tensor([0, 0, 1])).tolist() == [[2, 2], [1, 1]]
        assert so.info()["accelerate"]["taken"] == 1
        handle.undo()
        before, members = state(), dict(vars(gnn.MessagePassing))
        assert all("torch_geometric" in code.co_filename for _, code, *_ in before)
        with so.accelerate():
            assert state() != before
        assert (state(), dict(vars(gnn.MessagePassing))) == (before, members)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
