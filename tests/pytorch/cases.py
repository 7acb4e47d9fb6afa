"""A small awkward graph, and the operations written in plain PyTorch."""

import torch
from torch._dynamo.variables import torch_function

import sparseops as so

# Unsorted, with a duplicate edge; source 2 and destination 1 have no edge.
ROWS, COLUMNS, SHAPE = [3, 0, 1, 3, 0, 1, 3], [0, 2, 4, 0, 3, 0, 2], (4, 5)
LENGTHS = {"u": 4, "v": 5, "e": 7}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}
# Before PyTorch 2.8, the compiler looks for `__torch_function__` in a way that a matrix cannot serve.
COMPILES_OPERATOR = not hasattr(torch_function, "build_torch_function_fn")


def product(x, y):
    """``x @ y``, or the function that the manual gives for it where that would break a compiled graph."""
    return x @ y if COMPILES_OPERATOR else so.matmul(x, y)


def graph(on="cpu", form="coo"):
    coo = so.COO(ROWS, COLUMNS, shape=SHAPE).to(on)
    return {"coo": coo, "csr": coo.tocsr(), "csc": coo.T.tocsr().T}[form]


def leaf(*shape, on="cpu", dtype=torch.float64):
    """Values away from zero, so that they can divide."""
    return (torch.rand(shape, dtype=dtype) + 0.5).to(on).requires_grad_()


def ends(g):
    coo = g.to("cpu").tocoo()
    return {"u": torch.tensor(coo.row).to(g.device), "v": torch.tensor(coo.col).to(g.device)}


def dense(g, values):
    return values.new_zeros(g.shape).index_put(tuple(ends(g).values()), values, accumulate=True)


def gsddmm(g, op, lhs, rhs, lhs_target="u", rhs_target="v"):
    pairs = [(lhs, lhs_target), (rhs, rhs_target)]
    lhs, rhs = (data if data is None or target == "e" else data[ends(g)[target]] for data, target in pairs)
    if op.startswith("copy"):
        return lhs if op == "copy_lhs" else rhs
    rank = max(lhs.ndim, rhs.ndim)
    lhs, rhs = (each.reshape(len(each), *[1] * (rank - each.ndim), *each.shape[1:]) for each in (lhs, rhs))
    if op == "dot":
        return lhs * rhs if rank == 1 else (lhs * rhs).sum(-1, keepdim=True)
    return BINARY[op](lhs, rhs)


def gspmm(g, op, reduce_op, lhs, rhs):
    messages, reduce = gsddmm(g, op, lhs, rhs, "u", "e"), {"max": "amax", "min": "amin"}.get(reduce_op, reduce_op)
    groups = [messages[ends(g)["v"] == v] for v in range(g.shape[1])]
    return torch.stack([getattr(each, reduce if len(each) else "sum")(0) for each in groups])


def edge_softmax(g, logits, norm_by="dst"):
    g, weights = g if norm_by == "dst" else g.T, logits.exp()
    return gsddmm(g, "div", weights, gspmm(g, "copy_rhs", "sum", None, weights), "e", "v")


def attention(g, query, key, value, scale=None, bias=None):
    scores = gsddmm(g, "dot", key, query) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias.reshape(*bias.shape, *[1] * (scores.ndim - bias.ndim))
    return gspmm(g, "mul", "sum", value, edge_softmax(g, scores))


def masked_attention(query, key, value, mask):
    weights = (query @ key.mT * query.shape[-1] ** -0.5).exp() * mask
    return weights / (weights.sum(-1, keepdim=True) + ~mask.any(-1, keepdim=True)) @ value


def assert_same_gradients(ours, reference, inputs, **tolerances):
    """Both functions give the same result, and the same gradients for one random gradient of it."""
    got, expected = ours(*inputs), reference(*inputs)
    torch.testing.assert_close(got, expected, **tolerances)
    leaves, seed = [each for each in inputs if getattr(each, "requires_grad", False)], torch.randn_like(got)
    gradients = (torch.autograd.grad(result, leaves, seed) for result in (got, expected))
    torch.testing.assert_close(*gradients, **tolerances)


def every_function(g, p, x, y):
    """A vector that depends on values `p`, source features `x` and destination features `y` in every way."""
    scores = so.edge_softmax(g, so.masked_matmul(x, y.T, g).data + so.gsddmm(g, "dot", x, y)[:, 0])
    parts = [so.gspmm(g, "mul", reduce_op, x, scores) for reduce_op in ("sum", "mean", "max")]
    parts += [product(g.with_data(p), y), product(x.T, g.with_data(p)), so.attention(g, y, x, x, bias=p), so.pow(x, x)]
    return torch.cat([each.flatten() for each in parts])
