"""Swapping a model's dense layers for sparse ones, and back."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from sparseops._adapters.torch_private import copy_call_hooks, has_own_hooks
from sparseops._adapters.torch_tracing import has_no_memory
from sparseops._integrations.torch.nn.checkpoints import stored_pattern
from sparseops._integrations.torch.nn.convolution import SparseConv2d
from sparseops._integrations.torch.nn.layer import SparseLayer, effective_parameter, require_share
from sparseops._integrations.torch.nn.linear import SparseLinear, linear_classes

# The tensors and child modules that a sparse layer can stand for, with those of pruning and of parametrizations.
_USUAL_PARTS = {"weight", "bias", "weight_orig", "bias_orig", "weight_mask", "bias_mask", "parametrizations"}
_WEIGHT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)


def sparsify(model: nn.Module, *, min_sparsity: float = 0.5) -> nn.Module:
    """Swap each layer of a model for a sparse one, if enough of its weights are zero. Warn if none is swapped.

    PyTorch's and PyG's ``Linear`` and transformers' ``Conv1D`` become a `SparseLinear`, and a ``Conv2d`` with one
    group becomes a `SparseConv2d`. Subclasses stay as they are. So does a layer whose weight or bias is tied to another
    module's, whose weight is quantized or not dense, whose `forward` was replaced, or that has further parameters,
    buffers, tensors, child modules or hooks, other than the ones of `torch.nn.utils.prune`.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed in place. Make its optimizer afterwards.
    min_sparsity : float
        The share of zeros that a layer must have. With 0, every layer is swapped.

    Returns
    -------
    torch.nn.Module
        The model, or the new layer if the model itself is swapped.

    Examples
    --------
    >>> import torch.nn.utils.prune, sparseops.nn
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
    >>> _ = torch.nn.utils.prune.l1_unstructured(model[0], "weight", 0.75)
    >>> [type(layer).__name__ for layer in sparseops.nn.sparsify(model)]
    ['SparseLinear', 'Linear']
    """
    _require_module(model)
    require_share(min_sparsity, "min_sparsity")
    sparse_classes: dict[type, Any] = dict.fromkeys(linear_classes().values(), SparseLinear) | {nn.Conv2d: SparseConv2d}
    tied, swaps, reasons = _tied_modules(model), {}, Counter[str]()
    for layer in (each for each in model.modules() if issubclass(type(each), tuple(sparse_classes))):
        kind = parametrize.type_before_parametrizations(layer)
        # PyTorch's attention reads its output layer's weight itself, and marks that layer with a subclass.
        reason = _reason_to_leave(layer, kind, min_sparsity) if kind in sparse_classes else "of a subclass"
        if reason is None:
            if (reason := _what_a_swap_would_lose(layer, tied)) is None:
                swaps[layer] = sparse_classes[kind].from_dense(layer)
                continue
            if kind is nn.Linear and not _untie_hooks(layer):
                layer.register_load_state_dict_pre_hook(_untie_if_stored_sparse)
        reasons[reason] += 1
    if not swaps:
        left = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        why = f"It left {left}" if left else "The model has no dense Linear, Conv1D or Conv2d"
        warnings.warn(f"sparsify swapped no layer. {why}.", stacklevel=2)
    return _swapped(model, swaps)


def densify(model: nn.Module) -> nn.Module:
    """Swap each sparse layer of a model for a dense one, of the class that it came from.

    Parameters
    ----------
    model : torch.nn.Module
        It is changed in place, and then needs sparseops only if it has a `SparseMatrix` of its own.

    Returns
    -------
    torch.nn.Module
        The model, or the new layer if the model itself is swapped.

    Examples
    --------
    >>> import torch, sparseops.nn
    >>> model = sparseops.nn.sparsify(torch.nn.Sequential(torch.nn.Linear(8, 2)), min_sparsity=0)
    >>> sparseops.nn.densify(model)[0]
    Linear(in_features=8, out_features=2, bias=True)
    """
    _require_module(model)
    swaps = {layer: layer.to_dense() for layer in model.modules() if isinstance(layer, SparseLayer)}
    for layer, dense in swaps.items():
        copy_call_hooks(layer, dense)
        for name, parameter in layer.named_parameters(recurse=False):  # Ties and optimizers go on holding these.
            if name in ("weight", "bias"):
                setattr(dense, name, parameter)
        for name in _further_parts(layer):
            _give_part(layer, name, dense)
    for layer in model.modules():
        for key in _untie_hooks(layer):
            del layer._load_state_dict_pre_hooks[key]
    return _swapped(model, swaps)


def _require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but it is a {type(model).__name__}")


def _swapped(model: nn.Module, swaps: Mapping[nn.Module, nn.Module]) -> nn.Module:
    if model in swaps:
        return swaps[model]
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in swaps:
            model.set_submodule(name, swaps[module])
    return model


def _reason_to_leave(layer: nn.Module, kind: type, min_sparsity: float) -> str | None:
    if has_own_hooks(layer) or "forward" in layer.__dict__:
        return "with hooks or a replaced forward"
    if getattr(layer, "groups", 1) != 1:
        return "with groups"
    weight = effective_parameter(layer, "weight")
    if not _is_plain_weight(weight):
        return "whose weight is not a dense tensor of floats on the CPU or a CUDA device"
    zeros = 0 if weight.is_meta else weight.numel() - int(weight.count_nonzero())
    if zeros < round(min_sparsity * weight.numel()):  # Rounded as pruning to that share is.
        return f"with under {min_sparsity:.0%} zeros"
    # Checkpoints hold such a layer dense, under keys from which only its parametrization can make the weight.
    if not zeros and kind is not nn.Linear and parametrize.is_parametrized(layer):
        return "with a parametrization that prunes nothing"
    return None


def _is_plain_weight(weight: object) -> bool:
    if not isinstance(weight, Tensor) or weight.layout != torch.strided or weight.dtype not in _WEIGHT_DTYPES:
        return False
    return weight.device.type in ("cpu", "cuda", "meta") and not has_no_memory(weight)


def _what_a_swap_would_lose(layer: nn.Module, tied: set[nn.Module]) -> str | None:
    if not tied.isdisjoint(layer.modules()):
        return "tied to another module"
    return "with further parameters, buffers, tensors or child modules" if _further_parts(layer) else None


def _further_parts(layer: nn.Module) -> dict[str, Any]:
    """The tensors and child modules that a program has added to a layer, by name."""
    parts = {name: each for name, each in vars(layer).items() if isinstance(each, Tensor)}
    parts |= layer._parameters | layer._buffers | layer._modules
    return {name: each for name, each in parts.items() if name not in _USUAL_PARTS}


def _give_part(source: nn.Module, name: str, target: nn.Module) -> None:
    if name in source._buffers:
        target.register_buffer(name, source._buffers[name], name not in source._non_persistent_buffers_set)
    else:
        setattr(target, name, getattr(source, name))


def _tied_modules(model: nn.Module) -> set[nn.Module]:
    """The modules that share memory with another module, in tensors of which at least one is a parameter."""
    by_storage: dict[Hashable, list[tuple[range, nn.Module, bool]]] = defaultdict(list)
    for module in model.modules():
        attributes = [each for each in vars(module).values() if isinstance(each, Tensor) and not each.is_nested]
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False), *attributes):
            storage, span = _memory_of(tensor)
            by_storage[storage].append((span, module, isinstance(tensor, nn.Parameter)))
    return {
        each
        for users in by_storage.values()
        for span, module, is_parameter in users
        for other_span, other, _ in users
        if is_parameter and other is not module and span.start < other_span.stop and other_span.start < span.stop
        for each in (module, other)
    }


def _memory_of(tensor: Tensor) -> tuple[Hashable, range]:
    """A tensor's storage, and the bytes in it from the first item to the last. Without a storage, its identity."""
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or has_no_memory(tensor) or not tensor.numel():
        return id(tensor), range(1)
    start, size = tensor.storage_offset(), tensor.element_size()
    last = start + sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.untyped_storage(), range(start * size, (last + 1) * size)


def _untie_if_stored_sparse(layer: nn.Linear, state: dict[str, Any], prefix: str, *others: Any) -> None:
    """A hook for a layer that `sparsify` left dense: become a sparse layer if the checkpoint holds one.

    Release 70d2180 swapped tied layers too, so its checkpoints hold them sparse.
    """
    if f"{prefix}weight.values" in state:
        sparse = SparseLinear.from_dense(layer)
        stored_pattern(state, f"{prefix}weight.", sparse.weight._own_pattern(), needs_values=True)
        for name, part in _further_parts(layer).items():
            if isinstance(part, Tensor) and name not in layer.state_dict():  # No checkpoint could bring it back.
                _give_part(layer, name, sparse)
        layer.__class__, layer.__dict__ = SparseLinear, sparse.__dict__


_untie_if_stored_sparse.__module__ = "sparseops.nn"  # Pickles of a model with tied layers name it.


def _untie_hooks(layer: nn.Module) -> list[int]:
    hooks = layer._load_state_dict_pre_hooks.items()
    return [key for key, hook in hooks if getattr(hook, "hook", None) is _untie_if_stored_sparse]
