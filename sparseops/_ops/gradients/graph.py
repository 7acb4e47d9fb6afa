"""A graph as gradient rules use it."""

from sparseops._ops.gradients.rule import Run, Tensor
from sparseops._sparse.pattern import AnyPattern


class Graph:
    """A pattern with the graph operations as methods, which mirror the public functions of the same names."""

    __slots__ = ("pattern", "run")

    def __init__(self, run: Run, pattern: AnyPattern) -> None:
        self.run, self.pattern = run, pattern

    @property
    def T(self) -> "Graph":
        return Graph(self.run, self.pattern.T)

    def gsddmm(self, op: str, lhs: Tensor | None, rhs: Tensor | None, lhs_target: str, rhs_target: str) -> Tensor:
        return self.run("gsddmm", (self.pattern,), (lhs, rhs), (op, lhs_target, rhs_target))

    def sum(self, op: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
        """`gspmm` with the reduction "sum"."""
        return self.run("gspmm", (self.pattern,), (lhs, rhs), (op, "sum"))

    def edge_softmax(self, logits: Tensor) -> Tensor:
        return self.run("edge_softmax", (self.pattern,), (logits,))
