"""Outputs and gradients are PyG's."""

from functools import partial
from random import Random

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch_geometric.nn as gnn
from pyg_layers import (
    OPTIONS,
    WIDTH,
    assert_agree,
    awkward_edges,
    features,
    layer_of,
    random_call,
    results_of,
    with_twin,
)
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex, Index

AGGREGATIONS = [gnn.SumAggregation, gnn.MeanAggregation, gnn.MaxAggregation]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("name", OPTIONS)
def test_a_layer_with_random_options_agrees(name, seed):
    torch.manual_seed(seed)
    layer, arguments = random_call(name, Random(seed))
    assert_agree(*with_twin(layer), **arguments)


@pytest.mark.parametrize("edges", [[[], []], [[0, 0], [0, 0]]], ids=["none", "loops"])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_graph_that_joins_no_nodes_agrees(name, edges):
    arguments = features(3, WIDTH), torch.tensor(edges, dtype=torch.int64)
    torch.testing.assert_close(*(results_of(each, *arguments) for each in with_twin(layer_of(name))))


@pytest.mark.parametrize("kept", [slice(0), slice(-3, None)], ids=["none", "loops"])
@pytest.mark.parametrize("name", OPTIONS)
def test_random_options_agree_on_a_graph_that_joins_no_nodes(name, kept):
    for seed in range(8):
        layer, arguments = random_call(name, Random(seed))
        edges = torch.tensor([[1, 2, 2], [1, 2, 2]])[:, kept]
        arguments |= {key: arguments[key][kept] for key in ("edge_weight", "edge_attr") if key in arguments}
        arguments["edge_index"] = edges
        torch.testing.assert_close(*(results_of(each, **arguments) for each in with_twin(layer)))


@pytest.mark.parametrize(
    ("name", "count"), [*((name, 6000) for name in OPTIONS), ("GCNConv", 60_000), ("SAGEConv", 60_000)]
)
def test_a_large_graph_with_a_hub_agrees_on_every_step(name, count):
    edges = awkward_edges(300, 300, count)
    edges[1, ::3] = 7
    plain, ours = with_twin(layer_of(name, outputs=16))
    for _ in range(3):
        assert_agree(plain, ours, features(300, WIDTH), edges)


@pytest.mark.parametrize("name", OPTIONS)
def test_float32_and_narrow_or_strided_indices_agree(name):
    plain, ours = with_twin(layer_of(name).float())
    x, edges = torch.randn(WIDTH, 9).T.requires_grad_(), awkward_edges()
    expected = results_of(plain, x, edges)
    for same in (edges.int(), edges.T.contiguous().T):
        torch.testing.assert_close(results_of(ours, x, same), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"flow": "target_to_source"}])
@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "TransformerConv"])
def test_a_sampled_batch_agrees_and_hooks_see_all_its_nodes(name, options):
    """Only its first nodes receive messages."""
    x, edges, lengths = features(20, WIDTH), awkward_edges(20, 5), set()
    edges = edges.flip(0) if "flow" in options else edges
    plain, ours = with_twin(layer_of(name, **options))
    assert_agree(plain, ours, x, edges)
    for part in ours.children():
        if isinstance(part, gnn.Linear):
            part.register_forward_hook(lambda _, __, out: lengths.add(len(out)))
    assert_agree(plain, ours, x, edges)
    assert lengths == {20}


@pytest.mark.parametrize(
    "make",
    [
        *(partial(layer_of, name, outputs=WIDTH) for name in OPTIONS),
        partial(layer_of, "GATConv", bias=False),
        partial(layer_of, "TransformerConv", root_weight=False),
        gnn.LGConv,
        partial(gnn.SimpleConv, "max"),
    ],
)
def test_a_result_owns_its_memory_and_gives_batched_gradients(make):
    """A reversible layer frees the storage of its input."""
    x, edges, layers = features(9, WIDTH), awkward_edges(), with_twin(make())
    jacobians = (torch.autograd.functional.jacobian(partial(f, edge_index=edges), x, vectorize=True) for f in layers)
    torch.testing.assert_close(*jacobians)
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            assert layers[1](x, edges).untyped_storage().resizable()


@pytest.mark.parametrize("name", OPTIONS)
def test_forward_mode_agrees(name):
    x, tangent, edges = features(9, WIDTH), features(9, WIDTH), awkward_edges()
    with forward_ad.dual_level():
        duals = [layer(forward_ad.make_dual(x, tangent), edges) for layer in with_twin(layer_of(name))]
        torch.testing.assert_close(*(forward_ad.unpack_dual(each).tangent for each in duals))


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_ties_share_the_gradient_of_an_extreme(aggr):
    x = torch.randint(-1, 2, (9, WIDTH)).double().requires_grad_()
    assert_agree(*with_twin(layer_of("SAGEConv", aggr=aggr)), x, awkward_edges())


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_large_scores_do_not_overflow(name):
    assert_agree(*with_twin(layer_of(name, heads=2)), features(9, WIDTH) * 1e4, awkward_edges())


def test_a_cached_gcn_keeps_its_first_graph_until_it_is_reset():
    plain, ours = with_twin(layer_of("GCNConv", cached=True))
    for _ in range(2):
        assert_agree(plain, ours, features(9, WIDTH), awkward_edges())
    for layer in (plain, ours):
        torch.manual_seed(2)
        layer.reset_parameters()
    assert_agree(plain, ours, features(9, WIDTH), awkward_edges())


def test_returned_edges_are_the_callers_to_change():
    (plain, ours), x, edges = with_twin(layer_of("GATConv")), features(9, WIDTH), EdgeIndex(awkward_edges())
    looped = ours(x, edges, return_attention_weights=True)[1][0]
    assert isinstance(looped, EdgeIndex)
    looped.as_tensor().zero_()
    assert_agree(plain, ours, x, edges)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in OPTIONS),
        ("SAGEConv", {"aggr": "max"}),
        ("GATConv", {"heads": 2, "edge_dim": 2}),
        ("GATv2Conv", {"heads": 2, "edge_dim": 2}),
    ],
)
def test_second_derivatives_agree(name, options):
    x, edges, found = features(9, WIDTH), awkward_edges(), []
    on_edges = [features(edges.shape[1], 2)] if "edge_dim" in options else []
    for layer in with_twin(layer_of(name, **options)):
        leaves = [x, *on_edges, *layer.parameters()]
        first = torch.autograd.grad(layer(x, edges, *on_edges).sin().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(each.square().sum() for each in first), leaves))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("destinations", [100, 2100])
@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "TransformerConv"])
def test_first_and_second_derivatives_agree_on_thousands_of_nodes(name, destinations):
    """The gradients of the weights are then summed in runs of nodes, with some left over."""
    x, edges, found = features(WIDTH, 2100).T, awkward_edges(2100, destinations, 3000), []
    layers = with_twin(layer_of(name))
    assert_agree(*layers, x, edges)
    for layer in layers:
        leaves = [x, *layer.parameters()]
        first = torch.autograd.grad(layer(x, edges).sin().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(each.square().sum() for each in first), leaves))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", OPTIONS)
def test_torch_func_agrees(name):
    x, edges = features(9, WIDTH), awkward_edges()
    jacobians = (torch.func.jacrev(layer)(x, edges) for layer in with_twin(layer_of(name)))
    torch.testing.assert_close(*jacobians)


@pytest.mark.parametrize("kind", AGGREGATIONS)
def test_an_aggregation_agrees(kind):
    plain, ours = with_twin(kind())
    x, index = torch.randint(-2, 3, (12, 3)).double().requires_grad_(), torch.randint(5, (12,))
    assert_agree(plain, ours, x, index)
    assert_agree(plain, ours, x, Index(index.sort().values), dim_size=8)
    assert_agree(plain, ours, x)
    assert_agree(plain, ours, features(12, 2, 3), index, dim=0)
    for data, options in ((x, {"ptr": torch.tensor([0, 5, 5, 12])}), (features(2, 12, 3), {"index": index})):
        torch.testing.assert_close(results_of(ours, data, **options), results_of(plain, data, **options))
    with pytest.raises(ValueError, match="dim_size"):
        ours(x, index, dim_size=2)


@pytest.mark.parametrize("kind", AGGREGATIONS)
def test_an_aggregation_leaves_an_index_of_another_length_to_pyg(kind):
    (plain, ours), x = with_twin(kind()), features(4, 3)
    assert ours(x, torch.tensor([1])).equal(plain(x, torch.tensor([1])))
    for length in (3, 5):
        with pytest.raises(RuntimeError, match="size"):
            ours(x, torch.arange(length))


@pytest.mark.parametrize(
    ("name", "hidden", "options"), [("GCNConv", 16, {}), ("GATConv", 8, {"heads": 2, "dropout": 0.6})]
)
def test_training_on_cora_reaches_the_same_accuracy(shared, name, hidden, options):
    nodes = {key: torch.from_numpy(value) for key, value in np.load(shared / "data/cora_nodes.npz").items()}
    edges = torch.from_numpy(np.stack(sp.load_npz(shared / "data/cora.npz").tocoo().coords)).long()
    x, labels, kind, accuracies = nodes["features"].float(), nodes["labels"].long(), getattr(gnn, name), []
    layers = kind(x.shape[1], hidden, **options), kind(hidden * options.get("heads", 1), 7)
    for model in with_twin(torch.nn.ModuleList(layers)):
        torch.manual_seed(1)
        optimiser = torch.optim.Adam(model.parameters(), 0.02, weight_decay=5e-4)
        for _ in range(25):
            optimiser.zero_grad()
            logits = model[1](model[0](x, edges).relu(), edges)
            torch.nn.functional.cross_entropy(logits[nodes["train"]], labels[nodes["train"]]).backward()
            optimiser.step()
        guesses = model.eval()[1](model[0](x, edges).relu(), edges).argmax(1)
        accuracies.append((guesses == labels)[nodes["test"]].float().mean().item())
    assert accuracies[1] > 0.75
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.005)
