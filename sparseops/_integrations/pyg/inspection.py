"""What a layer's code and hooks allow: how far its messages may be left unformed, and whether it is still PyG's."""

import dis
import inspect
import re
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any

import torch
import torch_geometric.nn as gnn
from torch.nn import Parameter
from torch_geometric.nn.aggr import base

from sparseops._adapters.torch_private import has_global_hooks, has_own_hooks, is_compiled
from sparseops._integrations.pyg.rerouting import is_rerouted

REDUCTIONS = {
    gnn.SumAggregation: "sum",
    gnn.MeanAggregation: "mean",
    gnn.MaxAggregation: "max",
    gnn.MinAggregation: "min",
}
_GATHERING_METHODS = frozenset(("_collect", "_lift", "_index_select", "_index_select_safe", "collect"))
# A tuple, since the compiler of PyTorch 2.6 fails on a loop over a frozenset.
_STEPS = (*sorted(_GATHERING_METHODS), "message", "aggregate", "update", "edge_update", "edge_updater")
# Each `digest` is of PyG 2.8's code. For a reduction it covers `MessagePassing.aggregate` and the module's `forward`.
_AGGREGATE_DIGESTS = {"sum": 0xC16D26FB, "mean": 0x483CE143, "max": 0xDB2BAE4B, "min": 0x06345966}
_REDUCE_DIGEST = 0xFDA4CBF1  # Of `Aggregation.reduce`.
_DECODER_DIGEST = 0x6E8C1DC9  # Of `InnerProductDecoder.forward`.
_LINEAR_DIGEST = 0x6BCDB8BC  # Of `Linear.forward`.

# Instructions that can neither write to a tensor nor keep one, in any supported Python. Calls are judged apart.
_HARMLESS = re.compile(
    r"RESUME|NOP|NOT_TAKEN|EXTENDED_ARG|SWAP|COPY|(LOAD|STORE)_FAST\w*|LOAD_(CONST|SMALL_INT|ASSERTION_ERROR)"
    r"|RAISE_VARARGS|RETURN_VALUE|(POP_)?JUMP_\w+|IS_OP|TO_BOOL|BUILD_(SLICE|TUPLE)|UNPACK_SEQUENCE"
    r"|BINARY_(SUBSCR|SLICE)|PRECALL|KW_NAMES"
)
_SHAPE_METHODS = frozenset(("view", "reshape", "unsqueeze", "size"))
_GRADIENT_WATCHERS = frozenset(("grad", "backward", "retain_grad", "register_hook"))


@lru_cache(maxsize=256)
def digest(*functions: Any) -> int | None:
    """A checksum of the functions' source, without comments, docstrings or spaces. None if one has no source."""
    try:
        codes = [(each.__wrapped__ if is_rerouted(each) else each).__code__ for each in functions]
        text = "".join(map(inspect.getsource, codes))
    except (AttributeError, OSError):
        return None
    return zlib.crc32(re.sub(r'(?s:r?""".*?""")|#.*|\s', "", text).encode())


def source_row_of(layer: Any) -> int:
    """The row of `edge_index` that a layer's messages come from."""
    return int(layer.flow == "target_to_source")


def is_observed(layer: Any) -> bool:
    """Whether an explainer or a hook expects to see the layer's messages, and perhaps their gradients."""
    before = layer._message_forward_pre_hooks or layer._aggregate_forward_pre_hooks
    return bool(layer._explain or before or layer._message_forward_hooks)


def has_step_hooks(layer: Any) -> bool:
    """Whether a layer is being explained, or has a hook on any step of `propagate` or `edge_updater`."""
    around = layer._propagate_forward_pre_hooks or layer._propagate_forward_hooks or layer._aggregate_forward_hooks
    return bool(
        is_observed(layer) or around or layer._edge_update_forward_pre_hooks or layer._edge_update_forward_hooks
    )


def basic_reduction(layer: Any) -> str | None:
    """The layer's "sum", "mean", "max" or "min". None if it aggregates otherwise, or if a hook would see that.

    Also None if any step has been replaced on the layer itself, or if its class gathers or aggregates in its own way.
    """
    aggregation, own = layer._modules.get("aggr_module"), layer.__dict__
    if type(aggregation) not in REDUCTIONS or has_own_hooks(aggregation) or has_global_hooks():
        return None
    if "forward" in aggregation.__dict__ or "reduce" in aggregation.__dict__:
        return None
    for step in _STEPS:
        if step in own:
            return None
    if "propagate" in own and not is_pygs_step(layer.propagate):  # An explainer leaves PyG's own there.
        return None
    return _class_reduction(type(layer), type(aggregation))


@torch.compiler.assume_constant_result
def _class_reduction(kind: Any, aggregation: Any) -> str | None:
    gathering = kind._collect, kind._lift, kind._index_select, kind._index_select_safe
    return _reduction_by(gathering, kind.aggregate, aggregation, aggregation.forward, aggregation.reduce, base.scatter)


@lru_cache(maxsize=256)
def _reduction_by(gathering: Any, aggregate: Any, aggregation: Any, forward: Any, *reducing: Any) -> str | None:
    reduction = REDUCTIONS[aggregation]
    is_pygs = all(map(is_pygs_step, gathering)) and digest(aggregate, forward) == _AGGREGATE_DIGESTS[reduction]
    return reduction if is_pygs and _reduces_by_scatter(*reducing) else None


@torch.compiler.assume_constant_result
def reduces_by_scatter() -> bool:
    """Whether `Aggregation.reduce` is as in PyG 2.8, and calls PyG's own `scatter`."""
    return _reduces_by_scatter(gnn.Aggregation.reduce, base.scatter)


def _reduces_by_scatter(reduce: Any, scatter: Any) -> bool:
    return digest(reduce) == _REDUCE_DIGEST and _home(scatter).startswith("torch_geometric.")


@torch.compiler.assume_constant_result
def only_scales(kind: Any) -> bool:
    """Whether gathered features reach only the `message` of class `kind`, which at most reshapes and multiplies."""
    return _only_scales(kind, kind.message, kind.update, kind.edge_update)


@lru_cache(maxsize=256)
def _only_scales(kind: type, message: Any, *others: Any) -> bool:
    if not all(map(inspect.isfunction, (message, *others))) or any(_gathered_names(each) for each in others):
        return False
    if any(_GATHERING_METHODS.intersection(code.co_names) for code in _own_code(kind)):
        return False
    calls, code = 0, message.__code__
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname in ("CALL", "CALL_KW"):
            calls += 1
        elif step.opname == "LOAD_METHOD" or (step.opname == "LOAD_ATTR" and "NULL" in step.argrepr):
            if step.argval not in _SHAPE_METHODS or _variables(before)[-1:] == code.co_varnames[:1]:
                return False
            calls -= 1
        elif step.opname == "LOAD_ATTR":
            if step.argval != "shape" and _variables(before)[-1:] != code.co_varnames[:1]:
                return False
        elif not (_HARMLESS.fullmatch(step.opname) or (step.opname == "BINARY_OP" and step.argrepr in ("*", "[]"))):
            return False
    return calls == 0


def reason_to_form(layer: Any) -> str | None:
    """Why the layer's steps need ordinary tensors of gathered features, or None."""
    steps = [getattr(layer, name) for name in ("message", "aggregate", "update", "edge_update")]
    steps = [getattr(step, "__func__", step) for step in steps]
    if _may_watch_gradients(*steps):
        return "the layer keeps its gathered features, or asks for gradients"
    parts = [part for part in layer.modules() if part is not layer]
    if has_global_hooks() or any(part._forward_hooks for part in parts):
        return "a part of the layer has a forward hook"
    functions = filter(inspect.isfunction, steps)
    named = [each.__globals__.get(name) for each in functions for name in each.__code__.co_names]
    if any(map(is_compiled, filter(callable, (*steps, *parts, *named, *vars(layer).values())))):
        return "a part of the layer is compiled on its own"
    return None


@lru_cache(maxsize=256)
def _may_watch_gradients(*steps: Any) -> bool:
    """Whether a step asks for gradients, or keeps gathered features in an attribute, a dict or a list."""
    for step in filter(inspect.isfunction, steps):
        if _GRADIENT_WATCHERS.intersection(step.__code__.co_names):
            return True
        instructions, gathered = list(dis.get_instructions(step)), _gathered_names(step)
        for place, instruction in enumerate(instructions):
            if gathered.intersection(_variables(instruction)):
                after = takewhile(lambda each: "LOAD_" in each.opname, instructions[place:])
                use = instructions[place + len(list(after))].opname
                if use in ("STORE_ATTR", "STORE_SUBSCR") or instructions[place - 1].argval == "append":
                    return True
    return False


def _variables(instruction: dis.Instruction) -> tuple[str, ...]:
    """The local variables that an instruction loads."""
    if "LOAD_FAST" not in instruction.opname:
        return ()
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _gathered_names(step: Callable[..., Any]) -> set[str]:
    """The parameters of a step for which PyG gathers features."""
    names = {name for name in inspect.signature(step).parameters if name.endswith(("_i", "_j"))}
    return names - gnn.MessagePassing.special_args


def _own_code(kind: type) -> Iterator[CodeType]:
    """The code of the methods that were written for a layer, as opposed to inherited from the base or generated."""
    for owner in kind.__mro__[: kind.__mro__.index(gnn.MessagePassing)]:
        for method in filter(inspect.isfunction, vars(owner).values()):
            if not is_pygs_step(method):
                yield method.__code__


def is_pygs_step(method: Any) -> bool:
    """Whether a method is that of `MessagePassing`, or was generated by PyG for a layer's class."""
    home = _home(method)
    return home == gnn.MessagePassing.__module__ or (
        home.endswith(("_propagate", "_edge_updater")) and "CollectArgs" in method.__globals__
    )


def _home(function: Any) -> str:
    """The module in which a function was defined, whatever a decorator says."""
    return getattr(function, "__globals__", {}).get("__name__", "")


def is_plain_linear(linear: Any, x: Any) -> bool:
    """Whether `linear` is PyG's own `Linear`, with ordinary parameters and no hooks.

    Nobody would then notice if it were given only some rows of `x`, or if its weight were used without calling it.
    A lazy `Linear` draws its weights now, as it would in a call on `x`.
    """
    if type(linear) is not gnn.Linear or "forward" in linear.__dict__ or not _is_pygs_linear():
        return False
    if "_hook" in linear.__dict__ and len(linear._forward_pre_hooks) == 1:
        linear.initialize_parameters(linear, (x,))
    # Pruning moves a parameter aside, and leaves a tensor that is stale until the layer is called.
    weight, bias = linear._parameters.get("weight"), linear._parameters.get("bias", False)
    is_plain = type(weight) is Parameter and (bias is None or type(bias) is Parameter)
    return is_plain and not has_own_hooks(linear) and not has_global_hooks()


@torch.compiler.assume_constant_result
def _is_pygs_linear() -> bool:
    return digest(gnn.Linear.forward) == _LINEAR_DIGEST


@torch.compiler.assume_constant_result
def is_stock_decoder() -> bool:
    """Whether `InnerProductDecoder.forward` is as in PyG 2.8."""
    return digest(gnn.InnerProductDecoder.forward) == _DECODER_DIGEST
