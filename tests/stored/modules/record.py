"""Record what users store of `sparseops.nn`: python record.py FOLDER, with the release that FOLDER is named after.

Recorded files never change. Each holds an input and what plain dense PyTorch gives for it.
"""

import copy
import io
import sys
from pathlib import Path
from zipfile import ZipFile

import scipy.sparse as sp
import torch
from torch import nn
from torch.nn.utils import prune

import sparseops as so
from sparseops.nn import SparseLinear, SparseMatrix, scaled_dot_product_attention, sparsify


def new_network():
    """A network whose convolution 70d2180 left dense."""
    return nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4, bias=False))


def new_tied_network():
    """A network with a tied last layer, which 70d2180 swapped and so untied."""
    model = nn.Sequential(nn.Embedding(10, 6), nn.Linear(6, 6), nn.Linear(6, 10))
    model[2].weight = model[0].weight
    return model


def densely(model, x):
    """The result of a sequence of layers, with a dense matrix in place of each sparse one."""
    with torch.no_grad():
        for layer in model:
            x = layer.to_dense()(x) if isinstance(layer, SparseLinear) else layer(x)
    return x


def trained(model, x):
    """Pruned, swapped, and trained for a step, after which layers that were tied differ."""
    for layer in model:
        if isinstance(layer, (nn.Linear, nn.Conv2d)):
            prune.remove(prune.l1_unstructured(layer, "weight", 0.6), "weight")
    sparsify(model)(x).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.zero_grad()
    return model


def modules():
    """For each name, a module, an input and the result."""
    for format in ("csr", "csc", "coo"):
        a, x = sp.random_array((4, 5), density=0.4, format=format, dtype="f4", rng=0), torch.randn(5, 2)
        yield format, SparseMatrix(a, trainable=format == "csc"), x, torch.tensor(a.toarray()) @ x
    yield "pattern", SparseMatrix(so.asparse(a).with_data(None)), x, torch.tensor(a.toarray() != 0).float() @ x
    layer, x = SparseLinear(a, torch.randn(4)), torch.randn(3, 5)
    yield "linear", layer, x, densely([layer], x)
    masked = copy.deepcopy(layer)
    prune.l1_unstructured(masked.weight, "values", 0.5)
    yield "masked", masked, x, densely([masked], x)
    holder = nn.Sequential(SparseMatrix(a))
    holder.matrix = holder[0]()
    yield "holder", holder, x.T, torch.tensor(a.toarray()) @ x.T
    for name, model, x in (
        ("network", new_network(), torch.randn(2, 2, 3, 3)),
        ("tied", new_tied_network(), torch.arange(10)),
    ):
        yield name, trained(model, x), x, densely(model, x)


class EveryOperator(nn.Module):
    """Calls each function that a program can hold. `densely` gives the same results without sparseops."""

    def __init__(self):
        super().__init__()
        self.row, self.col = [0, 0, 1, 2, 2, 3, 4], [0, 1, 2, 2, 3, 4, 1]
        self.links = SparseMatrix(so.COO(self.row, self.col, torch.randn(7), shape=(5, 5)))
        self.layer = SparseLinear.from_dense(nn.Linear(5, 3), sparsity=0.5)
        self.register_buffer("index", torch.tensor([1, 0, 1, 2, 0]))
        self.register_buffer("indptr", torch.tensor([0, 2, 5]))

    def forward(self, x):
        a = self.links()
        built, batch = so.COO(self.index, self.index.flip(0), shape=(5, 5)), a.with_data(torch.stack([a.data, -a.data]))
        return (
            self.layer(x),
            so.mv(a, x[0]),
            so.matmul(a, x),
            so.matmul(x, a),
            so.addmm(x, a, x, 2.0, 3.0),
            so.addmm(x, x, a, 2.0, 3.0),
            so.masked_matmul(x, x, a).data,
            so.matmul(built, x),
            so.matmul(batch, x),
            so.gspmm(a, "mul", "sum", x, a.data),
            so.gspmm(a, "copy_lhs", "max", x, None),
            so.gsddmm(a, "sub", x, x),
            so.edge_softmax(a, a.data),
            so.attention(a, x, x, x),
            scaled_dot_product_attention(x, x, x, a),
            scaled_dot_product_attention(x, x, x, x @ x.T > 0),
            so.scatter(x, self.index, size=3),
            so.segment(x, self.indptr, reduce="mean"),
            so.scatter_softmax(x, self.index, size=3),
            so.maximum(x, 0.5),
            so.pow(x.abs(), x[0], axis=0),
        )

    @torch.no_grad()
    def densely(self, x):
        row, col, index = torch.tensor(self.row), torch.tensor(self.col), self.index
        a, attend = torch.tensor(self.links().toarray()), nn.functional.scaled_dot_product_attention
        built = torch.zeros(5, 5).index_put_((index, index.flip(0)), torch.ones(5), accumulate=True)
        return (
            self.layer.to_dense()(x),
            a @ x[0],
            a @ x,
            x @ a,
            2 * x + 3 * a @ x,
            2 * x + 3 * x @ a,
            (x @ x)[row, col],
            built @ x,
            torch.stack([a, -a]) @ x,
            a.T @ x,
            torch.stack([x[row[col == node]].amax(0) for node in range(5)]),
            x[row] - x[col],
            a.masked_fill(a == 0, -torch.inf).softmax(0)[row, col],
            attend(x, x, x, a.T != 0),
            attend(x, x, x, a != 0),
            attend(x, x, x, x @ x.T > 0),
            torch.zeros(3, 5).index_add(0, index, x),
            torch.stack([x[:2].mean(0), x[2:].mean(0)]),
            x.exp() / torch.zeros(3, 5).index_add(0, index, x.exp())[index],
            x.clamp(min=0.5),
            x.abs() ** x[0, :, None],
        )


def operator_schemas():
    """The schemas by which saved programs call operators, also those that `EveryOperator` does not reach."""
    return sorted(str(each) for each in torch._C._jit_get_all_schemas() if each.name.startswith("sparseops::"))


def main(folder):
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    (folder / "operators.txt").write_text("".join(f"{each}\n" for each in operator_schemas()))
    cases = {name: case for name, *case in modules()}
    torch.save(cases, folder / "whole.pt")
    torch.save({name: (module.state_dict(), *rest) for name, (module, *rest) in cases.items()}, folder / "states.pt")

    model, x = EveryOperator(), torch.randn(5, 5)
    torch.save((x, model.densely(x)), folder / "results.pt")
    program = torch.export.export(model, (x,))
    for node in program.graph.nodes:  # They name files of the machine that records.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "exported.pt2")
    torch.jit.save(torch.jit.trace(model, (x,)), traced := io.BytesIO())
    with ZipFile(traced) as whole, ZipFile(folder / "traced.pt", "w") as stripped:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # So do these.
                stripped.writestr(name, whole.read(name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
