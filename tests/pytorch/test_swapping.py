"""`sparsify` and `densify` on whole models: tied layers, other libraries' layers, and `save_pretrained`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from sparseops.nn import SparseConv2d, SparseLinear, densify, sparsify


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


def pruned(model, zeros=0.7):
    for layer in model.modules():
        if type(layer).__name__ in ("Linear", "Conv1D", "Conv2d"):
            layer.weight.data[torch.rand_like(layer.weight) < zeros] = 0
    return model


def count_sparse(model):
    return sum(isinstance(each, (SparseLinear, SparseConv2d)) for each in model.modules())


TIES = {
    "weight": lambda first, second: setattr(second, "weight", first.weight),
    "bias": lambda first, second: setattr(second, "bias", first.bias),
    "transpose": lambda first, second: setattr(second, "weight", nn.Parameter(first.weight.detach().T)),
    "view": lambda first, second: (delattr(second, "weight"), setattr(second, "weight", first.weight.T)),
    "masked": lambda first, second: (setattr(second, "weight", first.weight), prune.identity(second, "weight")),
}


@pytest.mark.parametrize("tie", TIES)
def test_tied_layers_stay_dense_and_tied(tie):
    model = pruned(nn.Sequential(*(nn.Linear(16, 16) for _ in range(3))))
    TIES[tie](model[0], model[1])
    assert [type(each) for each in sparsify(model)] == [nn.Linear, nn.Linear, SparseLinear]


UNSWAPPABLE = {
    "parameter": lambda layer: layer.register_parameter("scale", nn.Parameter(torch.ones(1))),
    "child": lambda layer: layer.add_module("adapter", nn.LayerNorm(16)),
    "int8": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight.detach().char(), False)),
    "float8": lambda layer: layer.to(torch.float8_e4m3fn),
    "sparse": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight.detach().to_sparse())),
}


@pytest.mark.parametrize("change", UNSWAPPABLE)
def test_a_layer_stays_if_a_sparse_one_could_not_hold_all_of_it(change):
    model = pruned(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)))
    UNSWAPPABLE[change](model[0])
    keys = set(model.state_dict())
    assert [type(each) for each in sparsify(model)] == [nn.Linear, SparseLinear]
    assert set(densify(model).state_dict()) == keys


def test_a_convolution_has_the_kernel_of_its_weight_and_may_give_one_size_for_both_axes():
    conv, x = nn.Conv2d(2, 3, 3, stride=(2,), padding=(1,)), torch.randn(1, 2, 12, 12)
    conv.weight = nn.Parameter(torch.randn(3, 2, 1, 9))
    assert_close(sparsify(pruned(conv))(x), conv(x))


def test_a_function_that_needs_the_dense_weight_says_what_to_do():
    with pytest.raises(TypeError, match=r"embedding needs a tensor.*layer\.to_dense\(\)"):
        nn.functional.embedding(torch.tensor([0]), sparsify(pruned(nn.Linear(16, 16))).weight)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_subclass_of_tensor_passes_through_a_layer(mode):
    dense, x = pruned(nn.Sequential(nn.Conv2d(2, 3, 3), nn.Linear(6, 16))), torch.randn(1, 2, 8, 8).as_subclass(Tagged)
    with mode():
        found = sparsify(copy.deepcopy(dense), min_sparsity=0)(x)
    assert type(found) is Tagged
    assert_close(found, dense(x))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_linear_layer_takes_a_nested_tensor(layout):
    dense = pruned(nn.Linear(16, 8))
    sparse, x = sparsify(dense), torch.nested.nested_tensor([torch.randn(n, 16) for n in (3, 5)], layout=layout)
    found, expected = sparse(x), dense(x)
    assert_close((found - expected).unbind(), (torch.zeros(3, 8), torch.zeros(5, 8)))
    found.unbind()[1].sum().backward()
    assert sparse.bias.grad.tolist() == [5] * 8


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_whose_first_layer_stays_dense_takes_a_padded_batch():
    """It looks only at that layer to decide whether to pass nested tensors through all of them."""
    dense = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    pruned(dense.layers[1])
    sparse, x = sparsify(copy.deepcopy(dense)), torch.randn(2, 5, 8)
    assert count_sparse(sparse) == 2
    with torch.no_grad():
        padding = torch.arange(5) >= torch.tensor([[5], [3]])
        assert_close(*(model(x, src_key_padding_mask=padding) for model in (sparse, dense)))


def test_layers_in_one_flat_buffer_are_not_tied():
    model = pruned(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)))
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(model.parameters()), model.parameters())
    assert count_sparse(sparsify(model)) == 2


def test_a_model_with_tied_layers_pickles_and_after_densify_needs_no_sparseops():
    model, x = pruned(nn.Sequential(*(nn.Linear(16, 16) for _ in range(3)))), torch.randn(2, 16)
    model[1].weight = model[0].weight
    expected, pickled = model(x), pickle.dumps(sparsify(model))
    assert b"_integrations" not in pickled
    twin = densify(pickle.loads(pickled))
    assert b"sparseops" not in pickle.dumps(twin)
    assert twin[1].weight is twin[0].weight
    assert_close(twin(x), expected)


def test_sparsify_says_why_it_swapped_nothing():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), pruned(nn.Conv2d(4, 4, 3, groups=2)))
    with pytest.warns(UserWarning, match="It left 2 with under 50% zeros, 1 with groups"):
        sparsify(model)
    with pytest.warns(UserWarning, match="has no dense Linear"):
        sparsify(nn.ReLU())


def test_densify_keeps_hooks_modes_and_shared_layers():
    layer, x = pruned(nn.Linear(8, 8)), torch.randn(2, 8)
    model = sparsify(nn.Sequential(layer, layer)).eval().requires_grad_(False)
    model[0].register_forward_hook(lambda module, x, y: 2 * y)
    assert densify(model) is model
    assert (type(model[0]), model[0] is model[1], model[0].training) == (nn.Linear, True, False)
    assert not any(each.requires_grad for each in model.parameters())
    assert_close(model(x), 2 * layer(2 * layer(x)))
    assert type(densify(SparseLinear.from_dense(layer))) is nn.Linear


@pytest.mark.parametrize("assign", [False, True])
def test_a_sparse_model_loads_a_dense_checkpoint(assign):
    def new():
        normed = parametrizations.weight_norm(nn.Conv2d(4, 4, 1))
        return nn.Sequential(nn.Conv2d(3, 4, 2), normed, nn.Flatten(), nn.Linear(16, 5))

    dense, model, x = pruned(new()), sparsify(new(), min_sparsity=0), torch.randn(2, 3, 3, 3)
    prune.l1_unstructured(dense[3], "weight", 0.9)
    model.load_state_dict(dense.state_dict(), assign=assign)
    assert_close(model(x), dense(x))
    assert (count_sparse(model), model[3].weight.nnz) == (2, 8)
    with pytest.raises(ValueError, match=r"'0.weight' in the checkpoint must be a tensor of shape \(4, 3, 2, 2\)"):
        model.load_state_dict(dense.state_dict() | {"0.weight": torch.ones(4, 12)})


@pytest.mark.parametrize("format", ["csc", "coo"])
def test_a_layer_of_any_format_loads_a_dense_weight(format):
    dense, x = pruned(nn.Linear(5, 4, bias=False)), torch.randn(2, 5)
    layer = SparseLinear(getattr(torch.eye(4, 5), f"to_sparse_{format}")())
    layer.load_state_dict(dense.state_dict())
    assert_close(layer(x), dense(x))


def test_pyg_layers_go_there_and_back():
    gnn = pytest.importorskip("torch_geometric.nn")
    dense, x, edges = pruned(gnn.GATConv(12, 8, heads=2)), torch.randn(9, 12), torch.randint(9, (2, 30))
    model = sparsify(copy.deepcopy(dense))
    assert (type(model.lin), model.lin.in_channels) == (SparseLinear, 12)
    assert_close(model(x, edges), dense(x, edges))
    back = densify(copy.deepcopy(model))
    assert (type(back.lin), vars(back.lin).keys()) == (gnn.Linear, vars(dense.lin).keys())
    assert_close(back.state_dict(), dense.state_dict())
    model.reset_parameters()
    drawn = model.lin.to_dense().weight
    assert (drawn != 0).equal(dense.lin.weight != 0)
    assert drawn.abs().max() <= (6 / (12 + 16)) ** 0.5  # Glorot's bound, which this layer asks for.
    assert not drawn.equal(dense.lin.weight)
    with pytest.warns(UserWarning, match="swapped no layer"):
        sparsify(gnn.Linear(-1, 4), min_sparsity=0)


def new_gpt(hf):
    config = hf.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return pruned(hf.GPT2LMHeadModel(config)).eval()


def test_a_language_model_generates_stays_tied_and_goes_back(hf):
    dense, words = new_gpt(hf), torch.arange(1, 9)[None]
    model = sparsify(copy.deepcopy(dense))
    model.tie_weights()
    assert count_sparse(model) == 4
    assert model.lm_head.weight is model.transformer.wte.weight
    options = {"max_new_tokens": 5, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    assert_close(*(each.generate(words, **options).logits for each in (model, dense)))
    assert [type(each) for each in densify(model).modules()] == [type(each) for each in dense.modules()]
    assert_close(model.state_dict(), dense.state_dict())


def test_a_sparse_layer_that_is_tied_later_takes_the_dense_weight(hf):
    dense, words = new_gpt(hf), torch.arange(8)[None]
    model = copy.deepcopy(dense)
    model.lm_head = SparseLinear.from_dense(model.lm_head, sparsity=0.9)
    model.tie_weights()
    assert_close(model(words).logits, dense(words).logits)
    assert densify(model).lm_head.weight is model.transformer.wte.weight


SWAPS = {
    "whole": lambda model: sparsify(model),
    "a part": lambda model: sparsify(model.transformer.h[0].mlp),
    "by hand": lambda model: setattr(mlp := model.transformer.h[0].mlp, "c_fc", SparseLinear.from_dense(mlp.c_fc)),
}


@pytest.mark.parametrize("swap", SWAPS)
def test_from_pretrained_gives_the_model_that_was_saved(hf, tmp_path, swap):
    model = copy.deepcopy(dense := new_gpt(hf))
    SWAPS[swap](model)
    keys = model.state_dict().keys()
    model.save_pretrained(tmp_path)
    assert_close(hf.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), dense.state_dict())
    assert model.state_dict().keys() == keys


def test_save_pretrained_writes_the_state_dict_that_it_is_given(hf, tmp_path):
    model, other = sparsify(new_gpt(hf)), new_gpt(hf)
    model.save_pretrained(tmp_path, state_dict=sparsify(copy.deepcopy(other)).state_dict())
    assert_close(hf.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), other.state_dict())


def test_a_model_of_the_hubs_mixin_is_saved_dense(tmp_path):
    class Network(nn.Module, pytest.importorskip("huggingface_hub").PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 8, 3)

    dense = pruned(Network())
    sparsify(copy.deepcopy(dense)).save_pretrained(tmp_path)
    assert_close(Network.from_pretrained(tmp_path).state_dict(), dense.state_dict())


FURTHER_PARTS = {
    "buffer": lambda layer: layer.register_buffer("extra", torch.ones(2)),
    "unsaved buffer": lambda layer: layer.register_buffer("extra", torch.ones(2), persistent=False),
    "tensor": lambda layer: setattr(layer, "extra", torch.ones(2)),
    "parameter": lambda layer: setattr(layer, "extra", nn.Parameter(torch.ones(2))),
    "child": lambda layer: setattr(layer, "extra", nn.LayerNorm(2)),
}


@pytest.mark.parametrize("kind", FURTHER_PARTS)
def test_no_swap_loses_what_a_program_added_to_a_layer(kind):
    model = pruned(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)))
    FURTHER_PARTS[kind](model[0])
    assert [type(layer).__name__ for layer in sparsify(model)] == ["Linear", "SparseLinear"]
    FURTHER_PARTS[kind](model[1])
    parts, keys = [layer.extra for layer in model], {key for key in model.state_dict() if "extra" in key}
    assert count_sparse(densify(model)) == 0
    assert all(layer.extra is part for layer, part in zip(model, parts, strict=True))
    assert {key for key in model.state_dict() if "extra" in key} == keys


@pytest.mark.parametrize("kind", FURTHER_PARTS)
def test_a_layer_with_further_parts_loads_a_checkpoint_that_holds_it_sparse(kind):
    stored, model = (pruned(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))) for _ in range(2))
    FURTHER_PARTS[kind](model[0])
    sparsify(model).load_state_dict(sparsify(stored).state_dict())
    assert model(x := torch.randn(2, 16)).equal(stored(x))
    assert hasattr(model[0], "extra") == (kind in ("unsaved buffer", "tensor"))
