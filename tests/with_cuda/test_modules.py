"""sparseops.nn on CUDA tensors: its layers, and the faults of state and weights that a module must not have."""

import copy
import io

import pytest

torch = pytest.importorskip("torch")

from pytorch.cases import assert_same_gradients, leaf  # noqa: E402
from pytorch.test_module_state import COLUMNS, History, new_layer  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import sparseops as so  # noqa: E402
from sparseops.nn import SparseConv2d, SparseMatrix, densify, scaled_dot_product_attention, sparsify  # noqa: E402


def pruned(model, on):
    for layer in model.modules():
        if isinstance(layer, (nn.Linear, nn.Conv2d)):
            prune.remove(prune.l1_unstructured(layer, "weight", 0.7), "weight")
    return model.to(on, torch.float64)


def network(on):
    return pruned(nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(12, 5)), on)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": (1, 2), "dilation": 2}, {"padding": "same", "padding_mode": "reflect"}]
)
def test_a_convolution_is_the_dense_one(on, options, memory_format):
    dense = pruned(nn.Conv2d(3, 4, (3, 2), **options), on)
    layer, x = SparseConv2d.from_dense(dense), leaf(2, 3, 7, 6, on=on).contiguous(memory_format=memory_format)
    assert_same_gradients(lambda x: layer(x).relu_(), lambda x: dense(x).relu(), [x])
    (layer(x).sum() + dense(x).sum()).backward()
    assert_close(layer.weight.values.grad, dense.weight.grad[dense.weight != 0])


def test_a_model_is_swapped_reset_and_swapped_back_on_its_device(on):
    dense, x = network(on), leaf(2, 2, 3, 3, on=on)
    model = sparsify(copy.deepcopy(dense))
    assert_same_gradients(model, dense, [x])
    model[3].reset_parameters()
    expected = model(x)
    assert {tensor.device for tensor in model.state_dict().values()} == {x.device}
    assert_close(densify(model)(x), expected)


@pytest.mark.parametrize("assign", [False, True])
def test_a_checkpoint_goes_from_either_device_to_the_other(on, assign):
    x = leaf(2, 2, 3, 3)
    for source, target in [("cpu", on), (on, "cpu")]:
        saved, model = sparsify(network(source)), sparsify(network(target))
        model.load_state_dict(saved.state_dict(), assign=assign)
        assert_close(model(x.to(source if assign else target)).cpu(), saved(x.to(source)).cpu())


def test_a_pickled_model_and_tied_layers_keep_their_weights(on):
    model = nn.Sequential(nn.Embedding(10, 6), nn.Linear(6, 6), nn.Linear(6, 10))
    model[2].weight = model[0].weight
    ids, dense = torch.arange(10, device=on), copy.deepcopy(pruned(model, on))
    torch.save(sparsify(model), file := io.BytesIO())
    for each in (model, torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert each[2].weight is each[0].weight
        assert isinstance(each[1].weight, SparseMatrix)
        assert_close(each(ids), dense(ids))


class HistoryOnDevice(History):
    def edit(self):
        key, tensor = self.random.choice(list(self.layer.state_dict().items()))
        self.random.choice([tensor, tensor.data])[self.random.randrange(len(tensor))] = 1
        self.is_mixed |= key.endswith("digest")


@pytest.mark.parametrize("seed", range(2))
def test_after_any_steps_a_layer_computes_as_its_state_dict_says(on, seed):
    with torch.device(on):
        history = HistoryOnDevice(seed)
        for step in history.random.sample(History.STEPS, len(History.STEPS)):
            getattr(history, step.__name__)()
            history.check()
        assert history.layer.bias.is_cuda


@pytest.mark.stand_in  # On a GPU, a failed assertion ends the context.
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_digest_that_is_overwritten_without_a_trace_is_refused(on, mode):
    with mode():
        (layer, other), x = (new_layer(seed).to(on) for seed in range(2)), torch.ones(COLUMNS, device=on)
        layer(x), layer(x)
        layer.weight.pattern_digest.data.copy_(other.weight.pattern_digest)
        with pytest.raises(RuntimeError, match="belong to another pattern"):
            layer(x)


def test_an_earlier_matrix_and_its_conversion_follow_the_values_or_refuse(on):
    module = SparseMatrix(so.COO([2, 1, 0], [0, 1, 2], torch.tensor([1.0, 2, 3]), shape=(3, 3))).to(on)
    earlier, x = [module(), module().tocsr()], torch.ones(3, device=on)
    for expected in ([3, 2, 1], [6, 4, 2], [12, 8, 4]):
        assert [(each @ x).tolist() for each in earlier] + [(module @ x).tolist()] == [expected] * 3
        module.values.data.mul_(2)
    module.load_state_dict(module.state_dict() | {"col_indices": torch.zeros_like(module.col_indices)})
    for each in earlier:
        with pytest.raises(ValueError, match="has loaded another pattern"):
            each @ x


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("kind", ["prepared", "sparse tensor", "bool", "additive", "zeros", "for each head"])
def test_attention_takes_each_kind_of_mask(on, kind, is_causal):
    allowed = (torch.rand(40, 40, device=on) < 0.02) | torch.eye(40, dtype=torch.bool, device=on)
    bias = torch.randn(40, 40, dtype=torch.float64, device=on) * (kind == "additive")
    scores = bias.masked_fill(~allowed, -torch.inf)
    masks = {"prepared": so.asparse(allowed), "sparse tensor": allowed.to_sparse(), "bool": allowed}
    mask = masks.get(kind, torch.stack([scores, scores]) if kind == "for each head" else scores)
    scores = scores.masked_fill(torch.ones_like(allowed).triu(1), -torch.inf) if is_causal else scores
    assert_same_gradients(
        lambda *operands: scaled_dot_product_attention(*operands, mask, is_causal=is_causal),
        lambda *operands: nn.functional.scaled_dot_product_attention(*operands, scores),
        [leaf(2, 40, 4, on=on) for _ in range(3)],
    )


def test_operands_can_still_be_resized_and_are_found_again(on):
    values, x = torch.tensor([1.0, 2.0], device=on), torch.ones(2, device=on)
    a = so.COO([0, 1], [0, 1], shape=(2, 2)).to(on).with_data(values)
    for number in (3, 4, 5):
        for tensor in (values, x):
            tensor.untyped_storage().resize_(64**number // 4096)
        values.fill_(number)
        assert (a @ x).tolist() == [number] * 2


@pytest.mark.parametrize("left", [0, 400])
def test_a_tensor_whose_storage_was_freed_is_refused(on, left):
    """FSDP2 frees the storage of parameters. A kernel that read one would end the context."""
    x = torch.ones(1000, device=on)
    so.maximum(x, 0), so.maximum(x, 0)
    x.untyped_storage().resize_(left)
    with pytest.raises(ValueError, match="x has no memory for its shape"):
        so.maximum(x, 0)


def test_lazy_tensors_are_read_as_what_they_stand_for(on):
    a, z = so.COO([0, 1], [1, 0], shape=(2, 2)).to(on), torch.tensor([1 + 2j, 3 - 4j], device=on)
    for x in (z, z.conj(), z.imag, z.conj().imag, z.imag.clone(), torch._efficientzerotensor(2, device=on)):
        assert (a @ x).tolist() == x.clone().tolist()[::-1]


def test_the_switch_leaves_sparse_tensors_on_a_gpu_to_pytorch(on, launches, monkeypatch):
    monkeypatch.setenv("SPARSEOPS_ACCELERATE_THRESHOLD", "0")
    a, x = torch.rand(5, 6, dtype=torch.float64, device=on).tril(), leaf(6, 3, on=on)
    with so.accelerate():
        assert_same_gradients(lambda x: torch.sparse.mm(a.to_sparse(), x), a.matmul, [x])
    assert launches == []
