"""The graph of a layer's call. Its sources send messages to its destinations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparseops._adapters.registry import Parts
from sparseops._adapters.torch import TORCH
from sparseops._backends.layout import copy_of
from sparseops._core.arrays import HostArray
from sparseops._core.dtypes import index_dtype
from sparseops._integrations.pyg.product import constant_product
from sparseops._ops.call import call
from sparseops._ops.gnn import TIED_EXTREME
from sparseops._ops.messages import GSPMM
from sparseops._sparse.matrix import pattern_from
from sparseops._sparse.pattern import AnyPattern, Entries, Pattern
from sparseops._sparse.values import Owned

# With a larger share of the destinations in use, leaving out the rest saves less than padding the result costs.
_WORTH_TRIMMING = 0.75


class Graph(ABC):
    """What layers ask of a graph, from operations that a tracer can follow."""

    def __init__(self, pattern: AnyPattern) -> None:
        self.pattern = pattern  # Sources by destinations, in the order of the edges.

    @abstractmethod
    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None) -> "Graph":
        """The edges that are not loops, and then a loop at each of the first nodes.

        A caller that has those edges' `ends` must pass them: a tracer cannot tell that it has counted them twice.
        """

    def trimmed(self) -> "Graph":
        """Perhaps without the last destinations, if they have no edges, as in the last hop of a sampled batch."""
        return self

    def reduce(self, x: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
        """The sum, mean, max or min of each destination's sources. The first two take weights, which broadcast."""
        if reduction in ("max", "min"):
            return call(TIED_EXTREME, (self.pattern,), (x,), (reduction,)).clone()  # The gradient needs it unchanged.
        return call(GSPMM, (self.pattern,), (x, weights), ("copy_lhs" if weights is None else "mul", reduction))

    def convolve(self, x: Tensor) -> Tensor:
        """The sum of each destination's sources, each divided by the roots of the numbers of edges into both ends."""
        roots = self.reduce(x.new_ones(x.shape[0], 1), "sum").rsqrt().nan_to_num(posinf=0)
        return self.reduce(x * roots, "sum") * roots


class TracedGraph(Graph):
    """Its indices cannot be read now. The traced program checks and prepares them on each run."""

    def __init__(self, sources: Tensor, destinations: Tensor, shape: tuple[int, int]) -> None:
        super().__init__(pattern_from(Parts("coo", sources, destinations, None, shape), "edge_index."))
        self._ends = sources, destinations

    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None) -> Graph:
        sources, destinations = _looped(self._ends, count) if ends is None else ends
        return TracedGraph(sources, destinations, self.pattern.shape)


class DeviceGraph(Graph):
    """On a copy of indices that have been checked, and that stay on their device."""

    def __init__(self, sources: Tensor, destinations: Tensor, shape: tuple[int, int]) -> None:
        dtype = index_dtype(*shape, len(sources))
        first, second = (copy_of(TORCH.view(each, "edge_index"), dtype) for each in (sources, destinations))
        super().__init__(Pattern(Entries((first, second), shape, compressed=False, kept=True)))
        self._ends = TORCH.wrap(first), TORCH.wrap(second)
        self._with_loops: dict[int, Graph] = {}

    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None) -> Graph:
        if count not in self._with_loops:
            sources, destinations = _looped(self._ends, count)
            self._with_loops[count] = DeviceGraph(sources, destinations, self.pattern.shape)
        return self._with_loops[count]


def _looped(ends: Sequence[Tensor], count: int) -> Sequence[Tensor]:
    edges = torch.stack(tuple(ends))
    loops = torch.arange(count, device=edges.device).expand(2, count)
    return torch.cat([edges[:, edges[0] != edges[1]], loops], 1).unbind()


class PreparedGraph(Graph):
    """On indices in the host's memory that have been checked, and that nobody else writes.

    Each form is built on first use, with NumPy, whose calls cost a small graph far less than PyTorch's. Threads may
    race to store one, with finished and equal values.
    """

    pattern: Pattern

    def __init__(self, sources: HostArray, destinations: HostArray, shape: tuple[int, int]) -> None:
        super().__init__(Pattern(Entries((sources, destinations), shape, compressed=False, kept=True)))
        self._ends = sources, destinations
        self._forms: dict[Any, Any] = {}

    def with_loops(self, count: int, ends: Sequence[Tensor] | None = None) -> Graph:
        if ("loops", count) not in self._forms:
            is_kept, loops = self._ends[0] != self._ends[1], np.arange(count)
            others = self._ends if is_kept.all() else [each[is_kept] for each in self._ends]
            sources, destinations = (np.concatenate([each, loops]) for each in others)
            self._forms["loops", count] = PreparedGraph(sources, destinations, self.pattern.shape)
        return self._forms["loops", count]

    def trimmed(self) -> Graph:
        if "trimmed" not in self._forms:
            (sources, destinations), reached = self.pattern.shape, int(self._ends[1].max()) + 1
            pays = reached <= _WORTH_TRIMMING * destinations
            self._forms["trimmed"] = PreparedGraph(*self._ends, (sources, reached)) if pays else None
        return self._forms["trimmed"] or self

    def reduce(self, x: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
        if weights is not None or x.ndim != 2 or reduction not in ("sum", "mean"):
            return super().reduce(x, reduction, weights)
        return constant_product(self.pattern.T, None if reduction == "sum" else self._shares(x.dtype, False), x)

    def convolve(self, x: Tensor) -> Tensor:
        return constant_product(self.pattern.T, self._shares(x.dtype, True), x)

    def _shares(self, dtype: torch.dtype, is_symmetric: bool) -> Owned:
        """Each edge's weight in `convolve`, or else in a mean."""
        if (dtype, is_symmetric) not in self._forms:
            sources, destinations = self._ends
            degrees = np.bincount(destinations, minlength=self.pattern.shape[1])
            inverses: Any = np.zeros(len(degrees), np.float32 if dtype == torch.float32 else np.float64)
            np.divide(1, np.sqrt(degrees) if is_symmetric else degrees, out=inverses, where=degrees > 0)
            shares = inverses[sources] * inverses[destinations] if is_symmetric else inverses[destinations]
            self._forms[dtype, is_symmetric] = Owned(shares, TORCH, self.pattern.plans)
        return self._forms[dtype, is_symmetric]
