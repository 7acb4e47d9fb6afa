"""Hugging Face's `save_pretrained` writes a sparse layer's weight as the dense layer's.

`from_pretrained` builds a dense model, and gives random weights to the layers whose keys it does not find. A sparse
layer cannot know which model it will be put in, so the method is wrapped on the base classes. For a model with no
sparse layer the wrapper does nothing.
"""

import inspect
import sys
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from torch import nn

from sparseops._integrations import imports
from sparseops._integrations.patching import Function, replace

_BASE_CLASSES = {
    "transformers.modeling_utils": "PreTrainedModel",
    "diffusers.models.modeling_utils": "ModelMixin",
    "huggingface_hub.hub_mixin": "ModelHubMixin",
}


@cache
def save_densely(layer_class: type) -> None:
    """From now on, `save_pretrained` writes layers of `layer_class` as dense, whenever its library is imported."""
    never_undone = ExitStack()

    def wrap_base_class(module: str) -> None:
        if (base := getattr(sys.modules[module], _BASE_CLASSES[module], None)) is not None:
            replace(base, "save_pretrained", partial(_saving_densely, layer_class), never_undone)

    imports.watch(_BASE_CLASSES, wrap_base_class, never_undone)
    for module in filter(imports.is_imported, _BASE_CLASSES):
        wrap_base_class(module)


def _saving_densely(layer_class: type, save: Function) -> Function:
    def save_pretrained(model: Any, *args: Any, **kwargs: Any) -> Any:
        modules = model.named_modules(remove_duplicate=False) if isinstance(model, nn.Module) else ()
        layers: dict[str, Any] = {name: module for name, module in modules if isinstance(module, layer_class)}
        if not layers:
            return save(model, *args, **kwargs)
        call = inspect.signature(save).bind(model, *args, **kwargs)
        if call.arguments.get("state_dict") is not None:
            call.arguments["state_dict"] = state = dict(call.arguments["state_dict"])
            for name, layer in layers.items():
                _densify(layer, state, f"{name}.")
        with ExitStack() as hooks:
            for layer in set(layers.values()):
                hooks.enter_context(layer.register_state_dict_post_hook(_densify))
            return save(*call.args, **call.kwargs)

    return save_pretrained


def _densify(layer: Any, state: dict[str, Any], prefix: str, metadata: object = None) -> None:
    layer._densify_checkpoint(state, prefix)
