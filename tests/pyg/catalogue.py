"""Every `MessagePassing` class that PyG ships, with arguments for its constructor and its `forward`."""

import inspect
from functools import partial
from unittest import mock

import torch
import torch_geometric.nn as gnn
from pyg_layers import awkward_edges

NODES = 20
METADATA = ["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "to", "a")]
# These need a compiled package even to aggregate, and `FusedGATConv` never calls `propagate`.
UNAVAILABLE = {"SplineConv", "FusedGATConv"}


def _descendants(kind):
    for child in kind.__subclasses__():
        yield from (child, *_descendants(child))


SHIPPED = {
    kind.__name__: kind
    for kind in sorted(set(_descendants(gnn.MessagePassing)), key=lambda kind: kind.__name__)
    if kind.__module__.startswith("torch_geometric.") and kind.__name__ not in UNAVAILABLE
}


def _options(width):
    """Values for the parameters that have no default, by name; and then each layer's own."""
    linear = partial(torch.nn.Linear, out_features=width)
    sizes = dict.fromkeys(("in_channels", "out_channels", "channels", "hidden_channels", "num_filters"), width)
    counts = dict.fromkeys(("K", "k", "num_layers", "num_relations", "num_heads", "kernel_size", "filter_size"), 2)
    on_edges = dict.fromkeys(("edge_dim", "dim", "num_rbf", "edge_type_emb_dim", "edge_attr_emb_dim"), 3)
    common = sizes | counts | on_edges | {"alpha": 0.3, "cutoff": 5.0, "metadata": METADATA, "nn": linear(width)}
    heads = {"heads": 2, "out_channels": width // 2}
    visnet = {"vecnorm_type": None, "trainable_vecnorm": False}
    return common, {
        "APPNP": {"dropout": 0.2},
        "ARMAConv": {"num_stacks": 2, "num_layers": 2},
        "CFConv": {"nn": linear(3)},
        "CGConv": {"dim": 3},
        "Decoder": {"in_channels": 4 * width},
        "DynamicEdgeConv": {"nn": linear(2 * width)},
        "EdgeConv": {"nn": linear(2 * width)},
        "EGConv": {"aggregators": ["symnorm", "mean", "max"], "num_heads": 2, "num_bases": 2},
        "Encoder": {"in_channels": 3 * width},
        "FAConv": {"dropout": 0.2},
        "GATConv": heads | {"dropout": 0.2},
        "GATv2Conv": heads,
        "GeneralConv": {"attention": True},
        "GINEConv": {"edge_dim": 3},
        "GravNetConv": {"space_dimensions": 3, "propagate_dimensions": width},
        "HANConv": {"heads": 2, "dropout": 0.2},
        "HEATConv": {"num_node_types": 2, "num_edge_types": 2},
        "HGTConv": {"heads": 2},
        "LPAttLayer": {"node_dim": None, "dropout": 0.1, "num_heads": 1},
        "NNConv": {"nn": torch.nn.Linear(3, width * width)},
        "PDNConv": {"hidden_channels": 2},
        "PNAConv": {"aggregators": ["mean", "max", "std"], "scalers": ["amplification"], "deg": torch.arange(5)},
        "PointGNNConv": {"mlp_h": torch.nn.Linear(width, 3), "mlp_f": linear(width + 3), "mlp_g": linear(width)},
        "PointNetConv": {"local_nn": linear(width + 3)},
        "PPFConv": {"local_nn": linear(width + 4)},
        "ResGatedGraphConv": {"edge_dim": 3},
        "SignedConv": {"first_aggr": True},
        "SparseLinear": {"in_channels": NODES},
        "SuperGATConv": heads,
        "TransformerConv": heads,
        "ViS_MP": visnet,
        "ViS_MP_Vertex": visnet,
    }


def _arguments(name, width, count):
    """Values for the parameters of `forward` that have no default, by name; and then the layer's own."""
    edges = awkward_edges(NODES + 1, NODES + 1, count - 6)
    x, other, weights, attributes, wide = (
        torch.rand(shape, requires_grad=True)
        for shape in ((NODES, width), (NODES, width), (count,), (count, 3), (count, width))
    )
    points, kinds = torch.randn(2, NODES, 3, requires_grad=True).unbind(), torch.randint(2, (count,))
    common = {
        **dict.fromkeys(("x", "y", "node_feats"), x),
        **dict.fromkeys(("edge_index", "hyperedge_index", "pos_edge_index"), edges),
        **dict.fromkeys(("edge_weight", "r_ij"), weights),
        **dict.fromkeys(("edge_attr", "d_ij"), attributes),
        **dict.fromkeys(("f_ij", "ppr_rpes"), wide),
        **dict.fromkeys(("x_0", "x_label"), other),
        **dict.fromkeys(("node_type", "z"), torch.arange(NODES) % 2),
        "neg_edge_index": edges.flip(0),
        "edge_type": kinds,
        "pos": points[0],
        "normal": points[1],
        "vec": torch.randn(NODES, 3, width),
        "mask": kinds[:, None],
        "edge_feats": torch.cat([x, other], 1),
        "x_dict": {"a": x, "b": other},
        "edge_index_dict": dict.fromkeys(METADATA[1], edges),
    }
    own = {}
    if name in ("CGConv", "GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv", "ResGatedGraphConv"):
        own["edge_attr"] = attributes
    if name in ("Decoder", "Encoder"):
        own["edge_attr"] = wide
    if "RG" in name:
        own["edge_type"] = kinds
    if name in ("GCNConv", "GraphConv", "LEConv", "SGConv", "SimpleConv", "SparseLinear", "WLConvContinuous"):
        own["edge_weight"] = weights
    if name == "DNAConv":
        own["x"] = torch.stack([x, other], 1)
    return common, own


def _filled(function, common, own):
    parameters = inspect.signature(function).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD]
    return {name: common.get(name) for name in required} | own


def _propagated(edges, arguments, layer):
    with mock.patch.object(layer, "forward", layer.propagate):
        return layer(edges, **arguments)


def shipped_call(name, width, count):
    """A layer in the default dtype, and a function that calls any copy of it on `count` edges; and the inputs."""
    common, own = _options(width)
    with mock.patch("torch_geometric.typing.WITH_KNN", True):
        layer = SHIPPED[name](**_filled(SHIPPED[name], common, own.get(name, {})))
    common, own = _arguments(name, width, count)
    # Two layers find their own edges, with a compiled package. They are given ours.
    if name == "DynamicEdgeConv":
        return layer, partial(_propagated, common["edge_index"], {"x": (common["x"], common["x"])}), common
    if name == "GravNetConv":
        given = {"x": (common["x"], None), "edge_weight": common["edge_weight"], "size": (NODES, NODES)}
        return layer, partial(_propagated, common["edge_index"], given), common
    if name == "PANConv":  # It takes a sparse matrix of torch_sparse's, which it multiplies itself.
        given = {"x": common["x"], "edge_weight": common["edge_weight"]}
        return layer, partial(_propagated, common["edge_index"], given), common
    arguments = _filled(layer.forward, common, own)
    return layer, lambda layer: layer(**arguments), common
