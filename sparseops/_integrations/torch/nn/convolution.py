"""A 2-D convolution whose weight is sparse."""

import operator
from collections.abc import Sequence
from typing import Any, Self

from torch import Tensor, nn

from sparseops._backends.interface import Window, Windows
from sparseops._integrations.torch.nn.layer import SparseLayer, effective_parameter, largest_entries
from sparseops._integrations.torch.nn.weights import apply_weight, linear
from sparseops._ops.convolution import CONVOLUTION, window_counts
from sparseops._ops.gradients.convolution import unfold
from sparseops._ops.operation import choice
from sparseops._sparse.matrix import SparseLike

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class SparseConv2d(SparseLayer):
    """`torch.nn.Conv2d` with a sparse weight and one group. Training changes its values, and never its pattern.

    The result is in the memory format of the input.

    Parameters
    ----------
    weight : sparse matrix, (out_channels, in_channels * kernel height * kernel width)
        What ``conv.weight.flatten(1)`` is to a dense layer. It is copied into a trainable `SparseMatrix`, the attribute
        `weight`.
    bias : tensor, (out_channels,), optional
        It is copied into a parameter.
    kernel_size, stride, padding, dilation, padding_mode
        As for `torch.nn.Conv2d`.

    Examples
    --------
    >>> import torch, sparseops.nn
    >>> layer = sparseops.nn.SparseConv2d.from_dense(torch.nn.Conv2d(10, 4, 3, padding=1), sparsity=0.9)
    >>> layer.weight.nnz, layer(torch.ones(2, 10, 8, 8)).shape
    (36, torch.Size([2, 4, 8, 8]))
    """

    __module__ = "sparseops.nn"  # Pickles name the class by its public path.
    groups = 1

    def __init__(
        self,
        weight: SparseLike,
        bias: Tensor | None = None,
        *,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(weight, bias)
        self.kernel_size, self.stride = _pair(kernel_size, "kernel_size", 1), _pair(stride, "stride", 1)
        self.dilation = _pair(dilation, "dilation", 1)
        self.padding_mode = choice(padding_mode, "padding_mode", _PADDING_MODES)
        is_named = isinstance(padding, str)
        self.padding = choice(padding, "padding", ("same", "valid")) if is_named else _pair(padding, "padding", 0)
        if self.padding == "same" and self.stride != (1, 1):
            raise ValueError(f"stride must be 1 with padding='same', but it is {stride}")
        (self.out_channels, columns), window = self.weight.shape, self.kernel_size[0] * self.kernel_size[1]
        if columns % window:
            raise ValueError(f"weight must have {window} columns for each input channel, but it has {columns}")
        self.in_channels = columns // window

    @classmethod
    def from_dense(cls, conv: nn.Conv2d, *, sparsity: float | None = None) -> Self:
        """Return a copy of a layer with its non-zero weights, less the smallest until `sparsity` of all are gone.

        A layer on the meta device gives one with no entries, to load a checkpoint into.
        """
        if not isinstance(conv, nn.Conv2d):
            raise TypeError(f"conv must be a torch.nn.Conv2d, but it is a {type(conv).__name__}")
        if conv.groups != 1:
            raise ValueError(f"conv must have groups=1, but it has groups={conv.groups}")
        weight = effective_parameter(conv, "weight")
        if nn.parameter.is_lazy(weight):
            raise ValueError("conv is lazy, and has no weights yet. Call it once first.")
        matrix = largest_entries(weight.flatten(1), sparsity)
        options = _options_of(conv) | {"kernel_size": weight.shape[2:]}  # A program may have assigned another weight.
        return cls(matrix, effective_parameter(conv, "bias"), **options)._with_settings_of(conv, weight)

    def forward(self, input: Tensor) -> Tensor:
        """Return the convolution of images (batch, in_channels, height, width), or of one with no batch axis."""
        if not isinstance(input, Tensor):
            raise TypeError(f"input must be a tensor, but it is a {type(input).__name__}")
        if input.ndim not in (3, 4) or input.shape[-3] != self.in_channels:
            raise ValueError(
                f"input must be (batch, {self.in_channels}, height, width), as the layer has that many in_channels, "
                f"or lack the batch axis, but it has shape {tuple(input.shape)}"
            )
        return self._convolve(input) if input.ndim == 4 else self._convolve(input.unsqueeze(0)).squeeze(0)

    def _convolve(self, images: Tensor) -> Tensor:
        is_channels_last, down, across = _is_channels_last(images), self._window(0), self._window(1)
        if self.padding_mode != "zeros":
            images = nn.functional.pad(images, (*across[3:], *down[3:]), self.padding_mode)
            down, across = (*down[:3], 0, 0), (*across[:3], 0, 0)
        if not images.is_cpu:
            result = self._through_windows(images, (Window(*down), Window(*across)))
            return result if is_channels_last else result.contiguous()
        options = *down, *across, "NHWC" if is_channels_last else "NCHW"
        result = apply_weight(CONVOLUTION, self._modules["weight"], images, self._bias(), options)
        return result.permute(0, 3, 1, 2) if is_channels_last else result

    def _through_windows(self, images: Tensor, windows: Windows) -> Tensor:
        """A linear layer on a copy of each window, which PyTorch makes in one pass. The channels come out last."""
        window_counts(windows, *images.shape[2:])
        unfolded = unfold(images, windows).permute(0, 2, 3, 1, 4, 5).flatten(3)
        return linear(unfolded, self.weight, self.bias).permute(0, 3, 1, 2)

    def _window(self, axis: int) -> tuple[int, ...]:
        """The fields of the `Window` along the height (axis 0) or the width (axis 1)."""
        taps, dilation, padding = self.kernel_size[axis], self.dilation[axis], self.padding
        total = 2 * padding[axis] if not isinstance(padding, str) else dilation * (taps - 1) * (padding == "same")
        return taps, self.stride[axis], dilation, total // 2, total - total // 2

    def extra_repr(self) -> str:
        options = "".join(f", {name}={value}" for name, value in _options_of(self).items())
        return f"{self.in_channels}, {self.out_channels}{options}, bias={self.bias is not None}"

    def _new_dense(self) -> nn.Module:
        return nn.Conv2d(self.in_channels, self.out_channels, bias=self.bias is not None, **_options_of(self))

    def _dense_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels, *self.kernel_size


def _options_of(layer: nn.Module) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in ("kernel_size", "stride", "padding", "dilation", "padding_mode")}


def _is_channels_last(images: Tensor) -> bool:
    """Whether images are channels-last, by the order of their strides, so that a slice of such images counts too."""
    _, channel, row, column = images.stride()
    return channel < column and channel < row and images.shape[1] > 1


def _pair(value: Any, name: str, least: int) -> tuple[int, int]:
    sizes = tuple(value) if isinstance(value, Sequence) else (value,)
    try:
        first, second = map(operator.index, sizes * 2 if len(sizes) == 1 else sizes)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an integer or a pair of them, but it is {value!r}") from None
    if first < least or second < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}")
    return first, second
