"""Record an accelerated model with every class that commit 70d2180 swapped in. Run it with that commit installed."""

from pathlib import Path

import torch
import torch_geometric.nn as gnn

from sparseops.pyg import accelerate

torch.manual_seed(0)
x, edge_index = torch.randn(6, 3), torch.randint(6, (2, 20))
layers = [
    gnn.GCNConv(3, 2, cached=True),
    gnn.SAGEConv(3, 2),
    gnn.GINConv(torch.nn.Linear(3, 2), eps=0.5),
    gnn.GraphConv(3, 2, aggr="max"),
    gnn.GATConv(3, 2, heads=2),
    gnn.GATv2Conv(3, 2, heads=2),
    gnn.TransformerConv(3, 2, heads=2),
]
aggregations = [gnn.SumAggregation(), gnn.MeanAggregation(), gnn.MaxAggregation()]
model = accelerate(torch.nn.ModuleList(layers + aggregations))
arguments = [(x, edge_index)] * len(layers) + [(x, edge_index[0, :6])] * len(aggregations)
with torch.no_grad():
    outputs = [module(*given) for module, given in zip(model, arguments, strict=True)]
for layer in layers:
    layer.inspector._source_dict.clear()  # A cache of PyG's source text, which it reads again on demand.
torch.save((model, arguments, outputs), Path(__file__).with_name("70d2180.pt"))
