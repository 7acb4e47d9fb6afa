"""Train a graph attention network (Velickovic et al., 2018) to classify nodes."""

import torch
from citations import Data, drop, main
from torch import Tensor, nn

import sparseops as so


class Attention(nn.Module):
    def __init__(self, graph: so.CSR, inputs: int, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.graph, self.dropout = graph, nn.Dropout(dropout)
        self.weight, self.as_source, self.as_destination = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
            for shape in [(inputs, heads * width), (heads, width), (heads, width)]
        )
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, x: Tensor | so.CSR) -> Tensor:
        h = (x @ self.weight).unflatten(1, self.as_source.shape)  # (nodes, heads, width)
        logits = so.gsddmm(self.graph, "add", (h * self.as_source).sum(-1), (h * self.as_destination).sum(-1))
        weights = self.dropout(so.edge_softmax(self.graph, nn.functional.leaky_relu(logits, 0.2)))  # (edges, heads)
        return so.gspmm(self.graph, "mul", "sum", self.dropout(h), weights[..., None]).flatten(1) + self.bias


class GAT(nn.Module):
    def __init__(self, graph: so.CSR, inputs: int, classes: int, heads: int = 8, width: int = 8) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.6)
        self.first = Attention(graph, inputs, heads, width, self.dropout.p)
        self.second = Attention(graph, heads * width, 1, classes, self.dropout.p)

    def forward(self, features: so.CSR) -> Tensor:
        hidden = nn.functional.elu(self.first(drop(features, self.dropout.p, self.training)))
        return self.second(self.dropout(hidden))


def build(data: Data) -> tuple[nn.Module, torch.optim.Optimizer]:
    model = GAT(data.graph, data.features.shape[1], int(data.labels.max()) + 1)
    return model, torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)


if __name__ == "__main__":
    main(__doc__, build, epochs=200)
