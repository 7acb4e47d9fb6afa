"""SparseConv2d beside `torch.nn.Conv2d`."""

import copy
import pickle
from random import Random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sparseops as so
from sparseops.nn import SparseConv2d, sparsify

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def random_conv(random):
    """Its small whole numbers make every sum exact."""

    def pair(*choices):
        return random.choice(choices), random.choice(choices)

    padding = random.choice([0, 1, pair(0, 1, 2, 4), "same", "valid"])
    conv = nn.Conv2d(
        random.choice([1, 3, 20, 70]),
        random.choice([1, 5, 67]),
        random.choice([1, 3, pair(1, 2, 3, 5)]),
        stride=1 if padding == "same" else random.choice([1, 2, pair(1, 2, 3)]),
        padding=padding,
        dilation=random.choice([1, pair(1, 2)]),
        bias=random.random() < 0.7,
        padding_mode=random.choice(["zeros"] * 5 + ["reflect", "replicate", "circular"]),
        dtype=torch.float64,
    )
    for each in conv.parameters():
        each.data.random_(1, 4)
    conv.weight.data[torch.rand_like(conv.weight) < random.choice([0.3, 0.8, 0.95, 0.999])] = 0
    return conv


# A GPU has no kernel of its own for this, and so needs fewer cases.
ON_CUDA = [pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(12)]


@pytest.mark.parametrize(("on", "seed"), [*(("cpu", seed) for seed in range(60)), *ON_CUDA])
def test_results_and_gradients_are_those_of_the_dense_layer(on, seed):
    conv = random_conv(random := Random(seed))
    dtype = random.choice([torch.float32, torch.float64, torch.bfloat16, torch.float16])
    layer = SparseConv2d.from_dense(conv).to(on, dtype)
    shape = random.choice([1, 3]), conv.in_channels, random.randint(9, 14), random.choice([9, 16, 37])
    for format in (torch.contiguous_format, torch.channels_last):
        x = torch.randint(-2, 3, shape).double().contiguous(memory_format=format).requires_grad_()
        ours, expected = layer(narrow := x.to(on, dtype)), conv(x)
        assert ours.cpu().equal(expected.to(dtype))
        assert ours.is_contiguous(memory_format=format) or conv.in_channels == 1
        with torch.no_grad():
            assert all(layer(narrow).equal(ours) for _ in range(2))
        grad = torch.randint(-1, 2, ours.shape).double()
        exact = list(torch.autograd.grad(expected, (x, *conv.parameters()), grad))
        exact[1] = exact[1][conv.weight != 0]
        leaves = narrow, layer.weight.values, *[layer.bias] * (conv.bias is not None)
        for found, each in zip(torch.autograd.grad(ours, leaves, grad.to(on, dtype)), exact, strict=True):
            tolerance = torch.finfo(dtype).eps * 4 * max(each.abs().max().item() if each.numel() else 0, 1)
            assert_close(found.cpu().double(), each, atol=tolerance, rtol=0)


def pruned_conv(*sizes, **options):
    conv = nn.Conv2d(*sizes, **options)
    conv.weight.data[torch.rand(conv.weight.shape) < 0.6] = 0
    return conv


@pytest.mark.parametrize(
    "images",
    [
        lambda x: x[0],
        lambda x: x[:0],
        lambda x: x[:, :, ::2, 1:],
        lambda x: x.mT,
        lambda x: x[:1, :1].expand(2, 4, -1, -1),
        lambda x: x.contiguous(memory_format=torch.channels_last)[:, :, 1:, 2:],
    ],
)
def test_any_layout_of_images_gives_the_dense_layers_result(images):
    conv, x = pruned_conv(4, 5, 3, padding=1), images(torch.randn(2, 4, 7, 8))
    assert_close(SparseConv2d.from_dense(conv)(x), conv(x))


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_nan_reaches_only_the_windows_that_hold_it(format):
    """Runs of pixels are loaded across the ends of rows, and lanes in the padding read a channel's first pixel."""
    conv, x = nn.Conv2d(9, 4, 3, padding=1), torch.randn(2, 9, 6, 11)
    x[0, :, 0, 0] = x[1, 3, 2, -1] = torch.nan
    for stride in (1, 2):
        conv.stride = stride, stride
        assert_close(SparseConv2d.from_dense(conv)(x.contiguous(memory_format=format)), conv(x), equal_nan=True)


@pytest.mark.parametrize("form", ["csc", "shuffled", "float64 images"])
def test_any_weight_and_dtype_give_the_dense_layers_result(form):
    conv, x = pruned_conv(4, 5, (3, 2), padding=(1, 2), stride=(2, 1), dilation=(1, 2)), torch.randn(2, 4, 7, 8)
    weight = conv.weight.detach().flatten(1)
    rows, columns = weight.nonzero()[torch.randperm(weight.count_nonzero())].T
    matrix = so.COO(rows, columns, weight[rows, columns], shape=weight.shape)
    matrix = {"csc": so.asparse(weight.T).T, "shuffled": matrix}.get(form, so.asparse(weight))
    layer = SparseConv2d(matrix, conv.bias, kernel_size=(3, 2), padding=(1, 2), stride=(2, 1), dilation=(1, 2))
    with torch.no_grad():
        for each in (x, x, x.contiguous(memory_format=torch.channels_last)):
            assert_close(layer(each.double() if form == "float64 images" else each).float(), conv(x))


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_a_layer_passes_gradcheck(dtype, format):
    layer = SparseConv2d.from_dense(pruned_conv(2, 3, 2, stride=(2, 1), padding=1, dilation=(1, 2), dtype=dtype))
    x = torch.randn(1, 2, 3, 3, dtype=dtype).contiguous(memory_format=format)

    def run(x, values, bias):
        return torch.func.functional_call(layer, {"weight.values": values, "bias": bias}, x)

    arguments = x.requires_grad_(), layer.weight.values, layer.bias
    assert torch.autograd.gradcheck(run, arguments, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, arguments, fast_mode=True)


def test_a_network_compiles_exports_pickles_and_runs_under_autocast():
    torch.compiler.reset()
    dense = nn.Sequential(pruned_conv(3, 8, 3, padding=1), nn.ReLU(), pruned_conv(8, 4, 1, stride=2))
    model, x = sparsify(copy.deepcopy(dense)), torch.randn(2, 3, 6, 6, requires_grad=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(each(x).square().sum(), x) for each in (compiled, dense)))
    assert_close(torch.export.export(model, (x,)).module()(x), dense(x))
    assert_close(pickle.loads(pickle.dumps(model))(x), dense(x))
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(model(x), dense(x), atol=0.02, rtol=0.02)


def test_to_dense_undoes_from_dense():
    conv = nn.Conv2d(4, 6, (3, 2), stride=2, padding=1, dilation=(1, 2), padding_mode="reflect")
    back = (layer := SparseConv2d.from_dense(conv, sparsity=0.75)).to_dense()
    assert (layer.weight.nnz, repr(back)) == (36, repr(conv))
    assert back.weight.equal(conv.weight * (conv.weight.abs() > conv.weight.abs().flatten().kthvalue(108).values))


WEIGHT = so.asparse(torch.ones(2, 18))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SparseConv2d.from_dense(nn.Conv1d(2, 2, 1)), TypeError, "conv must be a torch.nn.Conv2d"),
        (lambda: SparseConv2d.from_dense(nn.Conv2d(2, 2, 1, groups=2)), ValueError, "conv must have groups=1"),
        (lambda: SparseConv2d(WEIGHT, kernel_size=2), ValueError, "weight must have 4 columns for each input"),
        (lambda: SparseConv2d(WEIGHT, kernel_size=3, stride=0), ValueError, "stride must be at least 1"),
        (lambda: SparseConv2d(WEIGHT, kernel_size=(3, 3, 1)), TypeError, "kernel_size must be an integer or a pair"),
        (lambda: SparseConv2d(WEIGHT, kernel_size=3, padding="full"), ValueError, "padding must be one of"),
        (lambda: SparseConv2d(WEIGHT, kernel_size=3)(torch.ones(1, 3, 5, 5)), ValueError, r"must be \(batch, 2, h"),
        (
            lambda: SparseConv2d(WEIGHT, kernel_size=3)(torch.ones(1, 2, 2, 5)),
            ValueError,
            "input must cover the",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
