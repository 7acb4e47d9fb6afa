"""A 2-D convolution of images (items, channels, height, width): a linear layer on each window, padded with zeros.

The options are a `Window` for each axis, and the order of the result's axes. The result is C-contiguous.
"""

from itertools import product
from typing import Any

import numpy as np

from sparseops._backends.interface import Window, Windows
from sparseops._backends.layout import contiguous
from sparseops._core.arrays import Dense, Described
from sparseops._ops.gradients import convolution as gradients
from sparseops._ops.gradients.convolution import geometry_in
from sparseops._ops.job import Job
from sparseops._ops.linear import layer_dtype, multiply_rows
from sparseops._ops.operation import DescribedMatrix, Operation, Result
from sparseops._sparse.operand import Operand


def window_counts(windows: Windows, height: int, width: int) -> tuple[int, int]:
    """The height and width of the result. Raises if there is no window."""
    counts = windows[0].outputs(height), windows[1].outputs(width)
    if counts[0] < 1 or counts[1] < 1:
        spans = windows[0].span(), windows[1].span()
        raise ValueError(f"input must cover the kernel, {spans}, with its padding, but it is {(height, width)}")
    return counts


def _infer(weight: DescribedMatrix, input: Described, bias: Described | None, *options: Any) -> Result:
    (windows, channels_last), (rows, columns) = geometry_in(options), weight.pattern.shape
    for each in windows:
        if each.taps < 1 or each.step < 1 or each.dilation < 1 or each.before < 0 or each.after < 0:
            raise ValueError(f"a kernel's sizes must be positive, and its padding not negative, but it is {each}")
    if len(input.shape) != 4 or input.shape[1] * windows[0].taps * windows[1].taps != columns:
        raise ValueError(f"input must be images whose windows have {columns} items, but it has shape {input.shape}")
    items, counts = input.shape[0], window_counts(windows, *input.shape[2:])
    return Result((items, *counts, rows) if channels_last else (items, rows, *counts), layer_dtype(weight, input, bias))


def _convolve(job: Job, weight: Operand, input: Dense, bias: Dense | None, *options: Any) -> Dense:
    (windows, channels_last), result, layers = geometry_in(options), job.empty(), job.backend.layers
    bias = None if bias is None else contiguous(bias, job.dtype)
    job.kernel_call = layers and layers.convolve(weight, input, bias, windows, channels_last, result)
    if job.kernel_call is None:
        memory, unfolded = job.backend.memory, _unfolded(job, input, windows)
        by_window = result if channels_last else memory.empty((*unfolded.shape[:3], job.shape[1]), job.dtype, input)
        multiply_rows(job, weight, unfolded, bias, by_window)
        if not channels_last:
            memory.copy(by_window.transpose((0, 3, 1, 2)), result)
    return result


def _unfolded(job: Job, images: Dense, windows: Windows) -> Dense:
    """A copy of every window of the images, as (items, output height, output width, elements of a window)."""
    memory, (items, channels, height, width), (down, across) = job.backend.memory, images.shape, windows
    sides = down.before + height + down.after, across.before + width + across.after
    counts = window_counts(windows, height, width)
    padded = images = images.transpose((2, 3, 0, 1))
    if sides != (height, width):
        padded = memory.empty((*sides, items, channels), job.dtype, images)
        memory.copy(memory.broadcast(memory.from_host(np.zeros(1, job.dtype), images.device), padded.shape), padded)
        memory.copy(
            images, _part(padded, slice(down.before, down.before + height), slice(across.before, across.before + width))
        )
    unfolded = memory.empty((items, *counts, channels, down.taps, across.taps), job.dtype, images)
    by_tap = unfolded.transpose((4, 5, 1, 2, 0, 3))
    for y, x in product(range(down.taps), range(across.taps)):
        memory.copy(_part(padded, down.positions(y, counts[0]), across.positions(x, counts[1])), by_tap[y][x])
    return unfolded.reshape((items, *counts, channels * down.taps * across.taps))


def _part(dense: Dense, first: slice, second: slice) -> Dense:
    """dense[first, second], for an array with four axes."""
    return dense[first].transpose((1, 0, 2, 3))[second].transpose((1, 0, 2, 3))


CONVOLUTION = Operation(
    "convolution",
    _infer,
    _convolve,
    patterns=("weight",),
    operands=("input", "bias"),
    options={f"{axis}_{name}": int for axis in "yx" for name in Window._fields} | {"layout": ("NCHW", "NHWC")},
    matrices=1,
    optional=("bias",),
    gradient=gradients.CONVOLUTION,
    autocast=True,
)
