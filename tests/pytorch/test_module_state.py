"""A module computes with what its `state_dict` holds, or raises, whatever has been done to it."""

import copy
import io
import subprocess
import sys
from contextlib import suppress
from random import Random

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import SparseLinear, SparseMatrix

ROWS, COLUMNS = 70, 200  # With indices that an average in float32 would change, and enough entries for tiles.


def new_layer(seed, zeros=0.8):
    """Layers with as many zeros have as many entries."""
    torch.manual_seed(seed)
    return SparseLinear.from_dense(nn.Linear(COLUMNS, ROWS), sparsity=zeros)


def densely(state, x):
    """What a checkpoint stands for, in float64."""
    rows = torch.arange(ROWS).repeat_interleave(state["weight.crow_indices"].diff())
    places, weight = (rows, state["weight.col_indices"].long()), torch.zeros(ROWS, COLUMNS, dtype=torch.float64)
    weight.index_put_(places, state["weight.values"].double(), accumulate=True)
    return x.double() @ weight.T + state["bias"].double()


@pytest.fixture
def x():
    return torch.randn(3, COLUMNS)


def saved_whole(module, **options):
    torch.save(module, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


class History:
    """A layer, and the steps that are taken with it. `is_mixed` says that it may have another pattern's values."""

    def __init__(self, seed):
        self.random, self.layer, self.is_mixed = Random(seed), new_layer(seed), False

    def other(self, zeros=None):
        return new_layer(self.random.randrange(1000, 9999), zeros or self.random.choice([0.6, 0.8, 0.99]))

    def load(self):
        state = self.other().state_dict()
        if self.random.random() < 0.3:
            del state["weight.pattern_digest"]
        if self.random.random() < 0.3:
            state["weight.col_indices"][self.random.randrange(100)] = self.random.randrange(COLUMNS)
        assigns = self.random.random() < 0.3
        with self.random.choice([torch.no_grad, torch.enable_grad, torch.inference_mode])():
            self.layer.load_state_dict(state, assign=assigns)
        assert self.layer.weight.col_indices.equal(state["weight.col_indices"])
        self.is_mixed = False

    def load_dense(self):
        self.layer.load_state_dict((dense := self.other().to_dense()).state_dict())
        assert_close(self.layer.to_dense().weight.float(), dense.weight, atol=1e-3, rtol=1e-2)
        self.is_mixed = False

    def cast(self):
        self.layer.to(self.random.choice([torch.float32, torch.float64, torch.bfloat16]))

    def duplicate(self):
        self.layer = self.random.choice([copy.deepcopy, saved_whole])(self.layer)

    def edit(self):
        key, tensor = self.random.choice(list(self.layer.state_dict().items()))
        view = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        self.random.choice([view, view.data, view.numpy()])[self.random.randrange(len(tensor))] = 1
        self.is_mixed |= key.endswith("digest")

    def overwrite(self):
        other = self.other(1 - self.layer.weight.nnz / (ROWS * COLUMNS))
        for key, tensor in self.layer.state_dict().items():
            tensor.copy_(other.state_dict()[key])
        self.is_mixed = True
        with pytest.raises(ValueError, match="belong to another pattern"):
            self.layer(torch.ones(COLUMNS))

    def average(self):
        options = self.random.choice([{}, {"multi_avg_fn": get_ema_multi_avg_fn(0.9999)}, {"avg_fn": get_ema_avg_fn()}])
        average = AveragedModel(self.layer, use_buffers=self.random.random() < 0.8, **options)
        for _ in range(3):
            average.update_parameters(self.layer)
        self.layer = average.module

    def train(self):
        optimizer = torch.optim.SGD(self.layer.parameters(), 0.01)
        with suppress(*[ValueError] * self.is_mixed):
            self.layer(torch.ones(2, COLUMNS, dtype=self.layer.bias.dtype)).mean().backward()
        optimizer.step()

    def call_functionally(self):
        state, x = self.other().state_dict(), torch.randn(2, COLUMNS)
        assert_close(torch.func.functional_call(self.layer, state, x), densely(state, x).float())

    STEPS = (load, load, load_dense, cast, duplicate, edit, edit, overwrite, average, train, call_functionally)

    def check(self):
        dtype, state = self.layer.bias.dtype, self.layer.state_dict()
        tolerance = dict.fromkeys(("atol", "rtol"), 0.02 if dtype == torch.bfloat16 else 1e-4)
        for tokens, mode in [(1, torch.no_grad), (20, torch.no_grad), (1, torch.enable_grad)]:
            x = torch.randn(tokens, COLUMNS).to(dtype)
            with suppress(*[ValueError] * self.is_mixed), mode():
                assert_close(self.layer(x).double(), densely(state, x), **tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_after_any_steps_a_layer_computes_as_its_state_dict_says(seed):
    history = History(seed)
    for _ in range(25):
        history.random.choice(History.STEPS)(history)
        history.check()


@pytest.mark.parametrize("options", [{}, {"multi_avg_fn": get_ema_multi_avg_fn(0.9999)}])
def test_an_average_of_an_unchanged_layer_is_that_layer_and_one_of_two_patterns_is_refused(x, options):
    average = AveragedModel(layer := new_layer(0), use_buffers=True, **options)
    for _ in range(3):
        average.update_parameters(layer)
    assert_close(average(x), layer(x))
    average.update_parameters(new_layer(1))
    with pytest.raises(ValueError, match="belong to another pattern"):
        average(x)
    with pytest.raises(ValueError, match="saved from a module whose values belonged to another pattern"):
        layer.load_state_dict(average.module.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("tokens", [1, 5])
@torch.no_grad()
def test_a_repeated_call_skips_the_general_path_and_misses_no_change(monkeypatch, tokens, dtype):
    layer, x = new_layer(0).to(dtype), torch.randn(1, tokens, COLUMNS, dtype=dtype)
    first, tolerance = layer(x), {"atol": 0.05, "rtol": 0.02}
    with monkeypatch.context() as patch:
        patch.setattr("sparseops._integrations.torch.nn.weights.call", None)
        assert layer(x).equal(first)
        layer.weight.values.data[7] = 50
        layer.bias.data = layer.bias + 3
        assert_close(layer(x).double(), densely(layer.state_dict(), x), **tolerance)
    with torch.enable_grad():
        assert layer(x).requires_grad
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    layer.weight.pattern_digest.numpy()[100] ^= 1
    with pytest.raises(ValueError, match="belong to another pattern"):
        layer(x)
    layer.load_state_dict(new_layer(1).state_dict())
    assert_close(layer(x).double(), densely(layer.state_dict(), x), **tolerance)
    layer.weight.values.data = layer.weight.values[:-1]
    with pytest.raises(ValueError, match="data"):
        layer(x)


def test_checkpoints_can_be_averaged_if_they_have_one_pattern(x):
    layer, first, other = new_layer(2), new_layer(0).state_dict(), new_layer(1).state_dict()
    second = first | {"weight.values": torch.randn_like(first["weight.values"])}
    layer.load_state_dict({key: 0.3 * first[key] + 0.7 * second[key] for key in first})
    assert_close(layer(x), (0.3 * densely(first, x) + 0.7 * densely(second, x)).float())
    for share in (0.5, 1e-4):
        with pytest.raises(ValueError, match="pattern_digest"):
            layer.load_state_dict({key: (1 - share) * first[key] + share * other[key] for key in first})


def test_values_alone_are_refused_if_their_digest_is_another_patterns():
    state = {key: tensor for key, tensor in new_layer(1).state_dict().items() if key.endswith(("values", "digest"))}
    with pytest.raises(ValueError, match="belong to another pattern"):
        new_layer(0).load_state_dict(state, strict=False)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "trace",
    [
        lambda layer, x: torch.compile(layer, fullgraph=True, backend="aot_eager"),
        lambda layer, x: torch.export.export(layer, (x,)).module(),
        torch.jit.trace,
    ],
    ids=["compiled", "exported", "traced"],
)
def test_a_traced_layer_refuses_another_patterns_values(x, trace):
    torch.compiler.reset()
    traced, other = trace(layer := new_layer(0), x), new_layer(1)
    assert_close(traced(x), layer(x))
    for own, given in zip(traced.buffers(), other.buffers(), strict=True):
        own.copy_(given)
    with pytest.raises((ValueError, RuntimeError), match="belong to another pattern"):
        traced(x)


def test_functional_call_compiles_with_another_pattern(x):
    torch.compiler.reset()
    layer, state, own = new_layer(0), new_layer(1, 0.6).state_dict(), new_layer(0).state_dict()
    compiled = torch.compile(
        lambda state: torch.func.functional_call(layer, state, x), fullgraph=True, backend="aot_eager"
    )
    assert_close(compiled(state), densely(state, x).float())
    assert_close(layer(x), densely(own, x).float())
    assert not layer.weight._given


def test_an_ensemble_needs_its_patterns_unless_they_are_one(x):
    layers, twin = [new_layer(0), new_layer(1)], new_layer(0)
    nn.init.normal_(twin.weight.values)
    ensemble = torch.vmap(lambda state: torch.func.functional_call(layers[0], state, x))
    assert_close(ensemble(torch.func.stack_module_state([layers[0], twin])), torch.stack([layers[0](x), twin(x)]))
    with pytest.raises(ValueError, match="belong to another pattern"):
        ensemble(torch.func.stack_module_state(layers))
    states = [each.state_dict() for each in layers]
    stacked = {key: torch.stack([each[key] for each in states]) for key in states[0]}
    assert_close(ensemble(stacked), torch.stack([each(x) for each in layers]))


REPLACEMENTS = {
    "assigned": lambda m: m.load_state_dict(m.state_dict() | {"values": 10 * m.values}, assign=True),
    "set": lambda m: setattr(m, "values", 10 * m.values),
    "cast": lambda m: m.double().values.mul_(10),
    "another pattern": lambda m: m.load_state_dict(m.state_dict() | {"col_indices": torch.tensor([0, 0, 0])}),
    "overwritten": lambda m: m.pattern_digest.copy_(1 - m.pattern_digest),
}


@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("is_copied", [False, True])
def test_an_earlier_matrix_does_not_outlive_its_values(replacement, is_copied):
    module = SparseMatrix(so.COO([2, 1, 0], [0, 1, 2], torch.tensor([1.0, 2, 3]), shape=(3, 3)))
    earlier = [module(), module().T, module().tocsr(), so.stack([module(), module()])]
    if is_copied:
        module, earlier = copy.deepcopy((module, earlier))
    module.values.mul_(2)
    assert [(each @ torch.ones(3)).sum() for each in earlier] == [12, 12, 12, 24]
    REPLACEMENTS[replacement](module)
    for each in earlier:
        with pytest.raises(ValueError, match="module"):
            each @ torch.ones(3)


def test_values_that_are_masked_are_followed_and_loaded():
    def new(columns):
        matrix = so.COO([0, 1], columns, torch.tensor([1.0, 2]), shape=(2, 2))
        return prune.identity(SparseMatrix(matrix, trainable=True), "values")

    module, x = new([0, 1]), torch.tensor([1.0, 10])
    earlier = module()
    next(module.parameters()).data.mul_(2)
    assert (earlier @ x).tolist() == [2, 40]
    module.load_state_dict(new([1, 0]).state_dict())
    assert module(x).tolist() == [10, 2]
    with pytest.raises(ValueError, match="their number is fixed"):
        module.load_state_dict(SparseMatrix(so.COO([0], [0], [1.0], shape=(2, 2))).state_dict())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("zeros", [0.8, 0.6])
def test_loading_keeps_what_a_dense_layer_keeps(x, mode, zeros):
    layer, state, seen = new_layer(0).double().share_memory(), new_layer(1, zeros).state_dict(), []
    values = layer.weight.values
    values.register_hook(seen.append)
    layer.bias.requires_grad_(False)
    with mode():
        layer.load_state_dict(state)
    layer(x.double().requires_grad_()).sum().backward()
    assert layer.weight.values is values
    assert (values.dtype, values.is_shared(), values.is_inference()) == (torch.float64, True, False)
    assert (len(seen), layer.bias.grad) == (1, None)
    assert_close(values.grad, x.double().sum(0)[state["weight.col_indices"]])


def test_a_layer_keeps_its_pattern_through_meta_and_type(x):
    layer = new_layer(0)
    expected, parameters = layer(x), {name: each.clone() for name, each in layer.named_parameters()}
    layer.to("meta").to_empty(device="cpu").type(torch.float32)
    for name, each in layer.named_parameters():
        each.data.copy_(parameters[name])
    assert_close(layer(x), expected)


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
def test_a_layer_opens_from_the_format_before_zip_files(x):
    layer = new_layer(0)
    twin = saved_whole(layer, _use_new_zipfile_serialization=False)
    assert_close(twin(x), layer(x))
    assert_close(twin.double().state_dict(), layer.double().state_dict())


TWO_RANKS = """
import datetime, os, sys, torch, torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from sparseops.nn import SparseLinear

torch.set_num_threads(1)
child = os.fork()
rank, limit = int(child == 0), datetime.timedelta(seconds=200)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=rank, world_size=2, timeout=limit)
x, results = torch.arange(1000.0)[None], []

def new_layer(column):
    weight = torch.eye(1000)
    weight[1] = weight[column]
    return SparseLinear(weight.to_sparse_csr())

def second_output(layer):
    try:
        (y := layer(x)).sum().backward()
        return y[0, 1].item()
    except ValueError:
        return "refused"

results.append(second_output(torch.nn.parallel.DistributedDataParallel(new_layer(3))))
second_output(layer := new_layer(7 if rank else 3))
for each in layer.state_dict().values():
    dist.broadcast(each, 0)
results.append(second_output(layer))
layer = fully_shard(new_layer(3), mesh=init_device_mesh("cpu", (2,)))
results += [second_output(layer), layer.weight.values.grad.full_tensor()[1].item()]
state = layer.state_dict()
state["weight.col_indices"][1] = 5
layer.load_state_dict(state)
results.append(second_output(layer))
if rank:
    print(results, flush=True)
else:
    os.waitpid(child, 0)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")
@pytest.mark.skipif(not hasattr(torch.cpu.Stream, "record_event"), reason="this PyTorch has no FSDP2 on the CPU")
def test_ranks_replicate_and_shard_a_layer_and_refuse_to_mix_patterns(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", TWO_RANKS, tmp_path / "store"], text=True, timeout=600)
    assert output.splitlines()[-1] == "[3.0, 'refused', 3.0, 3.0, 5.0]"
