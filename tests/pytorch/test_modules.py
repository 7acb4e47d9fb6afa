"""SparseMatrix, SparseLinear and sparsify."""

import copy
import hashlib
import io
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from pytorch.cases import product
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import SparseLinear, SparseMatrix, sparsify

FORMATS = ["csr", "csc", "coo"]


def scipy_matrix(seed, format="csr", density=0.3):
    return sp.random_array((6, 9), density=density, format=format, dtype="f4", rng=seed)


def pruned_linear(inputs=9, outputs=6, zeros=0.6, **options):
    layer = nn.Linear(inputs, outputs, **options)
    return prune.remove(prune.l1_unstructured(layer, "weight", zeros), "weight")


def matrix_module(format, trainable):
    def make(seed):
        a = scipy_matrix(seed, format, 0.3 + 0.1 * seed)
        return SparseMatrix(a, trainable=trainable), torch.tensor(a.toarray()).matmul

    return make


def linear_module(seed):
    dense = pruned_linear(zeros=0.7 - 0.1 * seed)
    return SparseLinear.from_dense(dense), dense


@pytest.fixture(
    params=[matrix_module("csr", False), matrix_module("csc", True), matrix_module("coo", True), linear_module],
    ids=[*FORMATS, "linear"],
)
def make(request):
    """From a seed to a module and its dense equivalent. Each seed gives another number of entries."""
    return request.param


@pytest.fixture
def x():
    return torch.randn(9, 9)


def through_torch_save(state, path):
    torch.save(state, path)
    return torch.load(path)


def through_safetensors(state, path):
    files = pytest.importorskip("safetensors.torch")
    files.save_file(state, path)
    return files.load_file(path)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("through", [through_torch_save, through_safetensors])
def test_a_checkpoint_brings_its_own_pattern(make, x, tmp_path, through, assign):
    (module, before), (other, after) = make(0), make(1)
    assert_close(module(x), before(x))
    state = through(nn.Sequential(other).state_dict(), tmp_path / "checkpoint")
    assert nn.Sequential(module).load_state_dict(state, assign=assign) == ([], [])
    assert_close(module(x), after(x))
    assert [type(each) for each in module.parameters()] == [type(each) for each in other.parameters()]


def test_loading_copies_unless_it_assigns(make, x):
    (module, _), (other, dense) = make(0), make(1)
    module.load_state_dict(state := other.state_dict())
    for tensor in state.values():
        tensor.zero_()
    assert_close(module(x), dense(x))


def test_a_state_dict_stays_whole_when_another_pattern_is_loaded(x):
    first, second = scipy_matrix(0), scipy_matrix(1)
    module = SparseMatrix(first, trainable=True)
    earlier, values = module.state_dict(), module.values
    for state, a in ((SparseMatrix(second).state_dict(), second), (earlier, first)):
        module.load_state_dict(state)
        assert_close(module(x), torch.tensor(a.toarray()) @ x)
    assert module.values is values


def test_an_earlier_matrix_follows_new_values_but_refuses_those_of_another_pattern(x):
    first, second = scipy_matrix(0), scipy_matrix(1)
    module = SparseMatrix(first)
    earlier = module()
    module.load_state_dict(SparseMatrix(2 * first).state_dict())
    assert_close(earlier @ x, torch.tensor(2 * first.toarray()) @ x)
    module.load_state_dict(SparseMatrix(second).state_dict())
    for use in (lambda: earlier @ x, lambda: earlier.data, earlier.toarray, lambda: pickle.dumps(earlier)):
        with pytest.raises(ValueError, match="loaded another pattern"):
            use()
    with pytest.raises(ValueError, match="loaded another pattern"):
        copy.deepcopy(earlier)
    assert_close(pickle.loads(pickle.dumps(module())) @ x, torch.tensor(second.toarray()) @ x)


def test_values_on_the_same_pattern_are_loaded_in_place():
    module = SparseMatrix(a := scipy_matrix(0), trainable=True)
    earlier = module.state_dict()
    module.load_state_dict(SparseMatrix(2 * a).state_dict())
    assert_close(earlier["values"], torch.tensor(2 * a.data))


def test_a_pattern_changes_by_loading_and_an_edit_in_place_is_reported(x):
    module, expected = SparseMatrix(a := scipy_matrix(0)), torch.tensor(a.toarray()) @ x
    module.col_indices[0] = 8
    with pytest.raises(ValueError, match=r"col_indices was edited in place.*load_state_dict"):
        module(x)
    assert_close(module(x), expected)
    state = module.state_dict()
    state["col_indices"][0] = a.indices[0] = 8
    assert_close(module(x), expected)
    module.load_state_dict(state)
    assert_close(module(x), torch.tensor(a.toarray()) @ x)


def test_an_optimizer_made_before_loading_still_trains(x):
    (layer, _), (other, _) = linear_module(0), linear_module(1)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    loss = layer(x).sum()  # It keeps the old graph alive.
    loss.backward()
    layer.load_state_dict(other.state_dict())
    layer(x).sum().backward()
    optimizer.step()
    other(x).sum().backward()
    assert_close(layer.weight.values, other.weight.values - 0.1 * other.weight.values.grad)


@pytest.mark.parametrize(
    ("format", "indices"),
    [
        ("csr", {"crow_indices": [0, 1, 3], "col_indices": [2, 0, 1], "values": [5.0, 6.0, 7.0]}),
        ("csc", {"ccol_indices": [0, 1, 2, 3], "row_indices": [1, 1, 0], "values": [6.0, 7.0, 5.0]}),
        ("coo", {"row_indices": [1, 0, 1], "col_indices": [1, 2, 0], "values": [7.0, 5.0, 6.0]}),
    ],
)
def test_the_stored_format_does_not_change(format, indices):
    """Never edit these checkpoints: users have saved their like."""
    stored = {f"weight.{key}": value for key, value in indices.items()} | {"weight.sizes": [2, 3], "bias": [1.0, 2.0]}
    layer = SparseLinear(sp.csr_array((2, 3), dtype="f4").asformat(format), torch.zeros(2))
    layer.load_state_dict({key: torch.tensor(value) for key, value in stored.items()})
    assert layer(torch.tensor([1.0, 10.0, 100.0])).tolist() == [501, 78]
    state = {key: value.tolist() for key, value in layer.state_dict().items()}
    numbers = [2, 3, *(number for key, array in indices.items() if key != "values" for number in array)]
    hashed = hashlib.sha256(struct.pack(f"<{len(numbers)}q", *numbers)).hexdigest()
    assert state.pop("weight.pattern_digest") == [int(bit) for bit in f"{int(hashed[:32], 16):0128b}"]
    assert state == stored


CORRUPTIONS = {
    "too large": lambda tensor: torch.cat([tensor[:-1], tensor[-1:] + 1000]),
    "negative": lambda tensor: torch.cat([tensor[:1] - 1000, tensor[1:]]),
    "beyond 32 bits": lambda tensor: tensor.long() + 2**32,
    "short": lambda tensor: tensor[:-1],
    "2-D": lambda tensor: tensor[None],
    "fractional": lambda tensor: tensor + 0.5,
    "no tensor": lambda tensor: "text",
}


@pytest.mark.parametrize("assign", [False, True])
def test_a_corrupt_pattern_is_refused_and_changes_nothing(make, x, assign):
    (module, dense), state = make(0), make(1)[0].state_dict()
    state |= {key: tensor for key, tensor in module.state_dict().items() if key == "bias"}  # It is loaded first.
    (values,) = (key for key in state if key.endswith("values"))
    patterns = [key for key, tensor in state.items() if not tensor.is_floating_point()]
    faults = [(key, corrupt) for key in patterns for corrupt in CORRUPTIONS.values()]
    for key, corrupt in [*faults, (values, CORRUPTIONS["short"])]:
        with pytest.raises(ValueError, match="the checkpoint is not a valid"):
            module.load_state_dict({**state, key: corrupt(state[key])}, assign=assign)
    assert_close(module(x), dense(x))


def test_a_partial_checkpoint_may_bring_values_but_not_half_a_matrix(x):
    module, state = SparseMatrix(a := scipy_matrix(0)), SparseMatrix(scipy_matrix(1)).state_dict()
    for name in ("crow_indices", "col_indices", "values"):
        with pytest.raises(ValueError, match=f"no {name}"):
            module.load_state_dict({key: state[key] for key in state.keys() - {name}}, strict=False)
    for other in (a.tocoo(), a.tocsc()):
        with pytest.raises(ValueError, match="no crow_indices"):
            module.load_state_dict(SparseMatrix(other).state_dict(), strict=False)
    module.load_state_dict({"values": 2 * module.values}, strict=False)
    assert_close(module(x), 2 * torch.tensor(a.toarray()) @ x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_casts_act_on_the_values(make, x, dtype):
    module, dense = make(0)
    module(x)
    result = (module.half() if dtype == torch.float16 else module.to(dtype))(x.to(dtype))
    assert_close(result, dense(x).to(dtype), atol=0.05, rtol=0.02)


def test_moves_act_on_the_whole_matrix(make, x, on):
    (module, dense), state = make(0), make(0)[0].state_dict()
    assert_close(module.to(on)(x.to(on)).cpu(), dense(x))
    assert all(tensor.is_meta for tensor in module.to("meta").state_dict().values())
    copy.deepcopy(module).to_empty(device=on).load_state_dict(state)
    module.load_state_dict(state, assign=True)
    assert_close(module.state_dict(), state)


@pytest.mark.parametrize("assign", [False, True])
def test_a_model_on_the_meta_device_takes_a_checkpoint(x, assign):
    trained = sparsify(nn.Sequential(pruned_linear()))
    with torch.device("meta"):
        model = sparsify(nn.Sequential(nn.Linear(9, 6)), min_sparsity=0)
    (model if assign else model.to_empty(device="cpu")).load_state_dict(trained.state_dict(), assign=assign)
    assert_close(model(x), trained(x))


def test_functional_call_uses_the_given_pattern_and_values(make, x):
    (module, before), (other, after) = make(0), make(1)
    module(x)
    assert_close(torch.func.functional_call(module, other.state_dict(), x), after(x))
    assert_close(module(x), before(x))


def saved_whole(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_whole])
def test_a_copy_is_independent(make, x, duplicate):
    module, dense = make(0)
    module(x)
    twin = duplicate(module)
    module.load_state_dict(make(1)[0].state_dict())
    assert_close(twin(x), dense(x))
    assert b"_integrations" not in pickle.dumps(twin)


def test_a_model_made_in_inference_mode_runs(make, x):
    with torch.inference_mode():
        (module, _), (other, dense) = make(0), make(1)
        module.load_state_dict(other.state_dict())
        assert_close(module(x), dense(x))


def test_compiled_modules_follow_a_new_checkpoint(make, x):
    torch.compiler.reset()
    (module, before), (other, after) = make(0), make(1)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x.requires_grad_()), before(x))
    module.load_state_dict(other.state_dict())
    assert_close(*(torch.autograd.grad(each(x).square().sum(), x) for each in (compiled, after)))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.links, self.layer = SparseMatrix(scipy_matrix(0, "coo")), SparseLinear.from_dense(pruned_linear())

    def forward(self, x):
        graph = self.links()
        return self.layer(so.gspmm(graph, "copy_lhs", "max", product(graph, x.T), None).T)


LOAD_PROGRAM = """
import sys, torch, sparseops.nn
exported, (x, expected) = torch.export.load(sys.argv[1]), torch.load(sys.argv[2])
program, constants = exported.module(), exported.constants.values()
digest = program.layer.weight.pattern_digest
torch.testing.assert_close(program(x), expected)
for tensor, number in [*((each, 99) for each in constants if each.dtype == torch.int32), (digest, 2)]:
    before, tensor[-1] = tensor[-1].item(), number
    try:
        program(x)
    except ValueError as error:
        print(error)
    tensor[-1] = before
"""


def test_an_exported_program_runs_in_a_new_process(x, tmp_path):
    model, paths = Network(), (tmp_path / "model.pt2", tmp_path / "io.pt")
    for strict in (True, False):
        program = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}], strict=strict)
        assert program.state_dict.keys() == {
            key for key in model.state_dict() if not key.endswith(("indices", "sizes"))
        }
        assert_close(program.module()(x[:4]), model(x[:4]))
    torch.export.save(program, paths[0])
    torch.save((x[:5], model(x[:5])), paths[1])
    refusals = subprocess.check_output([sys.executable, "-c", LOAD_PROGRAM, *paths], text=True).splitlines()
    assert ["99" in each for each in refusals] == [True] * 4 + [False]
    assert "belong to another pattern" in refusals[-1]


@pytest.mark.parametrize("format", FORMATS)
def test_the_matrix_keeps_its_format_and_order_and_shares_the_values(format):
    a = scipy_matrix(0, format)
    module = SparseMatrix(a, trainable=True)
    matrix = module()
    assert (type(matrix).__name__, module.shape, module.nnz) == (format.upper(), a.shape, a.nnz)
    assert matrix.data is module.values
    np.testing.assert_array_equal(module.values.detach(), a.data)
    assert not np.shares_memory(module.values.detach().numpy(), a.data)
    assert repr(module) == f"SparseMatrix({format}, shape=(6, 9), nnz={a.nnz})"


def test_a_pattern_has_values_only_if_it_is_trained():
    pattern = so.COO([0, 1, 1], [1, 0, 0], shape=(2, 2))
    fixed, trained = SparseMatrix(pattern), SparseMatrix(pattern, trainable=True)
    assert "values" not in fixed.state_dict()
    assert fixed(torch.ones(2)).tolist() == trained(torch.ones(2)).tolist() == [1, 2]
    with pytest.raises(TypeError, match="float or complex"):
        SparseMatrix(pattern.with_data([1, 2, 3]), trainable=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("inputs", "outputs", "zeros"), [(400, 270, 0.6), (70, 133, 0.8), (900, 1, 0.0), (2000, 1600, 0.999), (5, 3, 1.0)]
)
def test_a_layer_and_its_gradients_are_those_of_the_dense_one(on, dtype, inputs, outputs, zeros):
    """Small whole numbers make every sum exact."""
    mask = torch.rand(outputs, inputs) >= zeros
    weight, bias = (torch.randint(1, 4, shape).double().requires_grad_() for shape in (mask.shape, (outputs,)))
    layer = SparseLinear(sp.csr_array((weight.detach() * mask).numpy()), bias).to(on, dtype)
    for shape, order in [((), "C"), ((1, 1), "C"), ((3,), "F"), ((2, 8), "F"), ((0,), "C"), ((83,), "C"), ((83,), "F")]:
        x = torch.from_numpy(torch.randint(-3, 4, (*shape, inputs)).double().numpy().copy(order)).requires_grad_()
        ours, expected = layer(narrow := x.to(on, dtype)), nn.functional.linear(x, weight * mask, bias)
        assert ours.is_contiguous()
        assert ours.cpu().equal(expected.to(dtype))
        grad = torch.randint(-2, 3, ours.shape).double()
        to_x, to_weight, to_bias = torch.autograd.grad(expected, (x, weight, bias), grad)
        found = torch.autograd.grad(ours, (narrow, layer.weight.values, layer.bias), grad.to(on, dtype))
        for each, exact in zip(found, (to_x, to_weight[mask], to_bias), strict=True):
            assert each.cpu().equal(exact.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_layer_passes_gradcheck(dtype):
    layer, x = SparseLinear.from_dense(pruned_linear(4, 3, dtype=dtype)), torch.randn(2, 2, 4, dtype=dtype)

    def run(x, values, bias):
        return torch.func.functional_call(layer, {"weight.values": values, "bias": bias}, x)

    arguments = (x.requires_grad_(), layer.weight.values, layer.bias)
    assert torch.autograd.gradcheck(run, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(run, arguments)


def test_vmap_gives_a_gradient_for_each_sample(x):
    layer, dense = linear_module(0)

    def gradients(module, name):
        def loss(weight, sample):
            return torch.func.functional_call(module, {name: weight}, sample).square().sum()

        return torch.vmap(torch.func.grad(loss), (None, 0))(module.get_parameter(name), x)

    assert_close(gradients(layer, "weight.values"), gradients(dense, "weight")[:, dense.weight != 0])


@pytest.mark.parametrize("has_bias", [False, True])
def test_the_operator_passes_opcheck(x, has_bias):
    layer = SparseLinear.from_dense(pruned_linear(bias=has_bias))
    pattern = layer.weight.crow_indices, layer.weight.col_indices, *layer.weight.shape, True, False
    torch.library.opcheck(torch.ops.sparseops.linear, (*pattern, layer.weight.values, x.requires_grad_(), layer.bias))


def test_training_follows_a_masked_dense_model():
    dense = nn.Sequential(nn.Linear(200, 300), nn.GELU(), nn.Linear(300, 4, bias=False))
    sparse, x, y = copy.deepcopy(dense), torch.randn(40, 200), torch.randn(40, 4)
    for model in (dense, sparse):
        for layer in model[::2]:
            prune.l1_unstructured(layer, "weight", 0.7)
    for model in (dense, sparsify(sparse)):
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    for ours, theirs in zip(sparse[::2], dense[::2], strict=True):
        assert_close(ours.to_dense().weight, theirs.weight_orig * theirs.weight_mask)
        assert_close(SparseLinear.from_dense(theirs).weight.values, ours.weight.values)


def test_autocast_narrows_a_layer_as_it_does_the_dense_one(x):
    layer, dense = linear_module(0)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(x), dense(x), atol=0.02, rtol=0.02)


@pytest.mark.parametrize("sparsity", [0, 0.5, 0.77, 1])
def test_from_dense_prunes_as_pytorch_does_and_to_dense_undoes_it(sparsity):
    dense = nn.Linear(9, 6, dtype=torch.float64).eval()
    dense.bias.requires_grad_(False)
    layer, state = SparseLinear.from_dense(dense, sparsity=sparsity), torch.get_rng_state()
    assert dense.weight.all()
    back = layer.to_dense()
    assert_close(
        back.state_dict(), prune.remove(prune.l1_unstructured(dense, "weight", 1.0 * sparsity), "weight").state_dict()
    )
    assert layer.weight.nnz == dense.weight.count_nonzero()
    assert (type(back), back.training, back.weight.requires_grad, back.bias.requires_grad) == (nn.Linear, 0, 1, 0)
    assert state.equal(torch.get_rng_state())


class Subclass(nn.Linear):
    pass


def test_sparsify_swaps_exactly_the_plain_layers_with_enough_zeros():
    shared, hooked, subclass, masked = pruned_linear(), pruned_linear(), Subclass(9, 6), nn.Linear(9, 6)
    hooked.register_forward_hook(lambda module, x, y: 2 * y)
    nn.init.zeros_(subclass.weight)
    parametrize.register_parametrization(masked, "weight", nn.Threshold(0.2, 0))
    swapped = [shared, shared, pruned_linear(9, 5, 0.5), masked, pruned_linear().requires_grad_(False)]
    kept = [pruned_linear(zeros=0.45), hooked, subclass]
    model = nn.ModuleList([nn.ModuleList(swapped), nn.ModuleList(kept)])
    with torch.no_grad():
        assert sparsify(model) is model
    assert [type(each) for each in model[0]] == [SparseLinear] * 5
    assert model[0][0] is model[0][1]
    assert [each.weight.values.requires_grad for each in model[0]] == [True] * 4 + [False]
    assert list(model[1]) == kept
    assert type(sparsify(kept[0], min_sparsity=0.4)) is SparseLinear


def test_sparsify_leaves_a_layer_whose_forward_was_replaced():
    layer = pruned_linear()
    layer.forward = torch.neg
    with pytest.warns(UserWarning, match="swapped no layer. It left 1 with hooks or a replaced forward"):
        assert sparsify(layer) is layer


def test_values_that_are_pruned_further_are_masked_on_each_call(x):
    layer = linear_module(0)[0]
    prune.l1_unstructured(layer.weight, "values", 0.5)
    for use in (lambda: layer(x), lambda: layer.to_dense()(x)):
        layer.weight.values_orig.data += 1
        found = use()
        assert_close(found, layer.weight(x.T).T + layer.bias)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_pytorchs_transformer_runs_with_sparse_layers():
    """In evaluation it would hand its layers' weights to a fused kernel."""
    dense = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    for layer in dense.modules():
        if isinstance(layer, nn.Linear):
            prune.remove(prune.l1_unstructured(layer, "weight", 0.7), "weight")
    sparse, x = sparsify(copy.deepcopy(dense)), torch.randn(2, 5, 8)
    assert sum(isinstance(each, SparseLinear) for each in sparse.modules()) == 4
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert_close(sparse(x), dense(x))
        assert_close(*(model(x, src_key_padding_mask=padding)[~padding] for model in (sparse, dense)))


def test_a_module_is_a_factor(x):
    module, dense = SparseMatrix(a := scipy_matrix(0), trainable=True), torch.tensor(a.toarray())
    for result in (module @ x, torch.matmul(module, x), torch.mm(module, x), torch.sparse.mm(module, x)):
        assert_close(result, dense @ x)
        assert result.requires_grad
    assert_close(torch.mv(module, x[0]), dense @ x[0])
    assert_close(x[:, :6] @ module, x[:, :6] @ dense)
    with torch.no_grad():
        np.testing.assert_allclose(x[:, :6].numpy() @ module, x[:, :6] @ dense, atol=1e-6)
        np.testing.assert_allclose((module @ SparseMatrix(a.T)).toarray(), dense @ dense.T, atol=1e-6)


def test_the_weight_serves_functional_linear(x):
    layer, dense = linear_module(0)
    assert_close(nn.functional.linear(x, layer.weight, bias=layer.bias), dense(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SparseMatrix("text"), TypeError, "a must be"),
        (lambda: SparseLinear.from_dense(nn.ReLU()), TypeError, "linear must be"),
        (lambda: SparseLinear.from_dense(nn.Linear(2, 2), sparsity=90), ValueError, "sparsity must be a share"),
        (lambda: SparseLinear.from_dense(nn.Linear(2, 2), sparsity="half"), TypeError, "sparsity must be a number"),
        (lambda: SparseLinear(scipy_matrix(0), torch.ones(9)), ValueError, r"bias must have shape \(6,\)"),
        (lambda: SparseLinear(scipy_matrix(0), True), TypeError, "bias must be a tensor"),
        (lambda: SparseLinear(scipy_matrix(0))(torch.ones(9, 3)), ValueError, "input must have a last axis of 9"),
        (lambda: sparsify(nn.ReLU(), min_sparsity=float("nan")), ValueError, "min_sparsity must be a share"),
        (lambda: sparsify([nn.Linear(2, 2)]), TypeError, "model must be"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
