"""Applying a `SparseMatrix`, as a layer's weight, to any input that the dense layer would take."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function_unary

from sparseops._adapters.torch_tracing import has_no_memory
from sparseops._integrations.torch.nn.inference import replay
from sparseops._ops.call import call
from sparseops._ops.linear import LINEAR
from sparseops._ops.operation import Operation


def linear(input: Tensor, weight: nn.Module, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear` for a weight that is a `SparseMatrix`. The result is contiguous."""
    return apply_weight(LINEAR, weight, input, bias)


def apply_weight(
    operation: Operation, weight: nn.Module, input: Tensor, bias: Tensor | None, options: tuple[Any, ...] = ()
) -> Tensor:
    """Run a layer's operation, by the fast path if that can replay the call."""
    if not is_dynamo_compiling() and (result := replay(operation, weight, input, bias, options)) is not None:
        return result
    if isinstance(input, Tensor) and input.is_nested:
        return _map_nested(partial(apply_weight, operation, weight, bias=bias, options=options), input)
    if type(input) is not Tensor and _is_wrapping_subclass(input):
        return handle_torch_function(_run, (input,), operation, weight, input, bias, options)
    return _run(operation, weight, input, bias, options)


def _run(
    operation: Operation, weight: nn.Module, input: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Tensor:
    values, (pattern, checked) = weight._current_values(), weight._checked_pattern()
    result = call(operation, (pattern,), (values, input, bias), options)
    return result if checked is None else result * checked


def _is_wrapping_subclass(input: object) -> bool:
    """Whether `input` is an ordinary tensor of a subclass whose `__torch_function__` gives results their class."""
    if not isinstance(input, Tensor) or is_dynamo_compiling():
        return False
    return not has_no_memory(input) and has_torch_function_unary(input)


def _map_nested(function: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
    """Apply a function of the last axis to a nested tensor, such as `TransformerEncoder` makes of a padded batch."""
    if input.layout == torch.jagged:
        values, axis = function(input.values()), [isinstance(size, int) for size in input.shape].index(False)
        return torch.nested.nested_tensor_from_jagged(values, input.offsets(), input.lengths(), axis)
    items = input.unbind()
    rows = [item.reshape(-1, item.shape[-1]) for item in items]
    results = function(torch.cat(rows)).split(list(map(len, rows)))
    pairs = zip(results, items, strict=True)
    return torch.nested.as_nested_tensor([result.view(*item.shape[:-1], result.shape[-1]) for result, item in pairs])
