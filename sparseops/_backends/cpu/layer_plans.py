"""Linear and convolution layers as one kernel call, which the fast path can repeat, where the operands allow."""

from sparseops._backends.cpu.fast_path import LayerReplay
from sparseops._backends.cpu.layers import Convolution, Linear
from sparseops._backends.cpu.memory import is_contiguous
from sparseops._backends.cpu.product_plans import matmul_takes_transposes, tiling_of
from sparseops._backends.interface import SparseOperand, Windows
from sparseops._core.arrays import HostArray

# The kernel keeps positions within a padded image in 32 bits, and adds two of them.
_LONGEST_SIDE = 1 << 30
# Up to this many items, NumPy transposes the activations in less time than the general path takes to decide how.
_SMALL_ACTIVATIONS = 1 << 14


def linear(
    weight: SparseOperand[HostArray], input: HostArray, bias: HostArray | None, out: HostArray
) -> LayerReplay | None:
    pattern, values = weight.pattern, weight.values
    if values is None or weight.is_constant or pattern.plans is None or not input.size or out.dtype.kind in "iu":
        return None
    if not all(each is None or is_contiguous(each, out.dtype, 0) for each in (values, input, bias)):
        return None
    rows, tokens = pattern.groups(0), input.size // pattern.shape[1]
    transposes = tokens > 1 and not matmul_takes_transposes(weight, out.reshape(tokens, -1).T)
    if rows.order is not None or (transposes and input.size + out.size > _SMALL_ACTIVATIONS):
        return None
    kernel = Linear(rows, tiling_of(pattern, 0), (tokens, pattern.shape[1]), transposes)
    kernel(values, input, bias, out)
    return LayerReplay(kernel, values, input, bias)


def convolve(
    weight: SparseOperand[HostArray],
    images: HostArray,
    bias: HostArray | None,
    windows: Windows,
    channels_last: bool,
    out: HostArray,
) -> LayerReplay | None:
    sides = [size + each.before + each.after for size, each in zip(images.shape[2:], windows, strict=True)]
    if weight.values is None or not images.size or max(*sides, *(each.step for each in windows)) >= _LONGEST_SIDE:
        return None
    tiling = tiling_of(weight.pattern, 0, min_entries=0)
    tiles = None if tiling is None else tiling.for_convolution(out[0].size // weight.pattern.shape[0], out.dtype)
    values = weight.values_as(out.dtype, weight.pattern.groups(0).order)
    if tiles is None or values is None:
        return None
    if images.dtype != out.dtype or not images.flags.aligned or min(images.strides) < 0:
        images = images.astype(out.dtype)
    kernel = Convolution(tiles, windows, channels_last)
    kernel(values, images, bias, out)
    return LayerReplay(kernel, values, images, bias)
