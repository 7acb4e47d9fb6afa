from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")

TAKEN: str
UNLISTED: str
THRESHOLD_VARIABLE: str
DEFAULT_THRESHOLD: int

class Small(str): ...

class Settings:
    is_on: bool
    threshold: int

class Tally:
    @property
    def calls(self) -> int: ...
    @property
    def seconds(self) -> float: ...

settings: Settings

def read_threshold() -> int: ...
def tallies() -> dict[tuple[str, str, str], Tally]: ...
def remark(sentence: str) -> None: ...
def remarks() -> tuple[str, ...]: ...
def count(library: str, operation: str, reason: str | None) -> None: ...
def run(
    library: str, operation: str, reason: str | None, function: Callable[..., _T], /, *args: Any, **kwargs: Any
) -> _T: ...
def routed(
    library: str,
    operation: str,
    test: Callable[..., str | None],
    replacement: Callable[..., _T],
    original: Callable[..., _T],
) -> Callable[..., _T]: ...
