"""Train a graph convolutional network (Kipf and Welling, 2017) to classify nodes."""

import numpy as np
import torch
from citations import Data, drop, main
from torch import Tensor, nn

import sparseops as so


class Convolution(nn.Module):
    def __init__(self, adjacency: so.CSR, inputs: int, outputs: int) -> None:
        super().__init__()
        self.adjacency = adjacency
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor | so.CSR) -> Tensor:
        return self.adjacency @ (x @ self.weight) + self.bias


class GCN(nn.Module):
    def __init__(self, graph: so.CSR, inputs: int, classes: int, hidden: int = 16, dropout: float = 0.5) -> None:
        super().__init__()
        scales = np.diff(graph.indptr).astype(np.float32) ** -0.5
        adjacency = so.asparse(graph.with_data(so.gsddmm(graph, "mul", scales, scales)))
        self.first, self.second = Convolution(adjacency, inputs, hidden), Convolution(adjacency, hidden, classes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, features: so.CSR) -> Tensor:
        hidden = self.first(drop(features, self.dropout.p, self.training)).relu()
        return self.second(self.dropout(hidden))


def build(data: Data) -> tuple[nn.Module, torch.optim.Optimizer]:
    model = GCN(data.graph, data.features.shape[1], int(data.labels.max()) + 1)
    groups = [{"params": model.first.parameters(), "weight_decay": 5e-4}, {"params": model.second.parameters()}]
    return model, torch.optim.Adam(groups, lr=0.01)


if __name__ == "__main__":
    main(__doc__, build, epochs=200)
