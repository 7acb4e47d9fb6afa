"""The suites. Each module in this folder is one, found by its name.

A suite has a one-line docstring, which `--help` shows, and `run(bench: Bench) -> Iterator[Table]`. It may also set
`CUDA = True` if it can run there, and `NEEDS`, the peers that it cannot do without. It imports those, and SciPy,
inside its functions, since `--help` imports every suite.
"""

import pkgutil
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from sparseops._cli.bench.harness import Bench
from sparseops._cli.console import Failure

DEFAULT = ("products", "graph", "elementwise")
DEFAULT_ON_CUDA = (*DEFAULT, "addmm", "spgemm", "scatter", "masks")


def names() -> list[str]:
    """Every suite, the default ones first."""
    return list(dict.fromkeys([*DEFAULT, *(module.name for module in pkgutil.iter_modules(__path__))]))


def load(name: str) -> ModuleType:
    """A suite's module."""
    return import_module(f"{__name__}.{name}")


def select(chosen: Sequence[str], bench: Bench) -> list[str]:
    """The suites to run. One that cannot run here is an error if it was named, and a note if it came with `all`."""
    selected = []
    for name in names() if "all" in chosen else dict.fromkeys(chosen or (DEFAULT if bench.on_cpu else DEFAULT_ON_CUDA)):
        obstacle = _obstacle(load(name), bench)
        if obstacle is None:
            selected.append(name)
        elif name in chosen:
            raise Failure(f"the suite {name} {obstacle}")
        else:
            bench.note(f"the suite {name} is left out: it {obstacle}")
    return selected


def _obstacle(suite: ModuleType, bench: Bench) -> str | None:
    if not bench.on_cpu and not getattr(suite, "CUDA", False):
        return "runs only on the CPU"
    missing = [peer for peer in getattr(suite, "NEEDS", ()) if not bench.peers.load(peer)]
    return f"needs {' and '.join(missing)}" if missing else None
