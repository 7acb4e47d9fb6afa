"""The attention in place of PyTorch's: no mask, additive masks, masks for each head, and `is_causal`."""

from functools import partial
from unittest.mock import Mock

import pytest
import torch
from pytorch.cases import assert_same_gradients
from torch.nn.functional import scaled_dot_product_attention as theirs
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import scaled_dot_product_attention as ours

QUERIES, KEYS = 40, 50
LATER = torch.ones(QUERIES, KEYS, dtype=torch.bool).triu(1)


def operands(heads=4, dtype=torch.float64):
    shapes = (2, 4, QUERIES, 8), (2, heads, KEYS, 8), (2, heads, KEYS, 6)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def additive(share, *leading, spread=1):
    shape = (*leading, QUERIES, KEYS)
    return (spread * torch.randn(shape, dtype=torch.float64)).masked_fill(torch.rand(shape) >= share, -torch.inf)


def reference(query, key, value, mask):
    """From the definition. A query with no key gives 0."""
    key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = query @ key.mT / query.shape[-1] ** 0.5 + mask
    has_key = (mask != -torch.inf).any(-1, keepdim=True)
    return (scores.where(has_key, 0).softmax(-1) * has_key) @ value


MASKS = {
    "none": lambda: None,
    "zeros and -inf": lambda: additive(0.3, 1, 1, spread=0),
    "few scores": lambda: additive(0.03),
    "many scores": lambda: additive(0.7),
    "no scores": lambda: additive(0),
    "for each head": lambda: additive(0.3, 4),
    "bools for each item": lambda: additive(0.3, 2, 1).isfinite(),
    "equal for each item": lambda: additive(0.03).repeat(2, 1, 1, 1),
    "padding": lambda: torch.arange(KEYS) < torch.tensor([20, 45]).view(2, 1, 1, 1),
    "bools": lambda: additive(0.3).isfinite(),
    "prepared": lambda: so.asparse(additive(0.3).isfinite().T).T,
}


@pytest.mark.parametrize("heads", [4, 2])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("kind", MASKS)
def test_results_and_gradients_follow_the_definition(kind, is_causal, heads):
    added = mask = MASKS[kind]()
    if not isinstance(mask, torch.Tensor):
        added = torch.ones_like(LATER) if mask is None else torch.tensor(mask.toarray())
    added = added if added.is_floating_point() else added.double().log()
    added = added.masked_fill(LATER, -torch.inf) if is_causal else added
    attend = partial(ours, attn_mask=mask, is_causal=is_causal, enable_gqa=True)
    assert_same_gradients(attend, partial(reference, mask=added), operands(heads))


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("share", [0.03, 0.7])
def test_an_additive_mask_gets_its_gradient(share, spread):
    assert_same_gradients(ours, reference, [*operands(), additive(share, spread=spread).requires_grad_()])


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("share", [0.03, 0.7])
def test_a_key_at_minus_infinity_is_absent(share, spread):
    (query, key, value), mask = (each.detach() for each in operands()), additive(share, 1, 1, spread=spread)
    mask[..., 7] = -torch.inf
    expected = reference(query, key, value, mask)
    key[..., 7, :], value[..., 7, :] = torch.nan, torch.inf
    assert_close(ours(query, key, value, mask), expected)


def test_dropout_under_an_additive_mask_drops_weights_and_scales_the_rest():
    (query, key, _), mask, value = operands(), additive(0.05), torch.eye(KEYS, dtype=torch.float64)
    weights, dropped = reference(query, key, value[None], mask), ours(query, key, value, mask, 0.25)
    assert_close(dropped, weights * (dropped != 0) / 0.75)
    assert 0.65 < dropped.count_nonzero() / weights.count_nonzero() < 0.85


@pytest.mark.parametrize("share", [0.03, 0.7])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_float32_mask_leaves_the_dtype_to_the_operands(dtype, share):
    inputs, mask = operands(dtype=dtype), additive(share).float()
    expected = reference(*(each.double() for each in inputs), mask).to(dtype)
    assert_close(ours(*inputs, mask), expected, atol=0.03, rtol=0.02)


def test_an_additive_mask_compiles():
    torch.compiler.reset()
    inputs, mask = operands(), additive(0.03)
    compiled = torch.compile(partial(ours, is_causal=True), fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs, mask), reference(*inputs, mask.masked_fill(LATER, -torch.inf)))


def test_it_replaces_pytorchs_in_a_model(monkeypatch):
    hf, calls = pytest.importorskip("transformers"), []
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = hf.MistralModel(hf.MistralConfig(vocab_size=50, num_hidden_layers=1, sliding_window=6, **sizes)).eval()
    padding = torch.arange(12) < torch.tensor([[12], [9]])
    inputs = [(torch.randint(50, (2, 4)),), (torch.randint(50, (2, 12)),), (torch.randint(50, (2, 12)), padding)]
    expected = [model(*each)[0] for each in inputs]

    def replacement(*args, **kwargs):
        calls.append(kwargs["attn_mask"] is None)
        return ours(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", replacement)
    assert_close([model(*each)[0] for each in inputs], expected)
    assert calls == [True, False, False]


@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"attn_mask": LATER[:, :QUERIES]},
        {"attn_mask": LATER[:, :QUERIES], "is_causal": True},
        {"attn_mask": LATER[:, :QUERIES], "key_padding_mask": torch.arange(QUERIES) >= torch.tensor([[40], [25]])},
    ],
    ids="+".join,
)
def test_it_replaces_pytorchs_in_multihead_attention(monkeypatch, masks):
    layer, x = torch.nn.MultiheadAttention(16, 4).double(), torch.randn(QUERIES, 2, 16).double().requires_grad_()

    def attend(function, x):
        spy = Mock(wraps=function)
        monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
        out, _ = layer(x, x, x, need_weights=False, **masks)
        spy.assert_called_once()
        return out

    assert_same_gradients(partial(attend, ours), partial(attend, theirs), [x])


def test_a_tensor_with_no_axes_is_a_number():
    inputs, scale = (*operands(), ~LATER), torch.tensor(0.25)
    assert_close(ours(*inputs, torch.tensor(0.0), scale=scale), theirs(*inputs, scale=scale))


@pytest.mark.parametrize("is_causal", [False, True])
def test_other_devices_go_to_pytorchs_function(is_causal):
    found = ours(*(each.to("meta") for each in (*operands(), additive(0.3))), 0.0, is_causal)
    assert (found.shape, found.is_meta) == ((2, 4, QUERIES, 6), True)


@pytest.mark.parametrize(("name", "diagonal"), [("causal_upper_left", 0), ("causal_lower_right", KEYS - QUERIES)])
def test_pytorchs_causal_biases_are_masks(name, diagonal):
    bias = getattr(pytest.importorskip("torch.nn.attention.bias"), name)(QUERIES, KEYS)
    inputs, mask = operands(), torch.full((QUERIES, KEYS), -torch.inf).triu(diagonal + 1)
    assert_close(ours(*inputs, bias), reference(*inputs, mask))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_additive_mask_gives_a_contiguous_result_in_the_dtype_of_autocast(dtype):
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(*operands(dtype=torch.float32), additive(0.03).to(dtype))
    assert (found.dtype, found.is_contiguous()) == (torch.bfloat16, True)
