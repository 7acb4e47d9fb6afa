"""Paddle's elementwise functions. Its sparse products do not run on the CPU."""

from typing import Any

import paddle
from numpy.typing import NDArray

from sparseops._cli.bench.timing import Call


def start(device: str, threads: int) -> str:
    paddle.set_device(device)
    paddle.base.core.set_num_threads(threads)
    return paddle.__version__


def elementwise(name: str, x: NDArray[Any], y: NDArray[Any]) -> Call:
    function, left, right = getattr(paddle, name), paddle.to_tensor(x), paddle.to_tensor(y)
    return lambda: function(left, right)
