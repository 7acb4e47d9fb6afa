"""The CPU's families."""

from sparseops._backends.cpu import elementwise, graph, memory, pattern, plans, spgemm_plans
from sparseops._backends.interface import Backend
from sparseops._core.arrays import HostArray

CPU: Backend[HostArray] = Backend(memory, pattern, plans, graph, elementwise, spgemm_plans)
