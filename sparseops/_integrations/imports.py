"""Learn when a module has been imported, without importing it."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """A proxy for a module's loader, which reports the end of the import. The module sees only the real loader."""

    def __init__(self, spec: ModuleSpec, imported: Callable[[str], None]) -> None:
        self._spec, self._loader, self._imported = spec, spec.loader, imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._imported(self._spec.name)


class _Finder:
    """A finder that lets the later ones find each of `names`, and puts a `_Loader` in the spec."""

    def __init__(self, names: Collection[str], imported: Callable[[str], None]) -> None:
        self._names, self._imported = names, imported

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in self._names and self in (finders := list(sys.meta_path)):
            for finder in finders[finders.index(self) + 1 :]:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)) is not None:
                    if spec.origin is not None:  # A folder that merely has the name is no library.
                        spec.loader = _Loader(spec, self._imported)  # type: ignore[assignment]
                    return spec
        return None


def watch(names: Collection[str], imported: Callable[[str], None], undo: ExitStack) -> None:
    """Call `imported(name)` as the last step of importing each module in `names`, until `undo` is closed."""
    finder = _Finder(names, imported)
    # A new list each time: an import that is going through the old one would skip a finder.
    sys.meta_path = [finder, *sys.meta_path]
    undo.callback(lambda: setattr(sys, "meta_path", [each for each in sys.meta_path if each is not finder]))


def is_imported(name: str) -> bool:
    """Whether the import of a module has begun. A folder that merely has its name does not count."""
    return getattr(sys.modules.get(name), "__file__", None) is not None
