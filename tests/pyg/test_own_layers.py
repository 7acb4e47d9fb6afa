"""Layers as users write them give PyG's results, whatever their `message` does with the gathered features."""

import copy
from functools import partial

import pytest
import torch
import torch_geometric.nn as gnn
from pyg_layers import awkward_edges, features, largest_allocation, results_of, with_twin
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import scatter, softmax, to_torch_coo_tensor, to_torch_csr_tensor

import sparseops as so

NODES, WIDTH = 9, 6
close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-10)


class Own(gnn.MessagePassing):
    """Its message is `rule(layer, x_i, x_j, w)`, where `w` has one column."""

    def __init__(self, rule, aggr="sum", width=WIDTH):
        super().__init__(aggr, node_dim=0)
        self.rule = rule
        self.one, self.two, self.three = (torch.nn.Linear(n, width).double() for n in (width, 2 * width, 2 * width + 1))

    def forward(self, x, edges, w):
        return self.propagate(edges, x=x, w=w * 1)

    def message(self, x_i, x_j, w):
        return self.rule(self, x_i, x_j, w)


class Weighted(gnn.MessagePassing):
    def forward(self, x, edges, w, size=None):
        return self.propagate(edges, x=x, w=w, size=size)

    def message(self, x_j, w):
        return w.view(-1, 1) * x_j


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Unchanged(Reversal):
    @staticmethod
    def forward(ctx, x):
        return x


class DoubledInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


class ThroughNumpy(DoubledInPlace):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(2 * x.detach().numpy())


SCRIPTS = torch.jit.CompilationUnit("""
def gated(x, w):
    return x * x.sigmoid() * w

def written(x):
    x[:, :2].mul_(3.0)
""")


def after(*steps):
    """The last of some values that were computed in order."""
    return steps[-1]


def with_weights_changed_later(x_j, w):
    w = w.detach().clone()
    with torch.no_grad():
        product = x_j * w
    w.zero_()
    return product + x_j


def with_an_item_set(x_j):
    x_j[:, 0] = 1
    return x_j


def with_a_gradient_hook(x_j):
    if x_j.requires_grad:
        x_j.register_hook(lambda grad: 2 * grad)
    return x_j


def with_its_own_gradient(x_j):
    if not x_j.requires_grad:
        return x_j
    return torch.autograd.grad((x_j * 2).sin().sum(), x_j, create_graph=True)[0]


NEVER_STORED = {
    "plain": lambda s, x_i, x_j, w: x_j,
    "destination": lambda s, x_i, x_j, w: x_i * w,
    "weighted": lambda s, x_i, x_j, w: torch.mul(w.sigmoid(), x_j),
    "scaled": lambda s, x_i, x_j, w: -(0.5 * x_j * w) / 3,
    "divided": lambda s, x_i, x_j, w: x_j / (w.abs() + 1),
    "masked": lambda s, x_i, x_j, w: x_j * (w > 0),
    "by heads": lambda s, x_i, x_j, w: (x_j.view(len(w), 2, -1) * w.expand(-1, 2).unsqueeze(2)).view(x_j.shape),
    "linear": lambda s, x_i, x_j, w: s.one(x_j) * w,
    "attention": lambda s, x_i, x_j, w: (x_j * s.one.bias).sum(-1).tanh().unsqueeze(1) * x_j * x_i.sum(1, True),
    "dot product": lambda s, x_i, x_j, w: (x_i * x_j).sum(-1, keepdim=True).tanh() * x_j,
}
OTHERS = {
    "twice": lambda s, x_i, x_j, w: x_j * w + x_j * x_j,
    "squared product": lambda s, x_i, x_j, w: (m := x_j * w) * m,
    "product times its factor": lambda s, x_i, x_j, w: (x_j * w) * x_j,
    "written": lambda s, x_i, x_j, w: x_j.relu_(),
    "written, and not used": lambda s, x_i, x_j, w: after(x_j.add_(1), x_j),
    "written by a functional": lambda s, x_i, x_j, w: functional.dropout(x_j, 0.5, inplace=True),
    "written through a view": lambda s, x_i, x_j, w: after(x_j.view(-1, 2, 3).mul_(2), x_j),
    "written through a slice": lambda s, x_i, x_j, w: after(x_j[:, :2].zero_(), x_j * w),
    "written through data": lambda s, x_i, x_j, w: after(x_j.data.mul_(2), x_j),
    "written under a view": lambda s, x_i, x_j, w: after(v := x_j.view(-1, 2, 3), x_j.add_(1), v.flatten(1)),
    "written after a product": lambda s, x_i, x_j, w: after(m := x_j * 2, x_j.add_(1), m),
    "written after a difference": lambda s, x_i, x_j, w: after(m := x_j - x_i, x_j.add_(1), m + x_j),
    "written after a cat": lambda s, x_i, x_j, w: after(m := torch.cat([x_i, x_j], 1), x_j.add_(1), s.two(m)),
    "written before a cat": lambda s, x_i, x_j, w: s.two(torch.cat([x_i, x_j.add_(1)], 1)),
    "part written after a cat": lambda s, x_i, x_j, w: after(m := torch.cat([x_i, x_j, w], 1), w.add_(1), s.three(m)),
    "item set": lambda s, x_i, x_j, w: with_an_item_set(x_j),
    "weights changed later": lambda s, x_i, x_j, w: with_weights_changed_later(x_j, w),
    "function": lambda s, x_i, x_j, w: Cube.apply(x_j),
    "function of a product": lambda s, x_i, x_j, w: Cube.apply(x_j * w) + x_j,
    "function that views": lambda s, x_i, x_j, w: Reversal.apply(x_j),
    "function that returns its input": lambda s, x_i, x_j, w: Unchanged.apply(x_j),
    "function that writes": lambda s, x_i, x_j, w: DoubledInPlace.apply(x_j) * w,
    "function that writes, and is not used": lambda s, x_i, x_j, w: after(DoubledInPlace.apply(x_j), x_j),
    "function through numpy": lambda s, x_i, x_j, w: ThroughNumpy.apply(x_j),
    "script": lambda s, x_i, x_j, w: SCRIPTS.gated(x_j, w),
    "script that writes": lambda s, x_i, x_j, w: after(SCRIPTS.written(x_j), x_j * w),
    "vmap": lambda s, x_i, x_j, w: torch.vmap(torch.sin)(x_j),
    "checkpoint": lambda s, x_i, x_j, w: checkpoint(s.two, torch.cat([x_i, x_j], 1), use_reentrant=False),
    "detached": lambda s, x_i, x_j, w: x_j.detach() * w,
    "as_tensor": lambda s, x_i, x_j, w: torch.as_tensor(x_j, dtype=torch.float32).double() * w,
    "copied": lambda s, x_i, x_j, w: copy.deepcopy(x_j.detach()) * w + x_i,
    "gradient hook": lambda s, x_i, x_j, w: with_a_gradient_hook(x_j),
    "gradient hook on a factor": lambda s, x_i, x_j, w: after(m := x_j * w, with_a_gradient_hook(x_j), m),
    "own gradient": lambda s, x_i, x_j, w: with_its_own_gradient(x_j),
    "by features": lambda s, x_i, x_j, w: after(m := x_j * s.one.weight[:1].detach(), x_j.add_(1), m.relu_() + x_j),
    "cat": lambda s, x_i, x_j, w: s.three(torch.cat([x_i, x_j, w], -1)).relu(),
    "cat of a difference": lambda s, x_i, x_j, w: s.two(torch.cat([x_i, x_j - x_i], 1)),
    "cat of a product": lambda s, x_i, x_j, w: s.two(torch.cat([x_i * w, x_j], 1)),
    "matmul": lambda s, x_i, x_j, w: (x_i + x_j) @ s.one.weight + x_j @ s.one.weight,
    "floor of a quotient": lambda s, x_i, x_j, w: (x_j / 49 * 49).floor() + x_j,
}
RULES = NEVER_STORED | OTHERS


@pytest.fixture
def call():
    edges = awkward_edges(NODES, NODES)
    return features(NODES, WIDTH), edges, features(edges.shape[1], 1)


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize("name", RULES)
def test_a_message_agrees_with_and_without_gradients(call, name, aggr):
    layers, before = with_twin(Own(RULES[name], aggr)), call[0].clone()
    close(*(results_of(each, *call) for each in layers))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            close(*(after(torch.manual_seed(1), each(*call)) for each in layers))
    assert call[0].equal(before)


def test_messages_agree_while_a_profiler_records_shapes(call):
    """It holds on to the inputs of each operator and function."""
    with torch.profiler.profile(record_shapes=True):
        for name, rule in RULES.items():
            plain, ours = with_twin(Own(rule))
            if name.startswith("function that writes"):
                with pytest.raises(RuntimeError, match=r"while a profiler records shapes|marked as dirty"):
                    ours(*call)
            else:
                close(results_of(ours, *call), results_of(plain, *call), msg=name)


@pytest.mark.parametrize("aggr", ["mean", "min"])
@pytest.mark.parametrize("name", [*NEVER_STORED, "function", "script", "cat", "cat of a difference"])
def test_second_derivatives_agree(call, name, aggr):
    found, leaves = [], [call[0], call[2]]
    for layer in with_twin(Own(RULES[name], aggr)):
        first = torch.autograd.grad(layer(*call).sin().sum(), leaves, create_graph=True, materialize_grads=True)
        found.append(torch.autograd.grad(sum(each.square().sum() for each in first), leaves, materialize_grads=True))
    close(*found)


@pytest.mark.parametrize("name", [*NEVER_STORED, "cat", "cat of a difference", "function"])
def test_autocast_gives_pygs_dtypes(call, name):
    x, edges, w = call
    with torch.autocast("cpu"):
        found = [results_of(each, x.float(), edges, w.float())[0] for each in with_twin(Own(RULES[name]).float())]
    torch.testing.assert_close(*found, rtol=0.05, atol=0.1)


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("name", NEVER_STORED)
def test_a_scaled_message_is_never_stored(name, aggr):
    width, edges = 64, awkward_edges(20, 20, 3000)
    layer, arguments = with_twin(Own(RULES[name], aggr, width))[1], (features(20, width), edges, features(3006, 1))
    assert largest_allocation(lambda: layer(*arguments).sum().backward()) < 3000 * width * 8 / 3


def test_a_large_gather_agrees():
    edges = awkward_edges(50, 50, 33_000)
    arguments = features(50, 64), edges, features(edges.shape[1], 1)
    close(*(results_of(each, *arguments) for each in with_twin(Own(RULES["written"], width=64))))


def test_a_linear_map_of_a_cat_runs_for_each_node(call):
    layer = with_twin(Own(lambda s, x_i, x_j, w: s.two(torch.cat([x_i, x_j], 1))))[1]
    with torch.profiler.profile(record_shapes=True) as profile:
        layer(*call).sum().backward()
    shapes = [shape for each in profile.events() if each.name.endswith("mm") for shape in each.input_shapes]
    assert {size for shape in shapes for size in shape} == {NODES, WIDTH}


def test_a_difference_of_close_features_keeps_its_digits(call):
    x = (1000 + torch.rand(NODES, WIDTH) / 100).requires_grad_()
    layers = with_twin(Own(lambda s, x_i, x_j, w: s.one(x_j - x_i)).float())
    torch.testing.assert_close(*(each(x, *call[1:]) for each in layers), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["cat", "attention", "linear", "dot product"])
def test_a_node_that_no_edge_reads_may_hold_nan(call, name):
    call[0].data[-1] = torch.nan
    close(*(results_of(each, *call) for each in with_twin(Own(RULES[name]))))


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize("make", [Weighted, partial(Own, RULES["weighted"])], ids=["rows", "lazy"])
def test_features_and_results_may_be_written_before_the_backward_pass(call, make, aggr):
    def gradients(layer):
        x = call[0] * 1
        out = layer(x, *call[1:])
        x += out.relu_() if aggr == "sum" else out
        return torch.autograd.grad(x.square().sum(), [call[0], call[2]])

    close(*map(gradients, with_twin(make(aggr=aggr))))


def test_a_layer_that_keeps_its_messages_gets_their_gradient(call):
    def keep(layer, x_i, x_j, w):
        layer.kept = [x_j, x_j * w]
        return layer.kept[1]

    close(*(torch.autograd.grad(each(*call).square().sum(), each.kept) for each in with_twin(Own(keep))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_beyond_half_precision_scales_a_message(call, dtype):
    x = (call[0] / 1e4).to(dtype)
    found = [each(x, *call[1:]) for each in with_twin(Own(lambda s, x_i, x_j, w: x_j * 1e5))]
    torch.testing.assert_close(*found, rtol=0.05, atol=0.5)


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize("scale", [1e-21, 1e25])
def test_a_quotient_of_extreme_weights_has_its_gradient(call, scale, aggr):
    """As in a softmax that does not subtract the maximum. The scale cancels, so the layer without it is right."""
    x, edges, w = call[0].float(), call[1], call[2].float().abs() + 0.5
    plain = Own(lambda s, x_i, x_j, w: x_j * w / w.exp(), aggr)
    ours = with_twin(Own(lambda s, x_i, x_j, w: x_j * (w * scale) / (w.exp() * scale), aggr))[1]
    torch.testing.assert_close(results_of(ours, x, edges, w), results_of(plain, x, edges, w), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        lambda s, x_i, x_j, w: x_j * 1e-39 / torch.full_like(w, 1e-39),
        lambda s, x_i, x_j, w: x_j * 1e-39 / 1e-39,
        lambda s, x_i, x_j, w: x_j * 1e39,
    ],
    ids=["tensor divisor", "number divisor", "number factor"],
)
def test_a_factor_beyond_float32_gives_pygs_result(call, rule):
    x, edges, w = call[0].float().abs() + 1, call[1], call[2].float()
    plain, ours = with_twin(Own(rule))
    torch.testing.assert_close(ours(x, edges, w), plain(x, edges, w))


def test_a_method_that_has_the_name_of_a_tensors_is_given_a_tensor(call):
    class Reshaping(Weighted):
        def reshape(self, x):
            assert isinstance(x, Tensor)
            return x + 1

        def message(self, x_j, w):
            return self.reshape(x_j)

    close(*(results_of(each, *call) for each in with_twin(Reshaping())))


def test_an_aggregate_and_an_update_of_ones_own_run(call):
    class Attending(Weighted):
        def aggregate(self, inputs, index, w, dim_size):
            shares = softmax(w, index, num_nodes=dim_size)
            shares *= 2
            return scatter(inputs * shares, index, 0, dim_size, "mean") + scatter(inputs, index, 0, dim_size, "max")

        def update(self, inputs, x):
            return inputs + x

    close(*(results_of(each, *call) for each in with_twin(Attending())))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (gnn.aggr.base, "scatter"),
        (gnn.Aggregation, "reduce"),
        (gnn.MeanAggregation, "forward"),
        (gnn.MessagePassing, "aggregate"),
        (gnn.MessagePassing, "_index_select"),
        (gnn.MessagePassing, "update"),
    ],
)
@pytest.mark.parametrize("make", [partial(Weighted, "mean"), partial(gnn.SAGEConv, WIDTH, 3)], ids=["own", "fused"])
def test_a_step_that_is_patched_runs(call, monkeypatch, make, owner, name):
    layers, step = with_twin(make().double()), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: step(*args, **kwargs) + 1)
    arguments = call if isinstance(layers[0], Weighted) else call[:2]
    close(*(results_of(each, *arguments) for each in layers))


def test_a_size_may_be_a_tensor(call):
    x, edges, w = call
    close(*(results_of(each, (x, None), edges, w, (NODES, edges.max() + 3)) for each in with_twin(Weighted())))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("convert", [to_torch_csr_tensor, to_torch_coo_tensor])
@pytest.mark.parametrize("is_generated", [True, False])
def test_a_sparse_adjacency_is_taken(convert, is_generated):
    width, adj_t = 64, convert(torch.randint(80, (2, 3000)), size=80)
    plain, ours = with_twin(Weighted("mean"))
    if not is_generated:  # As for a class whose source PyG cannot find.
        ours.propagate = gnn.MessagePassing.propagate.__get__(ours)
    arguments = features(80, width), adj_t, features(len(adj_t.values()))
    close(results_of(ours, *arguments), results_of(plain, *arguments))
    assert largest_allocation(lambda: ours(*arguments).sum().backward()) < len(adj_t.values()) * width * 8 / 3


@pytest.mark.parametrize("name", ["weighted", "cat"])
def test_it_compiles_to_one_graph(call, name):
    plain, ours = with_twin(Own(RULES[name], "max"))
    close(results_of(torch.compile(ours, backend="aot_eager", fullgraph=True), *call), results_of(plain, *call))


def test_a_compiled_function_takes_gathered_features(call):
    part = torch.compile(lambda x, w: (x * w).sin(), backend="eager")
    close(*(results_of(each, *call) for each in with_twin(Own(lambda s, x_i, x_j, w: part(x_j, w)))))


def test_a_compiled_part_stays_one_graph(call):
    plain, ours = with_twin(Own(RULES["linear"]))
    ours.one = torch.compile(ours.one, backend="eager", fullgraph=True)
    close(results_of(ours, *call), results_of(plain, *call))


def test_our_own_functions_take_gathered_features(call):
    layers = with_twin(Own(lambda s, x_i, x_j, w: so.scatter_softmax(x_j, call[1][1]) * so.maximum(x_i, w)))
    close(*(results_of(each, *call) for each in layers))
