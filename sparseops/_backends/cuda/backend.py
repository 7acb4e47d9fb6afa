"""The CUDA back end, put together from a module for each family of kernels."""

from sparseops._backends.cuda import (
    attention,
    elementwise,
    entries,
    fast_path,
    gnn,
    graph,
    groups,
    memory,
    pattern,
    products,
    spgemm,
)
from sparseops._backends.cuda.masks import MaskPlans
from sparseops._backends.cuda.pattern import SortingPlans
from sparseops._backends.cuda.products import ValuePlans
from sparseops._backends.interface import Backend
from sparseops._cuda.array import DeviceArray


class PatternPlans(ValuePlans, SortingPlans, MaskPlans):
    """All that a GPU keeps with a pattern."""


CUDA: Backend[DeviceArray] = Backend(
    memory=memory,
    pattern=pattern,
    products=products,
    graph=graph,
    attention=attention,
    elementwise=elementwise,
    groups=groups,
    entries=entries,
    spgemm=spgemm,
    gnn=gnn,
    argmax=groups,
    fused_argmax=None,
    layers=None,
    fast_path=fast_path,
    pattern_plans=PatternPlans,
    value_plans=ValuePlans,
)
