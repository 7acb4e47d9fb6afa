"""joblib reuses its workers, so each task carries the switch with it. joblib itself shares the cores among them."""

from contextlib import ExitStack
from typing import Any

from joblib.executor import MemmappingExecutor

from sparseops._integrations import decision, switch
from sparseops._integrations.patching import Function, replace
from sparseops._integrations.workers import REMARK


def install(undo: ExitStack) -> None:
    replace(MemmappingExecutor, "submit", _submitting_accelerated, undo)


def _submitting_accelerated(submit: Function) -> Function:
    def method(executor: object, task: Function, *args: Any, **kwargs: Any) -> Any:
        decision.remark(REMARK)
        return submit(executor, _run_accelerated, switch.settings(), task, *args, **kwargs)

    return method


def _run_accelerated(settings: dict[str, Any], task: Function, /, *args: Any, **kwargs: Any) -> Any:
    with switch.resume(**settings):
        return task(*args, **kwargs)
