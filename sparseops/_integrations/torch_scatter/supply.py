"""The switch's table that answers ``import torch_scatter`` if that is not installed. It does not import PyTorch."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from sparseops._integrations import imports

_NAME, _OURS = "torch_scatter", "sparseops.torch_scatter"
# The real package's other modules. Their names are also those of functions, which importing them must not replace.
_PARTS = ("scatter", "segment_coo", "segment_csr", "composite.logsumexp", "composite.softmax", "composite.std")
_PYG = "torch_geometric.typing"


class _Supplier:
    """A finder that comes after all others, and its loader, which puts our module in `sys.modules` as torch_scatter."""

    def __init__(self) -> None:
        self.supplied: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name == _NAME else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        self.supplied |= {f"{_NAME}.{part}": import_module(f"{_OURS}.{part}") for part in ("composite", "utils")}
        self.supplied |= dict.fromkeys([_NAME, *(f"{_NAME}.{part}" for part in _PARTS)], import_module(_OURS))
        sys.modules.update(self.supplied)

    def hide_from_pyg(self, module: str) -> None:
        """Make PyG find no torch_scatter. It would use it, with other gradients, even after the switch is off."""
        if _NAME in self.supplied and getattr(sys.modules[module], _NAME, None) is self.supplied[_NAME]:
            vars(sys.modules[module]).update(torch_scatter=object, WITH_TORCH_SCATTER=False)

    def withdraw(self) -> None:
        sys.meta_path = [each for each in sys.meta_path if each is not self]
        for name, module in self.supplied.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


def install(undo: ExitStack) -> None:
    supplier = _Supplier()
    undo.callback(supplier.withdraw)
    sys.meta_path = [*sys.meta_path, supplier]
    imports.watch([_PYG], supplier.hide_from_pyg, undo)
