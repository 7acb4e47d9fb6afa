"""joblib reuses its workers, so each task carries the switch with it. joblib itself shares the cores among them."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from joblib.executor import MemmappingExecutor

from sparseops._integrations import decision, switch
from sparseops._integrations.patching import Function, replace
from sparseops._integrations.workers import REMARK


class _SwitchOnLoading:
    """An argument that turns the switch on as it is unpickled, and becomes the handle.

    The argument precedes the task, since unpickling a task imports its module, which may import torch_scatter.
    """

    def __init__(self) -> None:
        self._resume = partial(switch.resume, **switch.settings())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._resume, ()


def install(undo: ExitStack) -> None:
    replace(MemmappingExecutor, "submit", _submitting_accelerated, undo)


def _submitting_accelerated(submit: Function) -> Function:
    def method(executor: object, task: Function, *args: Any, **kwargs: Any) -> Any:
        decision.remark(REMARK)
        return submit(executor, _run_accelerated, _SwitchOnLoading(), task, *args, **kwargs)

    return method


def _run_accelerated(handle: switch.Acceleration, task: Function, /, *args: Any, **kwargs: Any) -> Any:
    with handle:
        return task(*args, **kwargs)
