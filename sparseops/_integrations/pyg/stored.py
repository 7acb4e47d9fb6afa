"""The classes that pickles of release 70d2180 name. Loading one gives PyG's own module, accelerated."""

from functools import cache
from typing import Any

import torch_geometric.nn as gnn

from sparseops._integrations.pyg.switch import mark


@cache
def stored_class(name: str) -> type:
    """The stand-in for PyG's class `name`. This is the `__getattr__` of the modules that old pickles name."""
    if not name.endswith(("Conv", "Aggregation")):
        raise AttributeError(name)
    plain = getattr(gnn, name)

    def load(module: Any, state: dict[str, Any]) -> None:
        module.__class__ = plain
        module.__setstate__(state)
        mark(module)

    return type(name, (plain,), {"__setstate__": load})
