"""An accelerated model is still a PyG model, and its prepared graphs are fresh."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch_geometric.nn as gnn
from pyg_layers import (
    OPTIONS,
    WIDTH,
    assert_agree,
    awkward_edges,
    features,
    layer_of,
    results_of,
    with_twin,
    without_messages,
)
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import to_torch_csr_tensor

import sparseops as so
from sparseops._integrations.torch import index_cache
from sparseops.pyg import accelerate


class Network(torch.nn.Module):
    def __init__(self, names=OPTIONS):
        super().__init__()
        self.layers = torch.nn.ModuleList(layer_of(name, outputs=WIDTH) for name in names)
        self.pool = gnn.MeanAggregation()

    def forward(self, x, edge_index):
        for layer in self.layers:
            x = layer(x, edge_index).tanh()
        return x + self.pool(x, dim_size=1)


@pytest.fixture
def graph():
    return features(9, WIDTH), awkward_edges()


def test_it_works_in_place_and_keeps_names_and_state(graph):
    model, other = Network(), Network()
    text, parameters = repr(model), list(model.parameters())
    assert accelerate(accelerate(model)) is model
    assert repr(model) == text
    assert all(now is then for now, then in zip(model.parameters(), parameters, strict=True))
    assert isinstance(model.layers[0], gnn.GCNConv)
    model.load_state_dict(other.state_dict())
    assert_agree(other, model, *graph)
    assert list(model.state_dict()) == list(other.state_dict())


def test_only_a_module_is_taken():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, but it is a list"):
        accelerate([])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_and_independent(graph, duplicate):
    plain, ours = with_twin(Network())
    ours(*graph)
    copied = duplicate(ours)
    torch.nn.init.zeros_(ours.layers[0].bias)
    assert_agree(plain, copied, *graph)


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_a_layer_keeps_its_class_and_other_instances_stay_plain(graph, name):
    plain, ours = with_twin(layer_of(name))
    assert type(ours) is type(plain)
    before = dict(so.info()["accelerate"])
    plain(*graph)
    assert so.info()["accelerate"] == before


def test_a_model_with_nothing_to_speed_up_warns():
    with pytest.warns(UserWarning, match="Linear has no MessagePassing layer"):
        accelerate(torch.nn.Linear(2, 2))


def test_a_model_that_the_last_release_pickled_is_accelerated():
    model, arguments, outputs = torch.load(Path(__file__).parents[1] / "stored/pyg/70d2180.pt", weights_only=False)
    for loaded in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        for module, given, expected in zip(loaded, arguments, outputs, strict=True):
            assert type(module) is getattr(gnn, type(module).__name__)
            with without_messages():
                torch.testing.assert_close(module(*given), expected)
    torch.testing.assert_close(torch.jit.script(model[1])(*arguments[1]), outputs[1])


def test_a_saved_model_runs_in_another_process(graph, tmp_path):
    plain, ours = with_twin(layer_of("GATConv"))
    torch.save((ours, graph, plain(*graph)), tmp_path / "saved")
    script = "import sys, torch; m, g, y = torch.load(sys.argv[1], weights_only=False); assert m(*g).allclose(y)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "saved"], check=True)


def test_it_compiles_to_one_graph(graph):
    plain, ours = with_twin(Network())
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(results_of(compiled, *graph), results_of(plain, *graph))
        graph[1][0, :9] = torch.arange(9)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_follows_other_edges(graph):
    (plain, ours), (x, edges) = with_twin(Network()), graph
    traced = torch.jit.trace(ours, graph, check_trace=False)
    torch.testing.assert_close(traced(x, edges.flip(0)), plain(x, edges.flip(0)))


def test_torchscript_gets_pygs_layer(graph):
    plain, ours = with_twin(layer_of("SAGEConv"))
    torch.testing.assert_close(torch.jit.script(ours)(*graph), plain(*graph))


def test_lazy_and_heterogeneous_models_work(graph):
    x, edges = graph
    kinds = ["a", "b"], [("a", "to", "b"), ("b", "to", "a")]
    plain = gnn.GraphSAGE(-1, 4, 2).double()
    arguments = {"a": x, "b": features(9, 3)}, dict.fromkeys(kinds[1], edges)
    found = []
    for model in with_twin(plain):
        torch.manual_seed(1)
        found.append(gnn.to_hetero(model, kinds)(*arguments))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("wrap", [lambda edges: edges, EdgeIndex], ids=["tensor", "EdgeIndex"])
@pytest.mark.parametrize("view", [lambda edges: edges, lambda edges: edges.data, torch.Tensor.numpy])
def test_edges_edited_in_place_give_the_new_result(graph, wrap, view):
    (plain, ours), (x, edges) = with_twin(Network()), graph
    passed = wrap(edges)
    ours(x, passed)
    view(edges)[1, :5] = 8
    assert_agree(plain, ours, x, passed)


def test_edges_made_for_inference_can_be_edited_and_trained_on(graph):
    (plain, ours), (x, edges) = with_twin(Network()), graph
    with torch.inference_mode():
        ours(x, edges)
        frozen = edges.clone()
        ours(x, frozen)
        frozen[1, :5] = 8
        torch.testing.assert_close(ours(x, frozen), plain(x, frozen))
    assert_agree(plain, ours, x, edges)


def test_the_same_edges_serve_any_number_of_nodes(graph):
    plain, ours = with_twin(Network())
    for nodes in (9, 12):
        assert_agree(plain, ours, features(nodes, WIDTH), graph[1])


def test_a_graph_is_prepared_once_for_all_its_copies():
    model, edges = accelerate(Network()), awkward_edges()
    index_cache.clear()
    for _ in range(3):
        model(features(9, WIDTH), edges).sum().backward()
    size = index_cache.cached_bytes()
    with mock.patch.object(index_cache, "Prepared", side_effect=AssertionError("a pattern was prepared")):
        model(features(9, WIDTH), edges.clone()).sum().backward()
    assert index_cache.cached_bytes() == size > 0


@pytest.mark.parametrize(("row", "index"), [(0, 9), (1, 9), (1, -1)])
@pytest.mark.parametrize("name", OPTIONS)
def test_an_index_out_of_range_is_named(graph, name, row, index):
    layer = accelerate(layer_of(name))
    layer(*graph)
    graph[1][row, 4] = index
    for kind in (IndexError, ValueError):
        with pytest.raises(kind, match=rf"edge_index\[{row}, 4\] is {index}, but .* \[0, 9\)"):
            layer(*graph)


def test_a_wrong_size_is_pygs_error(graph):
    with pytest.raises(ValueError, match="expected size 7"):
        accelerate(layer_of("SAGEConv"))(*graph, size=(7, 9))


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_hook_sees_its_step_until_it_is_removed(graph, name, step):
    layers = with_twin(layer_of(name))
    handles = [getattr(each, f"register_{step}_forward_hook")(lambda _, __, out: 2 * out) for each in layers]
    torch.testing.assert_close(*(results_of(each, *graph) for each in layers))
    for handle in handles:
        handle.remove()
    assert_agree(*layers, *graph)


def test_hooks_on_a_layers_parts_run(graph):
    for part in ("aggr_module", "lin_l", "lin_r"):
        layers = with_twin(layer_of("SAGEConv"))
        for layer in layers:
            getattr(layer, part).register_forward_hook(lambda _, __, out: out + 1)
        torch.testing.assert_close(*(results_of(each, *graph) for each in layers))


@pytest.mark.parametrize(
    ("name", "part"),
    [("GATConv", "lin"), ("GATConv", "lin_edge"), ("TransformerConv", "lin_key"), ("TransformerConv", "lin_skip")],
)
def test_a_hook_keeps_a_part_out_of_the_shared_product(graph, name, part):
    layers, on_edges = with_twin(layer_of(name, heads=2, edge_dim=3)), features(graph[1].shape[1], 3)
    for layer in layers:
        getattr(layer, part).register_forward_hook(lambda _, __, out: out.tanh())
    torch.testing.assert_close(*(results_of(each, *graph, on_edges) for each in layers))


@pytest.mark.parametrize(
    ("name", "part", "tensor"),
    [("SAGEConv", "lin_r", "weight"), ("SAGEConv", "lin_l", "bias"), ("TransformerConv", "lin_value", "bias")],
)
def test_a_pruned_part_is_masked_on_each_call(graph, name, part, tensor):
    layers = with_twin(layer_of(name))
    for layer in layers:
        prune.l1_unstructured(getattr(layer, part), tensor, 0.5)
        layer.get_parameter(f"{part}.{tensor}_orig").data += 1
    assert_agree(*layers, *graph)


def test_a_root_layer_that_was_given_a_bias_adds_it(graph):
    layer = layer_of("SAGEConv")
    layer.lin_r = gnn.Linear(WIDTH, 4).double()
    assert_agree(*with_twin(layer), *graph)


def test_a_hook_that_drops_nodes_is_an_error(graph):
    layer = accelerate(layer_of("GCNConv"))
    layer.lin.register_forward_hook(lambda _, __, out: out[:2])
    with pytest.raises(ValueError, match="must have 9 rows"):
        layer(*graph)


def test_an_explainer_finds_the_same_mask(graph):
    plain, ours = with_twin(Network(["GCNConv", "GATConv"]).float())
    ours, x, masks = copy.deepcopy(ours), graph[0].detach().float(), []
    task = {"mode": "regression", "task_level": "node"}
    for model in (plain, ours):
        torch.manual_seed(1)
        masks.append(Explainer(model, GNNExplainer(3), "model", task, edge_mask_type="object")(x, graph[1]).edge_mask)
    torch.testing.assert_close(*masks)
    with without_messages():
        ours(x, graph[1])


def test_a_subclass_and_a_replaced_step_keep_their_code(graph):
    class Doubling(gnn.SAGEConv):
        def message(self, x_j):
            return 2 * x_j

    plain, ours = with_twin(Doubling(WIDTH, 3).double())
    assert (type(ours), type(ours.aggr_module)) == (Doubling, gnn.MeanAggregation)
    patched = accelerate(gnn.SAGEConv(WIDTH, 3).double())
    patched.load_state_dict(plain.state_dict())
    patched.message = plain.message
    assert patched(*graph).equal(plain(*graph))


def test_unusual_calls_agree(graph):
    x, edges = graph
    weights = torch.rand(edges.shape[1], dtype=torch.float64)
    for layer, arguments in [
        (layer_of("SAGEConv", aggr=["mean", "std"]), graph),
        (layer_of("GATConv", aggr="mean"), graph),
        (layer_of("GraphConv", aggr="max"), (x, edges, weights)),
        (layer_of("GCNConv"), (x, edges, weights[:, None, None])),
        (layer_of("GraphConv"), (x, edges, weights[0])),
        (layer_of("GATConv", edge_dim=1), (x, edges, weights[:, None, None])),
        (layer_of("GATv2Conv", edge_dim=1, add_self_loops=False), (x, edges, weights[:1])),
        (layer_of("TransformerConv", edge_dim=1), (x, edges, weights[:1, None])),
        (layer_of("GINConv"), (x, edges, (9, 9, 9))),
        (layer_of("GCNConv"), (features(2, 9, WIDTH), edges)),
        (layer_of("GCNConv").bfloat16(), (x.bfloat16(), edges)),
        (layer_of("SAGEConv").float(), (x.float(), to_torch_csr_tensor(edges, size=9))),
    ]:
        plain, ours = with_twin(layer)
        found, expected = ours(*arguments), plain(*arguments)
        tolerance = 0.05 if found.dtype == torch.bfloat16 else 1e-5
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OPTIONS)
def test_nothing_as_large_as_the_messages_is_allocated(name):
    width, edges = 32, awkward_edges(50, 50, 4000)
    layer = accelerate(layer_of(name, outputs=width))
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(features(50, WIDTH), edges).sum().backward()
    tracemalloc.start()  # The kernels' results are NumPy's memory, which the profiler does not see.
    layer(features(50, WIDTH), edges).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for size in (peak, max(event.cpu_memory_usage for event in profile.events())):
        assert 0 < size < edges.shape[1] * width * 8 / 2


def test_on_a_gpu_that_we_can_use_only_a_layers_large_graph_is_taken(monkeypatch):
    """Fake tensors need no CUDA build of PyTorch, and refuse to meet one on another device."""
    monkeypatch.delenv("SPARSEOPS_ACCELERATE_THRESHOLD")
    monkeypatch.setattr("sparseops._integrations.pyg.scope._usable_gpus", lambda: ["cuda:0"])
    layer, pool = accelerate(gnn.SimpleConv()), accelerate(gnn.MaxAggregation())

    def is_taken(function, edges):
        with FakeTensorMode():
            x, index = torch.empty(9, 64, device="cuda:0"), torch.empty(edges, dtype=torch.int64, device="cuda:0")
            return "sparseops" in make_fx(function)(x, index).code

    def propagate(x, index):
        return layer.aggregate(layer._index_select(x, index), index, None, 9)

    assert is_taken(propagate, 1_000_000)
    assert not is_taken(propagate, 10_000)
    assert not is_taken(lambda x, index: pool(x.index_select(0, index), index, dim_size=9), 1_000_000)
    monkeypatch.setattr("sparseops._integrations.pyg.scope._usable_gpus", tuple)
    assert not is_taken(propagate, 1_000_000)
