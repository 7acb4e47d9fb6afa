"""The gradients of a convolution, which are those of a linear layer on a copy of its windows."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from sparseops._backends.interface import Window, Windows
from sparseops._ops.gradients.products import saves_no_addend
from sparseops._ops.gradients.rule import Backward, Gradient, Gradients, Tensor, conjugate, merged, widened


def geometry_in(options: Sequence[Any]) -> tuple[Windows, bool]:
    """A convolution's windows, and whether its result has its channels last."""
    return (Window(*options[:5]), Window(*options[5:10])), options[10] == "NHWC"


def unfold(images: Tensor, windows: Windows) -> Tensor:
    """A view of the windows of a padded copy, (items, channels, height, width, kernel height, kernel width)."""
    (down, across), (items, channels, height, width) = windows, images.shape
    padded = images
    if down.before or down.after or across.before or across.after:
        padded = images.new_zeros(items, channels, *_padded_sides(windows, height, width))
        _interior(padded, windows, height, width).copy_(images)
    spans = padded.unfold(2, down.span(), down.step).unfold(3, across.span(), across.step)
    return spans[..., :: down.dilation, :: across.dilation]


def _fold(by_tap: Tensor, windows: Windows, shape: Sequence[int]) -> Tensor:
    """The transpose of `unfold`, for (channels, kernel height, kernel width, items, height, width)."""
    (down, across), (items, channels, height, width), counts = windows, shape, by_tap.shape[-2:]
    padded = widened(by_tap.new_zeros(channels, items, *_padded_sides(windows, height, width)))
    for y, x in product(range(down.taps), range(across.taps)):
        # With a new axis, even the whole tensor is a view that batched gradients can take.
        padded[None, :, :, down.positions(y, counts[0]), across.positions(x, counts[1])].add_(by_tap[:, y, x])
    return _interior(padded, windows, height, width).transpose(0, 1)


def _padded_sides(windows: Windows, height: int, width: int) -> tuple[int, int]:
    return windows[0].before + height + windows[0].after, windows[1].before + width + windows[1].after


def _interior(padded: Tensor, windows: Windows, height: int, width: int) -> Tensor:
    return padded.narrow(2, windows[0].before, height).narrow(3, windows[1].before, width)


def _convolution(back: Backward, grad: Tensor) -> Gradients:
    (weight,), (values, input, _), (windows, channels_last) = back.patterns, back.operands, geometry_in(back.options)
    by_channel = grad.permute((3, 0, 1, 2) if channels_last else (1, 0, 2, 3))
    by_row, to_values, to_input = merged(by_channel, 1), None, None
    if back.needed[0]:
        unfolded = merged(merged(unfold(conjugate(input), windows).permute(1, 4, 5, 0, 2, 3), 0, 3), 1)
        to_values = back.run("masked_matmul", (weight,), (by_row, unfolded.T))
    if back.needed[1]:
        by_tap = conjugate(back.run("matmul", (weight.T,), (values, conjugate(by_row))))
        shape = back.shapes[1][1], windows[0].taps, windows[1].taps, *by_channel.shape[1:]
        to_input = _fold(by_tap.reshape(shape), windows, back.shapes[1])
    return to_values, to_input, by_row.sum(1) if back.needed[2] else None


CONVOLUTION = Gradient(_convolution, saves_no_addend)
