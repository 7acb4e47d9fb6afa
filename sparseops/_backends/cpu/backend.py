"""The CPU back end, put together from a module for each family of kernels."""

from sparseops._backends.cpu import (
    attention_plans,
    elementwise,
    entries,
    fast_path,
    gnn,
    graph,
    group_plans,
    layer_plans,
    memory,
    pattern,
    product_plans,
    runtime,
    spgemm_plans,
    unprepared,
)
from sparseops._backends.cpu.limits import follow_limits
from sparseops._backends.cpu.masks import MaskPlans
from sparseops._backends.cpu.product_plans import ProductPlans, ValuePlans
from sparseops._backends.interface import HostBackend


class PatternPlans(ProductPlans, MaskPlans):
    """All that the CPU keeps with a pattern."""

    def __init__(self) -> None:
        ProductPlans.__init__(self)
        MaskPlans.__init__(self)


CPU = HostBackend(
    memory=memory,
    pattern=pattern,
    products=product_plans,
    graph=graph,
    attention=attention_plans,
    elementwise=elementwise,
    groups=group_plans,
    entries=entries,
    spgemm=spgemm_plans,
    gnn=gnn,
    argmax=group_plans,
    fused_argmax=gnn,
    layers=layer_plans,
    fast_path=fast_path,
    pattern_plans=PatternPlans,
    value_plans=ValuePlans,
    unprepared=unprepared,
    runtime=runtime,
    follow_limits=follow_limits,
)
