"""sparseops.nn.scaled_dot_product_attention beside PyTorch's, and the second derivatives of both attentions."""

import io
from functools import partial

import masks
import pytest
import scipy.sparse as sp
import torch
from pytorch import cases
from pytorch.cases import assert_same_gradients
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import scaled_dot_product_attention as theirs

import sparseops as so
from sparseops._integrations.torch.patterns import arguments_of
from sparseops.nn import scaled_dot_product_attention as ours

FORMS = {
    "dense": lambda mask: mask,
    "prepared": lambda mask: so.asparse(sp.csr_array(mask.numpy())),
    "scipy": lambda mask: sp.coo_array(mask.numpy()),
    "sparse tensor": torch.Tensor.to_sparse,
}
SMALL = torch.tensor([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0]], dtype=torch.bool)


@pytest.fixture(params=["dense", "prepared"])
def form(request):
    torch.compiler.reset()
    return FORMS[request.param]


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def small_operands():
    return leaves((2, 3, 2), (1, 4, 2), (1, 4, 3))


def seeded(function, *arguments, **options):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return function(*arguments, **options)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("kind", masks.KINDS)
def test_values_and_gradients_are_pytorchs(rng, kind, name):
    mask = torch.from_numpy(kind(rng, 75, 110))
    inputs = leaves((2, 3, 75, 12), (2, 3, 110, 12), (2, 3, 110, 20))
    assert_same_gradients(partial(ours, attn_mask=FORMS[name](mask)), partial(theirs, attn_mask=mask), inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_causal_mask_hides_the_future(form, dtype):
    mask, inputs = form(torch.ones(90, 90, dtype=torch.bool).tril()), leaves(*[(2, 2, 90, 16)] * 3, dtype=dtype)

    def exact(*operands):
        return theirs(*(each.double() for each in operands), is_causal=True, scale=0.3).to(dtype)

    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    assert_same_gradients(partial(ours, attn_mask=mask, scale=0.3), exact, inputs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dropout_p", [0, 0.3])
@pytest.mark.parametrize("shares_key", [False, True])
def test_a_query_with_one_key_gets_no_gradient(form, dtype, dropout_p, shares_key):
    """Its weight is 1 whatever its score. A backward pass that began from the rounded result would give 0.04."""
    mask = torch.eye(128, dtype=torch.bool)[torch.arange(128) // 64 if shares_key else torch.arange(128)]
    query, key, value = leaves(*[(2, 2, 128, 16)] * 3, dtype=dtype)
    ours(query, key, value, form(mask), dropout_p).backward(torch.randn_like(query))
    assert max(query.grad.abs().max(), key.grad.abs().max()) < 1e-4


@pytest.mark.parametrize(
    ("query", "key", "value", "enable_gqa"),
    [
        ((), (), (), False),
        ((3,), (), (3,), False),
        ((1,), (3,), (1,), False),
        ((2, 4), (1, 4), (2, 1), False),
        ((2, 1, 3), (5, 3), (3,), False),
        ((2, 6), (2, 2), (2, 2), True),
        ((2, 6), (2, 2), (2, 3), True),
        ((6,), (1,), (3,), True),
        ((0, 2), (0, 2), (0, 2), False),
    ],
)
def test_batches_broadcast_and_heads_are_grouped(rng, form, query, key, value, enable_gqa):
    mask, inputs = torch.from_numpy(masks.causal(rng, 40, 35)), leaves((*query, 40, 4), (*key, 35, 4), (*value, 35, 5))
    pair = partial(ours, attn_mask=form(mask)), partial(theirs, attn_mask=mask)
    assert_same_gradients(*(partial(each, enable_gqa=enable_gqa) for each in pair), inputs)


def test_heads_cut_from_one_projection_and_a_broadcast_gradient(rng):
    mask, (x,) = torch.from_numpy(masks.window(rng, 50, 50)), leaves((2, 50, 3, 4, 8))
    results = [attend(*x.permute(2, 0, 3, 1, 4), mask) for attend in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), x) for each in results))


@pytest.mark.parametrize("shape", [(1, 1, 3, 4), (1, 4), (4,), (3, 1)])
def test_a_dense_mask_broadcasts(shape):
    mask, inputs = torch.rand(shape) < 0.7, leaves((2, 2, 3, 2), (2, 2, 4, 2), (2, 2, 4, 2))
    torch.testing.assert_close(ours(*inputs, mask), theirs(*inputs, mask.expand(1, 1, 3, 4)))


def test_a_dense_mask_is_read_afresh():
    mask, inputs = SMALL.clone(), small_operands()
    ours(*inputs, mask)
    mask.numpy()[1, 2] = True
    torch.testing.assert_close(ours(*inputs, mask), theirs(*inputs, mask))


def test_a_query_with_no_key_gives_zero(form):
    query, key, value = small_operands()
    assert not ours(query, key, value, form(SMALL))[:, 1].any()
    assert ours(query, key[:, :0], value[:, :0], form(SMALL[:, :0])).equal(torch.zeros(2, 3, 3, dtype=torch.float64))


def test_dropout_follows_the_generator_and_is_independent_for_each_entry(rng, form):
    mask, zeros = torch.from_numpy(masks.mixed(rng, 200, 200)), torch.zeros(2, 4, 200, 1)
    weights = partial(ours, zeros, zeros, torch.eye(200), form(mask))
    dropped = seeded(weights, 0.3)
    assert dropped.equal(seeded(weights, 0.3))
    assert not weights(0.3).equal(weights(0.3))
    assert not weights(1.0).any()
    torch.testing.assert_close(dropped, weights() * (dropped > 0) / 0.7)
    stays = (dropped > 0)[..., mask].flatten(0, 1).double()
    assert (stays.mean(1) - 0.7).abs().max() < 0.02
    assert (torch.cat((stays, stays.roll(1, 1))).corrcoef() - torch.eye(16)).abs().max() < 0.05


def test_the_generator_is_left_alone_without_dropout():
    inputs, state = small_operands(), torch.get_rng_state()
    ours(*inputs, SMALL)
    assert torch.get_rng_state().equal(state)


def test_nothing_is_saved_for_each_entry(rng):
    mask, saved = FORMS["prepared"](torch.from_numpy(masks.causal(rng, 64, 64))), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.numel()), lambda _: None):
        ours(*leaves(*[(64, 3)] * 3), mask, 0.5)
    assert max(saved) == 64 * 3


@pytest.mark.parametrize("dropout_p", [0.0, 0.4])
def test_first_and_second_derivatives(form, dropout_p):
    attend = partial(seeded, ours, attn_mask=form(SMALL), dropout_p=dropout_p)
    assert gradcheck(attend, small_operands())
    assert gradgradcheck(attend, small_operands())


def test_second_derivatives_count_duplicates_once_and_follow_grouped_heads(rng):
    mask = torch.from_numpy(masks.mixed(rng, 70, 60))
    doubled = so.COO(*mask.nonzero().repeat(2, 1).T, shape=mask.shape)

    def gradients(attend, mask, *inputs):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            loss = attend(*inputs, mask, enable_gqa=True).square().sum()
        return torch.cat([each.flatten() for each in torch.autograd.grad(loss, inputs, create_graph=True)])

    inputs = leaves((2, 4, 70, 3), (2, 2, 60, 3), (2, 2, 60, 5))
    assert_same_gradients(partial(gradients, ours, doubled), partial(gradients, theirs, mask), inputs)


@pytest.mark.parametrize("name", ["masked_attention", "masked_attention_gradients", "mask_entries"])
def test_opcheck(form, name):
    mask, operators = form(SMALL), torch.ops.sparseops
    mask, suffix = ([mask], "_dense") if mask is SMALL else (arguments_of(mask._pattern), "")
    operands, options = (*small_operands(), torch.tensor(7)), (None, 0.25)
    results = [each.detach() for each in getattr(operators, "masked_attention" + suffix)(*mask, *operands, *options)]
    rest = {
        "masked_attention": (*operands, *options),
        "masked_attention_gradients": (*operands, *results, *leaves(results[0].shape), *options),
        "mask_entries": (),
    }[name]
    checks = torch.library.opcheck(getattr(operators, name + suffix).default, (*mask, *rest))
    assert set(checks.values()) == {"SUCCESS"}


def test_one_compiled_graph_serves_any_length(rng, form):
    def attend(function, mask, *inputs):
        return function(*inputs, mask, 0.2, enable_gqa=True)

    run = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, queries, keys in [("default", 40, 50), ("fail_on_recompile", 70, 37)]:
        mask = form(torch.from_numpy(masks.causal(rng, queries, keys)))
        inputs = leaves((3, 4, queries, 6), (3, 2, keys, 6), (3, 2, keys, 5))
        with torch.compiler.set_stance(stance):
            assert_same_gradients(*(partial(seeded, attend, each, mask) for each in (run, ours)), inputs)


def test_an_exported_program_can_be_saved(form):
    class Attend(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mask = form(SMALL)

        def forward(self, *inputs):
            return ours(*inputs, self.mask)

    file, inputs = io.BytesIO(), small_operands()
    torch.export.save(torch.export.export(Attend(), tuple(small_operands())), file)
    assert_same_gradients(torch.export.load(file).module(), partial(theirs, attn_mask=SMALL), inputs)


def test_vmap_and_autocast(form):
    mask, inputs = form(SMALL), leaves((5, 2, 3, 2), (5, 2, 4, 2), (5, 2, 4, 3), dtype=torch.float32)
    torch.testing.assert_close(torch.vmap(partial(ours, attn_mask=mask))(*inputs), theirs(*inputs, SMALL))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(*inputs, mask), theirs(*inputs, SMALL), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"query": [[1.0]]}, TypeError, "query must be a tensor"),
        ({"value": torch.ones(4)}, ValueError, r"value must be \(..., length, width\)"),
        ({"key": torch.ones(2, 4, 4, 5)}, ValueError, "key must have the width of query, 2"),
        ({"key": torch.ones(3, 4, 4, 2)}, ValueError, "batch axes of query, key and value must broadcast"),
        ({"key": torch.ones(2, 2, 4, 2)}, ValueError, "key must have 1 or 4 heads, or with enable_gqa"),
        ({"value": torch.ones(2, 3, 4, 2), "enable_gqa": True}, ValueError, "value must have 1 or 4 heads"),
        ({"value": torch.ones(2, 4, 5, 2)}, ValueError, "value must have the heads and length of key"),
        ({"attn_mask": "all"}, TypeError, "attn_mask must be a sparse matrix, a tensor or None"),
        ({"attn_mask": so.stack([so.asparse(SMALL)])}, TypeError, "attn_mask must be one sparse matrix"),
        ({"attn_mask": SMALL.int()}, TypeError, "attn_mask must be a sparse matrix or hold bools"),
        ({"attn_mask": SMALL.T}, ValueError, r"a row for each query and a column for each key, \(3, 4\)"),
        ({"attn_mask": SMALL.T.to_sparse()}, ValueError, r"a row for each query and a column for each key, \(3, 4\)"),
        ({"attn_mask": SMALL.expand(3, 3, 4)}, ValueError, r"broadcast to \(2, 4, 3, 4\)"),
        ({"is_causal": 1}, TypeError, "is_causal must be a bool"),
        ({"dropout_p": 1.5}, ValueError, "dropout_p must be from 0 to 1"),
        ({"dropout_p": float("nan")}, ValueError, "dropout_p must be from 0 to 1"),
        ({"scale": torch.ones((), requires_grad=True)}, TypeError, "scale must be a real number"),
        ({"query": torch.ones(2, 4, 3, 2, dtype=torch.complex64)}, TypeError, "float16, bfloat16, float32, float64"),
    ],
)
def test_errors_name_the_argument(changes, error, message):
    ones = torch.ones(2, 4, 4, 2)
    with pytest.raises(error, match=message):
        ours(**{"query": ones[:, :, :3], "key": ones, "value": ones, "attn_mask": SMALL} | changes)


@pytest.mark.parametrize(("heads", "bias"), [((), (7,)), ((), (7, 1)), ((2,), (7,)), ((2,), (7, 2))])
def test_second_derivatives_on_a_graph(heads, bias):
    g, inputs = cases.graph(), leaves((5, *heads, 2), (4, *heads, 2), (4, *heads, 1), bias)
    assert gradgradcheck(lambda q, k, v, b: so.attention(g, q, k, v, bias=b), inputs)


def test_a_graphs_rows_are_keys_and_its_result_may_be_changed_in_place(rng):
    mask, inputs = torch.from_numpy(masks.causal(rng, 130, 130)), leaves(*[(130, 2, 8)] * 3)

    def in_pytorchs_layout(*operands):
        return theirs(*(each.transpose(0, 1) for each in operands), mask).transpose(0, 1).relu()

    g = FORMS["prepared"](mask).T
    assert_same_gradients(lambda *operands: so.attention(g, *operands).relu_(), in_pytorchs_layout, inputs)
