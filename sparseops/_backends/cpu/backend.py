"""The CPU back end, put together from a module for each family of kernels."""

from sparseops._backends.cpu import (
    attention_plans,
    elementwise,
    entries,
    gnn,
    graph,
    group_plans,
    memory,
    pattern,
    plans,
    spgemm_plans,
)
from sparseops._backends.interface import Backend
from sparseops._core.arrays import HostArray

CPU: Backend[HostArray] = Backend(
    memory,
    pattern,
    plans,
    graph,
    attention_plans,
    elementwise,
    group_plans,
    entries,
    spgemm=spgemm_plans,
    gnn=gnn,
    argmax=group_plans,
    fused_argmax=gnn,
)
