"""`sparseops.torch_scatter`, against loops over the groups that follow torch_scatter's rules."""

import io
import math
import random
from collections import defaultdict

import numpy as np
import pytest
import torch

import sparseops as so
import sparseops.torch_scatter as ts
from sparseops._integrations.torch_scatter import kernels

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

DTYPES = (torch.float64, torch.float32, torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.int8)
NAN, INF = math.nan, math.inf


@pytest.fixture
def _any_size(monkeypatch):
    """Every call that our kernels can do runs on them."""
    monkeypatch.setattr(kernels, "FEWEST_ELEMENTS", 0)
    monkeypatch.setattr(kernels, "NARROWEST_ROW", 0)


def scripted(function):
    """Scripted code holds only PyTorch's operations, which are also all that other devices run."""
    script = torch.jit.script(function)

    def call(*args, **kwargs):
        with torch.jit.optimized_execution(False):
            return script(*args, **kwargs)

    return call


class Case:
    """Seeded operands: whole numbers, so that ties are common and sums exact."""

    def __init__(self, seed, device, *, is_sorted=False, dtypes=DTYPES):
        self.pick, self.rng, self.device = random.Random(seed).choice, np.random.default_rng(seed), device
        self.dtype, rank = dtypes[seed % len(dtypes)], self.pick((1, 2, 2, 3))
        self.shape, self.dim = [self.pick((1, 2, 3, 5)) for _ in range(rank)], self.pick(range(rank))
        self.length, self.size = self.shape[self.dim], self.pick((1, 2, 4))
        self.result_shape = [*self.shape[: self.dim], self.size, *self.shape[self.dim + 1 :]]
        axes = self.dim + 1 if is_sorted else self.pick(range(self.dim + 1, rank + 1))
        shape = [
            size if axis == self.dim else self.pick((size, size, 1)) for axis, size in enumerate(self.shape[:axes])
        ]
        index = self.rng.integers(self.size, size=shape)
        index = np.sort(index) if is_sorted else index
        self.everywhere = np.broadcast_to(index.reshape(shape + [1] * (rank - axes)), self.shape)
        self.indptr = torch.tensor((index[..., None, :] < np.arange(self.size + 1)[:, None]).sum(-1), device=device)
        self.index = torch.tensor(index, dtype=self.pick((torch.int64, torch.int64, torch.int32)), device=device)
        if index.size == self.length and not is_sorted:
            self.index = self.index.flatten()

    def numbers(self, shape, special=False):
        values = torch.tensor(self.rng.integers(-3, 4, shape[::-1]), dtype=self.dtype)
        if special and self.pick((True, False)):
            limits = (torch.finfo if self.dtype.is_floating_point else torch.iinfo)(self.dtype)
            choices = (limits.min, limits.max, *(NAN, INF, -INF) * self.dtype.is_floating_point)
            values[torch.tensor(self.rng.random(values.shape) < 0.5)] = self.pick(choices)
        values = values.permute(tuple(reversed(range(len(shape))))).to(self.device)
        return values if self.pick((True, False)) else values.contiguous()

    def source(self, shape=None, special=False):
        return self.numbers(shape or self.shape, special).requires_grad_(self.dtype.is_floating_point)

    def groups(self):
        """For each place of the result, in order, the places of its elements in the source."""
        members = defaultdict(list)
        for place in np.ndindex(*self.shape):
            members[*place[: self.dim], int(self.everywhere[place]), *place[self.dim + 1 :]].append(place)
        return [(place, members[place]) for place in np.ndindex(*self.result_shape)]

    def assembled(self, elements, shape=None):
        wide = torch.float64 if self.dtype.is_floating_point else torch.int64
        elements = [torch.as_tensor(each, dtype=wide, device=self.device) for each in elements]
        return torch.stack(elements).view(shape or self.result_shape).to(self.dtype)

    def assert_same(self, found, expected, src):
        tolerance = {"atol": 0.03, "rtol": 0.03} if self.dtype.itemsize == 2 else {}
        torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)
        if found.requires_grad:
            grad = self.numbers(list(found.shape))
            wanted = torch.autograd.grad(expected, src, grad)[0] if expected.requires_grad else torch.zeros_like(src)
            torch.testing.assert_close(torch.autograd.grad(found, src, grad)[0], wanted, equal_nan=True, **tolerance)


def reference(case, src, reduce, out=None, rounding="floor"):
    """The result of a scatter, and the argmax."""
    limits = (torch.finfo if src.is_floating_point() else torch.iinfo)(src.dtype)
    src, values, places = src.double() if src.is_floating_point() else src.long(), [], []
    for place, members in case.groups():
        terms, start, winner = [src[each] for each in members], None if out is None else out[place].item(), case.length
        if reduce in ("min", "max"):
            value = (limits.min if reduce == "max" else limits.max) if start is None else start
            for member, term in zip(members, terms, strict=True):
                if term > value if reduce == "max" else term < value:
                    value, winner = term, member[case.dim]
            value = 0 if start is None and winner == case.length else value
        elif reduce == "mul":
            value = math.prod([each if each else 0 for each in terms], start=1 if start is None else start)
        else:
            value, count = sum(terms, start or 0), len(terms) or 1
            if reduce == "mean" and src.is_floating_point():
                value = value / count
            elif reduce == "mean":
                value = getattr(math, rounding)(int(value) / count)
        values.append(value)
        places.append(winner)
    return case.assembled(values), torch.tensor(places, device=case.device).view(case.result_shape)


def ways(function, seed):
    return scripted(function) if seed % 3 == 0 else function


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("reduce", ["sum", "mean", "mul", "min", "max"])
@pytest.mark.parametrize("family", ["scatter", "coo"])
def test_an_index_reduces_as_a_loop_does(on, family, reduce):
    for seed in range(56):
        case, is_extreme = Case(seed, on, is_sorted=family == "coo"), reduce in ("min", "max")
        src, out = case.source(special=is_extreme), case.pick((None, None, case.numbers(case.result_shape, is_extreme)))
        if family == "scatter" or reduce == "mul":
            general, named, rounding = ts.scatter, getattr(ts, f"scatter_{reduce}"), "floor"
            arguments = src, case.index, case.dim - case.pick((0, src.ndim))
        else:
            general, named, rounding = ts.segment_coo, getattr(ts, f"segment_{reduce}_coo"), "trunc"
            arguments = src, case.index
        for function, options in ((named, {}), (general, {"reduce": reduce})):
            expected, argmax = reference(case, src, reduce, out, rounding)
            target = None if out is None else out.clone()
            found = ways(function, seed)(*arguments, target, case.size, **options)
            if isinstance(found, tuple):
                assert found[1].equal(argmax)
                found = found[0]
            assert found.is_contiguous() if out is None else found.data_ptr() == target.data_ptr()
            case.assert_same(found, expected, src)
        if is_extreme and out is None:
            case.assert_same(general(src.detach(), *arguments[1:], None, case.size, reduce), expected, src)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_an_indptr_reduces_as_a_loop_does_and_overwrites_out(on, reduce):
    for seed in range(56):
        case = Case(seed, on, is_sorted=True)
        src, out = case.source(), case.pick((None, case.numbers(case.result_shape)))
        for function, options in ((getattr(ts, f"segment_{reduce}_csr"), {}), (ts.segment_csr, {"reduce": reduce})):
            expected, argmax = reference(case, src, reduce, None, "trunc")
            target = None if out is None else out.clone()
            found = ways(function, seed)(src, case.indptr, target, **options)
            if isinstance(found, tuple):
                assert found[1].equal(argmax)
                found = found[0]
            assert found.is_contiguous() if out is None else found.data_ptr() == target.data_ptr()
            case.assert_same(found, expected, src)


@pytest.mark.usefixtures("_any_size")
def test_gathers_repeat_each_group(on):
    for seed in range(42):
        case = Case(seed, on, is_sorted=True)
        src, out = case.source(case.result_shape), case.pick((None, case.numbers(case.shape)))
        sources = {member: place for place, members in case.groups() for member in members}
        for function, index in ((ts.gather_coo, case.index), (ts.gather_csr, case.indptr)):
            expected = case.assembled([src[sources[place]] for place in np.ndindex(*case.shape)], case.shape)
            case.assert_same(ways(function, seed)(src, index, None if out is None else out.clone()), expected, src)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "std"])
def test_composites_are_pytorchs_functions_of_each_group(on, name):
    for seed in range(30):
        case, by_place = Case(seed, on, dtypes=DTYPES[:5]), {}
        src = torch.randn(case.shape).to(on, case.dtype).requires_grad_(name != "std")  # A lone element's is NaN.
        for place, members in case.groups():
            terms = torch.stack([src[each] for each in members]).double() if members else None
            if "softmax" in name:
                by_place |= dict(zip(members, getattr(terms, name)(0), strict=True)) if members else {}
            elif name == "logsumexp":
                by_place[place] = terms.logsumexp(0) if members else 0
            else:
                by_place[place] = (terms.var() / (1 + 1e-6 / (len(terms) - 1))).sqrt() if len(members) > 1 else 0
        shape = case.shape if "softmax" in name else case.result_shape
        found = ways(getattr(ts, f"scatter_{name}"), seed)(src, case.index, case.dim, dim_size=case.size)
        case.assert_same(found, case.assembled([by_place[place] for place in np.ndindex(*shape)], shape), src)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("way", [lambda function: function, scripted], ids=["eager", "scripted"])
def test_the_quirks_of_torch_scatter_hold(on, way):
    """The expected values are those of release 2.1.2."""

    def check(expected, function, *args, **options):
        tensors = [torch.tensor(each, device=on) for each in args]
        options = {key: torch.tensor(each, device=on) if key == "out" else each for key, each in options.items()}
        found = way(function)(*tensors, **options)
        torch.testing.assert_close(found, torch.tensor(expected, device=on), equal_nan=True)

    lowest, highest = torch.finfo().min, torch.finfo().max
    check([0, NAN, NAN, 1], ts.scatter_softmax, [-INF, -INF, -INF, 2], [0, 1, 1, 0])
    check([0.0, 0, 2, 0], ts.scatter_logsumexp, [-INF, NAN, 2], [0, 2, 2], dim_size=4)
    check([math.log(2), 0], ts.scatter_logsumexp, [0.0], [0], out=[0.0, 5])
    check([math.sqrt(5), 2], ts.scatter_std, [1.0, 3], [0, 0], out=[8.0, 4], unbiased=False)
    check([lowest, 0, 1], ts.segment_csr, [-INF, NAN, NAN, 1], [0, 2, 2, 4], reduce="max")
    check([highest], ts.segment_csr, [INF], [0, 1], reduce="min")
    check([6.0, 0], ts.segment_csr, [1.0, 2, 4, 8], [1, 3, 3])
    check([9.0, 1, 1, 9], ts.gather_csr, [1.0, 2], [1, 3, 3], out=[9.0] * 4)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_empty_operands_give_zeros_and_gradients(on, reduce):
    src, index = torch.ones(0, 3, device=on, requires_grad=True), torch.zeros(0, dtype=torch.int64, device=on)
    results = [
        (ts.scatter(src, index, 0, reduce=reduce), 0),
        (ts.segment_coo(src, index, dim_size=2, reduce=reduce), 2),
        (ts.segment_csr(src, index, reduce=reduce), 0),
        (ts.segment_csr(src, index.new_zeros(3), reduce=reduce), 2),
        (ts.gather_coo(src, index), 0),
        (ts.gather_csr(src, index), 0),
        (ts.scatter_softmax(src, index, 0), 0),
    ]
    for result, rows in results:
        assert result.equal(src.new_zeros(rows, 3))
        assert torch.autograd.grad(result.sum(), src)[0].shape == (0, 3)


@pytest.mark.parametrize("rows", [3, 3000])
def test_half_precision_is_summed_and_counted_exactly(on, rows):
    src, index = torch.ones(rows * 300, 2, dtype=torch.bfloat16, device=on), torch.arange(rows * 300, device=on) % rows
    assert ts.scatter_sum(src, index, 0).eq(300).all()
    assert ts.scatter_mean(src, index, 0, dim_size=index.max() + 1).eq(1).all()


@pytest.mark.parametrize("width", [2, 4096])
@pytest.mark.parametrize("bad", [-1, 2])
def test_a_bad_index_is_a_runtime_error_that_leaves_out_alone(width, bad):
    src, index, out = torch.ones(2, 3, width), torch.tensor([0, bad, 1]), torch.zeros(2, 2, width)
    calls = [lambda: ts.scatter_max(src, index, 1, out), lambda: ts.gather_coo(out[0].clone().requires_grad_(), index)]
    for function in (ts.scatter_sum, ts.scatter_mean, ts.scatter_min, ts.scatter_softmax, ts.scatter_mul):
        calls += [lambda f=function: f(src, index, 1, dim_size=2), lambda f=function: f(src[0], index, 0, dim_size=2)]
    for call in calls:
        with pytest.raises((RuntimeError, IndexError), match="index"):
            call()
    assert not out.any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda src, index: ts.scatter(src, index, reduce="prod"), ValueError, "reduce must be"),
        (lambda src, index: ts.segment_coo(src, index, reduce="mul"), ValueError, "reduce must be"),
        (lambda src, index: ts.segment_csr(src, index, reduce="mul"), ValueError, "reduce must be"),
        (lambda src, index: ts.scatter(src, index, 2), IndexError, "dim is 2"),
        (lambda src, index: ts.scatter(src, index.float()), RuntimeError, "int64"),
        (lambda src, index: ts.scatter_max(src, index[:2]), RuntimeError, "size"),
        (lambda src, index: ts.scatter_max(src, index, out=src.double()), RuntimeError, "out must have the dtype"),
        (lambda src, index: ts.scatter_softmax(src.long(), index), ValueError, "floating point"),
        (lambda src, index: ts.segment_csr(src, index.flip(0)), RuntimeError, "indptr"),
        (lambda src, index: ts.segment_csr(src, index.flip(0)[None]), RuntimeError, "indptr"),
        (lambda src, index: ts.segment_csr(src, index, src), RuntimeError, "out must have size 2"),
        (lambda src, index: ts.gather_csr(src, index), RuntimeError, "indptr must have size 4"),
        (lambda src, index: ts.segment_coo(src[0], index[None]), RuntimeError, "axes"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call(torch.ones(3, 3), torch.arange(3))


def network(src: torch.Tensor, index: torch.Tensor, indptr: torch.Tensor) -> torch.Tensor:
    size = indptr.size(0) - 1
    weighted = src * ts.scatter_softmax(src, index, 0, size) + ts.scatter_log_softmax(src, index, 0, dim_size=size)
    pooled = ts.scatter_mean(weighted, index, 0, dim_size=size) + ts.scatter_max(src, index, 0, dim_size=size)[0]
    pooled = pooled + ts.scatter_logsumexp(src, index, 0, dim_size=size) + ts.scatter(src.t(), index, dim_size=size).t()
    return ts.segment_csr(ts.gather_coo(pooled, index), indptr) + ts.segment_min_csr(src, indptr)[0]


class Network(torch.nn.Module):
    def forward(self, src, index, indptr):
        return network(src, index, indptr)


def inputs(rows=12):
    return torch.randn(rows, 3).double(), torch.randint(3, (rows,)), torch.tensor([0, 2, 2, 5, rows])


def with_gradient(function, src, *indices):
    result = function(src.requires_grad_(), *indices)
    return result, torch.autograd.grad(result.square().sum(), src)[0]


def compiles_counted_sizes():
    """Whether one graph can take a size from a tensor's values, which it cannot in PyTorch 2.6."""
    try:
        torch.compile(lambda index: torch.ones(int(index.max())), fullgraph=True, backend="eager")(torch.arange(3))
    except torch._dynamo.exc.Unsupported:
        return False
    return True


@pytest.mark.usefixtures("_any_size")
def test_compiled_code_is_one_graph_on_our_operators():
    graphs, size = [], None if compiles_counted_sizes() else 4

    def backend(graph, examples):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    def function(src, index, indptr):
        peaks, places = ts.scatter_max(src, index, 0, dim_size=4)
        means = ts.scatter_mean(src * ts.scatter_softmax(src.nan_to_num(), index, 0, 4), index, 0, dim_size=4)
        logs = ts.scatter_log_softmax(src, index, 0, dim_size=size)
        return peaks * places + means + ts.segment_csr(src, indptr) + logs[:4]

    compiled, arguments = torch.compile(function, fullgraph=True, dynamic=True, backend=backend), inputs()
    arguments[0][3, 1] = NAN
    torch.testing.assert_close(with_gradient(compiled, *arguments), with_gradient(function, *arguments), equal_nan=True)
    assert len(graphs) == 1
    assert "sparseops.scatter" in graphs[0]
    assert "sparseops.segment" in graphs[0]


@pytest.mark.usefixtures("_any_size")
def test_a_graph_break_does_not_let_the_compiler_into_the_kernels():
    graphs, (src, index, _) = [], inputs()
    compiled = torch.compile(ts.scatter_sum, backend=lambda graph, examples: graphs.append(graph) or graph.forward)
    torch.testing.assert_close(compiled(src, index, 0), ts.scatter_sum(src, index, 0))
    traces = [node.meta.get("stack_trace") or "" for graph in graphs for node in graph.graph.nodes]
    assert graphs
    assert not [trace for trace in traces if "_backends" in trace or "_ops" in trace]


def test_pygs_wrappers_of_tensors_reach_the_kernels():
    index = pytest.importorskip("torch_geometric").Index([0, 0, 2])
    with so.accelerate(blas_threads=None):
        before = so.info()["accelerate"]["taken"]
        assert ts.scatter_max(torch.tensor([1.0, 2, 4]), index)[0].tolist() == [2, 0, 4]
        assert so.info()["accelerate"]["taken"] == before + 1


@pytest.mark.usefixtures("_any_size")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("kind", ["script", "trace", "export"])
def test_a_saved_program_holds_only_pytorchs_operations(kind):
    if kind == "export":
        program = torch.export.export(Network(), inputs()).module()
        code = program.code
    else:
        program = torch.jit.script(Network()) if kind == "script" else torch.jit.trace(Network(), inputs())
        program = torch.jit.load(io.BytesIO(program.save_to_buffer()))
        code = str(program.inlined_graph)
    assert "sparseops::" not in code
    assert "ops.sparseops" not in code
    arguments = inputs()
    with torch.jit.optimized_execution(False):
        torch.testing.assert_close(with_gradient(program, *arguments), with_gradient(network, *arguments))


@pytest.mark.usefixtures("_any_size")
def test_transforms_and_second_derivatives_agree_with_autograd():
    src, *indices = inputs(6)
    jacobian = torch.func.jacfwd(network)(src, *indices)
    torch.testing.assert_close(torch.autograd.functional.jacobian(lambda src: network(src, *indices), src), jacobian)
    mapped = torch.vmap(network, (0, None, None))(torch.stack([src, -src]), *indices)
    torch.testing.assert_close(mapped[1], network(-src, *indices))
    assert torch.autograd.gradgradcheck(network, (src.requires_grad_(), *indices), fast_mode=True)


def test_another_device_gets_pytorchs_operations():
    assert network(*(each.to("meta") for each in inputs())).shape == (4, 3)


def test_the_report_lists_calls_while_the_switch_is_on():
    def rows():
        return {(row.operation, row.outcome): row.calls for row in so.report().rows if row.library == "torch_scatter"}

    src, index, before = torch.ones(1000, 16), torch.arange(1000) % 7, rows()
    ts.scatter_sum(src, index, 0)
    assert rows() == before
    with so.accelerate(blas_threads=None):
        for each in (src, src[:, :1], src.int()):
            ts.scatter_sum(each, index, 0)
    assert {outcome for key, calls in rows().items() if calls == before.get(key, 0) + 1 for outcome in key[1:]} == {
        "taken",
        "small: under 4,096 elements",
        "the dtype is torch.int32; we take floats and int64",
    }


@pytest.mark.usefixtures("_any_size")
def test_a_softmax_may_be_edited_in_place_before_its_backward_pass():
    src, factors = torch.randn(6, requires_grad=True), torch.randn(6)
    found = ts.scatter_softmax(src, torch.tensor([0, 0, 0, 1, 1, 1])).mul_(factors)
    expected = src.view(2, 3).softmax(1).flatten() * factors
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), src) for each in (found, expected)))


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize(("reduce", "expected"), [("sum", [2, 5]), ("max", [2, 4])])
def test_a_subclass_of_tensor_is_passed_on(reduce, expected):
    class Tagged(torch.Tensor):
        pass

    found = ts.scatter(torch.tensor([1.0, 2, 4]).as_subclass(Tagged), torch.tensor([1, 0, 1]), reduce=reduce)
    assert (type(found), found.tolist()) == (Tagged, expected)
