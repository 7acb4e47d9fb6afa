"""Turns the switch on in a new interpreter, as late as possible: when the program first imports a covered library.

Until then the process is as Python made it, so a program may still set the variables that NumPy reads as it loads.
`source` gives this file's text to an interpreter that has not imported sparseops. So the file imports only what Python
always has loaded, and its annotations are never evaluated.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from importlib.machinery import ModuleSpec
    from typing import Any


def source(settings: "dict[str, Any]", *, report: bool = False) -> str:
    """Code for a new interpreter, which calls `switch.resume(**settings)` when a covered library is imported."""
    from sparseops._integrations.switch import SUPPLIED, TABLES

    arguments = sorted(TABLES), SUPPLIED, settings, report
    with open(__file__, encoding="utf-8") as file:
        return f"{file.read()}\nDeferred{arguments!r}"


class Deferred:
    """A finder that waits for the import of one of `modules`, or for the search for one of `supplied` to fail."""

    def __init__(
        self, modules: "Collection[str]", supplied: "Collection[str]", settings: "dict[str, Any]", report: bool
    ) -> None:
        self._modules, self._supplied, self._settings = modules, supplied, settings
        self._since, self._process, self._unfinished_imports = time.perf_counter(), os.getpid(), 0
        sys.meta_path.insert(0, self)
        if report:
            import atexit

            atexit.register(self._print_report)  # The first to be registered runs last.
        if any(name in sys.modules for name in modules):
            self._turn_on()

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "ModuleSpec | None":
        if name not in self._modules and name not in self._supplied:
            return None
        spec = self._find_elsewhere(name, path, target)
        if spec is None and name in self._supplied and not self._unfinished_imports:
            self._turn_on()
            return self._find_elsewhere(name, path, target)
        if spec is not None and spec.origin is not None and name in self._modules:
            spec.loader = _Loader(spec, self)  # type: ignore[assignment]
        return spec

    def _find_elsewhere(self, *arguments: "Any") -> "ModuleSpec | None":
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else sys.meta_path
        return next(filter(None, (each.find_spec(*arguments) for each in later if hasattr(each, "find_spec"))), None)

    def execute(self, module: "Any") -> None:
        """Run a watched module. One library imports another, and no table can be installed in half of a library."""
        self._unfinished_imports += 1
        try:
            module.__loader__.exec_module(module)
        finally:
            self._unfinished_imports -= 1
        if not self._unfinished_imports:
            self._turn_on()

    def _turn_on(self) -> None:
        if self in sys.meta_path:
            sys.meta_path = [each for each in sys.meta_path if each is not self]
            with _StandardLibraryFirst():
                from sparseops._integrations.switch import resume

                resume(since=self._since, **self._settings)

    def _print_report(self) -> None:
        if os.getpid() == self._process:
            self._turn_on()
            for stream in (sys.__stdout__, sys.__stderr__):
                if stream is not None and not stream.closed:
                    stream.flush()
            os.write(2, f"{sys.modules['sparseops'].report()}\n".encode())


class _Loader:
    """A proxy for a module's loader, which has `Deferred` run the module. This file cannot import `imports._Loader`."""

    def __init__(self, spec: "ModuleSpec", deferred: Deferred) -> None:
        self._spec, self._loader, self._deferred = spec, spec.loader, deferred

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._deferred.execute(module)


class _StandardLibraryFirst:
    """A block for our own imports, in which the program's modules do not shadow those of the standard library."""

    def __enter__(self) -> None:
        library = os.path.dirname(os.__file__)
        count = sys.path.index(library) if library in sys.path else 0
        folders = [os.path.join(folder, "") for folder in sys.path[:count]]
        self._shadowed = {
            name
            for name in sys.stdlib_module_names.difference(sys.builtin_module_names)
            if any(os.path.isfile(folder + name + end) for folder in folders for end in (".py", "/__init__.py"))
        }
        self._path, self._own = sys.path, self._remove_shadowed()
        if self._shadowed:
            sys.path = sys.path[count:] + sys.path[:count]

    def __exit__(self, *exception: object) -> None:
        self._remove_shadowed()
        sys.modules.update(self._own)
        sys.path = self._path

    def _remove_shadowed(self) -> "dict[str, Any]":
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._shadowed}
