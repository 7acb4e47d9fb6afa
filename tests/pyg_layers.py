"""Random calls of PyTorch Geometric's layers, and comparing them with and without sparseops."""

import copy
import tracemalloc
from contextlib import contextmanager
from unittest import mock

import torch
import torch_geometric.nn as gnn
from torch_geometric import EdgeIndex

from sparseops.pyg import accelerate

EITHER = (False, True)
REDUCTIONS = ("add", "mean", "max", "min")
ATTENTION = {"heads": (1, 3), "concat": EITHER, "dropout": (0, 0.4), "edge_dim": (None, 1, 2), "bias": EITHER}
ADDITIVE = {
    **ATTENTION,
    "negative_slope": (0.2, 0),
    "add_self_loops": EITHER,
    "fill_value": ("mean", 0.5),
    "residual": EITHER,
}
OPTIONS = {
    "GCNConv": {
        "improved": EITHER,
        "cached": EITHER,
        "add_self_loops": (None, False),
        "normalize": (True, True, False),
        "bias": EITHER,
    },
    "SAGEConv": {"aggr": REDUCTIONS, "normalize": EITHER, "root_weight": EITHER, "project": EITHER, "bias": EITHER},
    "GINConv": {"aggr": REDUCTIONS, "eps": (0.0, 0.3), "train_eps": EITHER},
    "GraphConv": {"aggr": REDUCTIONS, "bias": EITHER},
    "GATConv": ADDITIVE,
    "GATv2Conv": {**ADDITIVE, "share_weights": EITHER},
    "TransformerConv": {**ATTENTION, "beta": EITHER, "root_weight": EITHER},
}
WIDTH = 5


def layer_of(name, inputs=WIDTH, outputs=4, **options):
    """A PyG layer in float64, with no parameter left at zero."""
    sizes = (torch.nn.Linear(WIDTH, outputs),) if name == "GINConv" else (inputs, outputs)
    layer = getattr(gnn, name)(*sizes, **options).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


def with_twin(model):
    return model, accelerate(copy.deepcopy(model))


def features(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def awkward_edges(rows=9, columns=9, count=30):
    """Unsorted edges, with loops and parallel edges, and none at the last node of either side."""
    edges = torch.stack([torch.randint(rows - 1, (count,)), torch.randint(columns - 1, (count,))])
    return torch.cat([edges, edges[:, :3], torch.tensor([[1, 2, 2], [1, 2, 2]])], 1)


def random_call(name, random):
    """A layer with random options, and its arguments."""
    options = {key: random.choice(values) for key, values in OPTIONS[name].items()}
    options["flow"] = random.choice(("source_to_target", "target_to_source"))
    is_reversed, takes_size = (
        options["flow"] == "target_to_source",
        name in ("SAGEConv", "GINConv", "GraphConv", "GATConv"),
    )
    kind = (
        "one"
        if name == "GCNConv"
        else random.choice(("one", "one", "pair", "half" if takes_size and not is_reversed else "pair"))
    )
    rows, columns = (9, 9) if kind == "one" or is_reversed else random.choice(((9, 6), (6, 9)))
    x = features(rows, WIDTH)
    arguments = {"x": x if kind == "one" else (x, features(columns, WIDTH) if kind == "pair" else None)}
    edges = awkward_edges(rows, columns)
    if name == "GATConv" and kind == "half":  # PyG's softmax then takes the sources for the destinations.
        edges = edges % min(rows, columns)
    if options.get("edge_dim") and options.get("fill_value") == "mean":  # PyG then needs a loop at each destination.
        edges[1] %= min(rows, columns)
    if random.random() < 0.3:
        edges = EdgeIndex(edges, sparse_size=(rows, columns))
        edges = edges.sort_by("row").values if random.random() < 0.5 else edges
    arguments["edge_index"] = edges
    if takes_size and (kind == "half" or random.random() < 0.3):
        arguments["size"] = rows, columns
    if name in ("GCNConv", "GraphConv") and options.get("aggr") not in ("max", "min") and random.random() < 0.5:
        arguments["edge_weight"] = torch.rand(edges.shape[1], dtype=torch.float64, requires_grad=True)
    if width := options.get("edge_dim"):
        arguments["edge_attr"] = features(edges.shape[1], width)
    if "heads" in options:
        arguments["return_attention_weights"] = random.choice((None, None, True, False))
    inputs = random.choice((WIDTH, (WIDTH, WIDTH))) if name != "GCNConv" else WIDTH
    return layer_of(name, inputs, random.choice((1, 4, 19)), **options).train(random.random() < 0.7), arguments


def tensors_in(value):
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    if isinstance(value, (tuple, list)):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def results_of(model, *arguments, **keywords):
    """The outputs, and the gradients of every parameter and argument. Dropout makes the same draws each time."""
    torch.manual_seed(1)
    outputs = tensors_in(model(*arguments, **keywords))
    loss = sum((each * torch.randn(each.shape).to(each.device)).sum() for each in outputs if each.requires_grad)
    leaves = [
        *model.parameters(),
        *(each for each in tensors_in([*arguments, *keywords.values()]) if each.requires_grad),
    ]
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True)


@contextmanager
def without_messages():
    """Makes PyG's own `scatter` fail, and with it PyG's message passing and aggregation."""
    with mock.patch("torch_geometric.utils._scatter.broadcast", side_effect=AssertionError("PyG's code ran")):
        yield


def assert_agree(plain, ours, *arguments, **keywords):
    """Assert that both models give the same results, and that `ours` runs on the kernels."""
    expected = results_of(plain, *arguments, **keywords)
    with without_messages():
        found = results_of(ours, *arguments, **keywords)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10)


def largest_allocation(step):
    """The bytes of a step's largest allocation.

    The profiler does not see the kernels' results, which are NumPy's memory, so their peak counts too.
    """
    tracemalloc.start()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return max(peak, *(each.nbytes() for each in profile.kineto_results.events() if each.name() == "[memory]"))
