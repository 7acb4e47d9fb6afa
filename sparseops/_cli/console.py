"""What the command says on standard error: its progress, or why it stopped."""

import shutil
import sys
import time

# A log gets a line of progress at most this often. A terminal has one line, which is rewritten.
_LOG_SECONDS = 2.0


class Failure(Exception):
    """Ends the command. Each argument is one line for the user."""


def cause(error: BaseException) -> str:
    """The gist of an exception, on one printable line."""
    text = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
    return "".join(letter if letter.isprintable() else "?" for letter in text)[:300]


class Progress:
    """Names the step that is under way."""

    def __init__(self) -> None:
        self.step = "starting"
        self._start, self._logged = time.monotonic(), -_LOG_SECONDS
        self._rewrites = sys.stderr.isatty()

    def show(self, step: str) -> None:
        self.step, elapsed = step, time.monotonic() - self._start
        line = f"[{elapsed:3.0f} s] {step}"
        if self._rewrites:
            print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif elapsed - self._logged >= _LOG_SECONDS:
            self._logged = elapsed
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Make way for other output."""
        if self._rewrites:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
