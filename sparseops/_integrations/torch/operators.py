"""Every operation as a `torch.library` operator, made from its record.

An operator takes its patterns, its operands, and its options. If the operation takes scalars, one may follow, which
stands for the operand that is None.
"""

import pkgutil
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparseops import _ops
from sparseops._adapters.tensor_memory import view_tensor
from sparseops._adapters.torch import TORCH, numpy_dtype, torch_dtype
from sparseops._adapters.torch_private import is_in_forward_mode
from sparseops._core.broadcast import Shape
from sparseops._core.dtypes import PYTHON_SCALARS, DType
from sparseops._integrations.torch.backward import gradients, to_save
from sparseops._integrations.torch.mirrors import values_behind
from sparseops._integrations.torch.patterns import SCHEMA, UNCAPTURED, TensorPattern, arguments_of, pattern_of
from sparseops._integrations.torch.transforms import map_items
from sparseops._ops.call import execute
from sparseops._ops.gradients.rule import Run
from sparseops._ops.operation import COUNTED, OPERATIONS, Operation, choice
from sparseops._sparse.pattern import AnyPattern
from sparseops._sparse.values import Owned, require_values

_TYPES: dict[Any, str] = {bool: "bool", int: "SymInt", float: "float", complex: "Scalar"}
_TYPES_IN_SCHEMA = {**_TYPES, **{kind | None: f"{text}?" for kind, text in _TYPES.items()}}
# Small calls spend most of their time on viewing tensors, so these are viewed without the adapter.
_USUAL_DTYPES = (torch.float32, torch.float64)
_SYMBOLS = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}


class Described(NamedTuple):
    """What an operation's checks read of a tensor that may have no memory."""

    shape: Shape
    dtype: DType


class _DescribedMatrix(NamedTuple):
    pattern: AnyPattern
    values: Described | None


def describe(tensor: Tensor, name: str) -> Described:
    return Described(tuple(tensor.shape), numpy_dtype(tensor.dtype, name))


def call_operator(
    operation: Operation, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any]
) -> Any:
    return getattr(torch.ops.sparseops, operation.name).default(*flattened(operation, patterns, operands, options))


def flattened(
    operation: Operation, patterns: Sequence[AnyPattern], operands: Sequence[Any], options: Sequence[Any]
) -> list[Any]:
    """An operator's arguments. Operands are tensors, None, a matrix's own values or Python scalars."""
    arguments = [each for pattern in patterns for each in arguments_of(pattern)]
    scalar = None
    for operand in operands:
        if isinstance(operand, PYTHON_SCALARS):
            operand, scalar = None, operand
        arguments.append(operand.mirror if isinstance(operand, Owned) else operand)
    return [*arguments, *options, scalar] if operation.takes_scalars else [*arguments, *options]


def split(operation: Operation, arguments: Sequence[Any]) -> tuple[list[TensorPattern], list[Any], Sequence[Any]]:
    """The inverse of `flattened`."""
    width, places = len(SCHEMA), _operand_places(operation)
    patterns = [pattern_of(arguments[start : start + width]) for start in range(0, places.start, width)]
    operands, options = list(arguments[places]), arguments[places.stop :]
    if operation.takes_scalars:
        return patterns, [options[-1] if each is None else each for each in operands], options[:-1]
    return patterns, operands, options


def _operand_places(operation: Operation) -> slice:
    start = len(SCHEMA) * len(operation.patterns)
    return slice(start, start + operation.matrices + len(operation.operands))


def _schema(operation: Operation) -> str:
    arguments = [each.replace(" ", f" {name}_") for name in operation.patterns for each in SCHEMA]
    arguments += [f"Tensor? {name}_values" for name in operation.patterns[: operation.matrices]]
    for name in operation.operands:
        arguments.append(f"Tensor{'?' * (name in operation.optional or operation.takes_scalars)} {name}")
    for name, kind in operation.options.items():
        arguments.append(f"{'str' if isinstance(kind, tuple) else _TYPES_IN_SCHEMA[kind]} {name}")
    arguments += ["Scalar? scalar"] * operation.takes_scalars
    results = "Tensor" if operation.results == 1 else f"({', '.join(['Tensor'] * operation.results)})"
    return f"({', '.join(arguments)}) -> {results}"


def run_on_tensors(
    operation: Operation,
    patterns: Sequence[AnyPattern],
    operands: Sequence[Any],
    options: Sequence[Any],
    out: Tensor | None = None,
) -> Any:
    """Run an operation untracked. Its results are contiguous, as the fake kernels promise.

    `out` is a new CPU tensor for the result of an operation that has only one.
    """
    arrays = [
        view_tensor(each, "an operand")
        if isinstance(each, Tensor) and each.is_cpu and each.dtype in _USUAL_DTYPES
        else each
        for each in operands
    ]
    if out is not None:
        execute(operation, patterns, arrays, options, view_tensor(out, "out"), TORCH)
        return out
    results = execute(operation, patterns, arrays, options, None, TORCH)
    return results.contiguous() if operation.results == 1 else tuple([each.contiguous() for each in results])


def _kernel(operation: Operation, *arguments: Any) -> Any:
    """The body of an operator. Its arguments may come from a saved program, so all are checked."""
    if is_in_forward_mode():
        raise NotImplementedError("a traced or exported program cannot pass on tangents. Use the model itself.")
    in_tensors, operands, options = split(operation, arguments)
    for (name, kind), value in zip(operation.options.items(), options, strict=True):
        if isinstance(kind, tuple):
            choice(value, name, kind)
    patterns = [each.prepared() for each in in_tensors]
    for position in range(operation.matrices):
        if operands[position] is not None:
            operands[position] = values_behind(operands[position], patterns[position])
    return run_on_tensors(operation, patterns, operands, options)


def _fake_kernel(operation: Operation, *arguments: Any) -> Any:
    patterns, operands, options = split(operation, arguments)
    like = next(each for each in arguments if isinstance(each, Tensor))
    names, matrices = ("data",) * operation.matrices + operation.operands, operation.matrices
    described: list[Any] = [
        describe(each, name) if isinstance(each, Tensor) else _SYMBOLS.get(type(each), each)
        for each, name in zip(operands, names, strict=True)
    ]
    sparse = [_DescribedMatrix(*pair) for pair in zip(patterns[:matrices], described, strict=False)]
    items = operation.value_items(*options) if operation.value_items else ()
    for pattern, values in sparse:
        if values is not None:
            require_values(values, pattern.nnz, "data", items)
    results = operation.results_for([*sparse, *patterns[matrices:], *described[matrices:], *options])
    is_counted = any(size is COUNTED for result in results for size in result.shape)
    count = torch.library.get_ctx().new_dynamic_size() if is_counted else None
    tensors = [
        like.new_empty([count if size is COUNTED else size for size in shape], dtype=torch_dtype(dtype))
        for shape, dtype in results
    ]
    return tensors[0] if operation.results == 1 else tuple(tensors)


def _setup_context(operation: Operation, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    patterns, operands, options = split(operation, inputs)
    saved = to_save(ctx, operation, operands, options, output, ctx.needs_input_grad[_operand_places(operation)])
    ctx.layouts = [(each.sizes, each.compressed, each.transposed) for each in patterns]
    ctx.save_for_backward(*[tensor for each in patterns for tensor in (each.first, each.second)], *saved)


def _backward(operation: Operation, run: Run, ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    saved, found = ctx.saved_tensors, [None] * len(ctx.needs_input_grad)
    patterns = [TensorPattern(saved[2 * i], saved[2 * i + 1], *layout) for i, layout in enumerate(ctx.layouts)]
    found[_operand_places(operation)] = gradients(ctx, run, patterns, saved[2 * len(patterns) :], grads)
    return tuple(found)


def _mapped(operation: Operation, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    return map_items(getattr(torch.ops.sparseops, operation.name).default, info.batch_size, axes, arguments)


def register(run: Run) -> None:
    """Define the operators of all operations, so that a saved program finds them. Gradient rules call `run`."""
    for module in pkgutil.iter_modules(_ops.__path__):
        import_module(f"{_ops.__name__}.{module.name}")
    for name, operation in OPERATIONS.items():
        kernel, schema = partial(_kernel, operation), _schema(operation)
        operator = torch.library.custom_op(f"sparseops::{name}", kernel, mutates_args=(), schema=schema, **UNCAPTURED)
        operator.register_fake(partial(_fake_kernel, operation))
        operator.register_vmap(partial(_mapped, operation))
        if operation.gradient is not None:
            operator.register_autograd(
                partial(_backward, operation, run), setup_context=partial(_setup_context, operation)
            )
