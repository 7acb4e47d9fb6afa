from typing import Any

from torch import Tensor, nn

from sparseops._ops.operation import Operation

def replay(
    operation: Operation, weight: nn.Module, input: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Tensor | None: ...
