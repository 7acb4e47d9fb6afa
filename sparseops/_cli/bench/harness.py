"""What a suite works with: the user's choices, the inputs, and the steps that check and time a case."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sparseops as so
from sparseops._adapters.dense import as_dtype
from sparseops._backends.dispatch import parse_device
from sparseops._cli.bench.checking import Expected
from sparseops._cli.bench.files import read_matrix
from sparseops._cli.bench.generated import USUAL_ENTRIES, Csr, generate
from sparseops._cli.bench.machine import require_memory
from sparseops._cli.bench.peers import Peers
from sparseops._cli.bench.results import BANDWIDTH, OURS, PREPARATION, SPEEDUP, Column, Row
from sparseops._cli.bench.timing import TURN_SECONDS, Call, CudaDevice, Device, interleaved
from sparseops._cli.console import Failure, Progress, cause
from sparseops._core.dtypes import DType

# The default widths of dense operands.
WIDTH, GRAPH_WIDTH = 32, 64
# A GPU needs this many times the CPU's data to be kept busy.
_CUDA_SCALE = 8
# Long enough that a whole job's turn is not mostly the aftermath of the other contender's spinning threads.
_JOB_TURN_SECONDS = 0.6


@dataclass
class Case:
    """A job with a known result. Each contender is a set-up function, which returns the call to time."""

    operation: str
    input: str
    detail: str
    expected: Expected
    ours: Callable[..., Call]
    peers: Mapping[str, Callable[[], Call]] = field(default_factory=dict)
    prepares: bool = False  # Whether our set-up prepares a matrix, whose cost should be shown.
    traffic: int = 0  # The bytes of the operands and the result.

    def __str__(self) -> str:
        return f"{self.operation} on {self.input}, {self.detail}"

    def only(self, *names: str) -> "Case":
        """The same case with only the named peers."""
        return replace(self, peers={name: set_up for name, set_up in self.peers.items() if name in names})

    def row(self, seconds: dict[str, float]) -> Row:
        return Row(self.operation, self.input, self.detail, seconds)


class Bench:
    """One run of the benchmark."""

    def __init__(self, options: Namespace, progress: Progress) -> None:
        try:
            device = parse_device(options.device)
            self.dtypes = [as_dtype(name) for name in dict.fromkeys(options.dtype)]
        except (RuntimeError, TypeError, ValueError) as error:
            raise Failure(cause(error)) from None
        self.on_cpu = device == "cpu"
        self.threads: int = options.threads or so.get_num_threads()
        self.device = (Device if self.on_cpu else CudaDevice)(device, self.threads)
        self.widths: list[int] = list(dict.fromkeys(options.width))  # Like `dtypes`, empty unless the user chose.
        self.scale: float = options.scale or (1 if self.on_cpu else _CUDA_SCALE)
        self.rounds: int = options.rounds
        self.progress, self.rng = progress, np.random.default_rng(7)
        self.notes: list[str] = []
        self.used: dict[str, dict[str, Any]] = {}  # The size of each matrix so far.
        self.peers = Peers(options.peers, device, self.threads, progress, self.note)
        self._generators: list[str] = list(dict.fromkeys(options.generate))
        self._width = max(self.widths, default=GRAPH_WIDTH)
        self._refusals: set[tuple[str, DType]] = set()
        self._files: dict[str, Csr] = {}
        self._generated: dict[tuple[str, float], Csr] = {}

    def note(self, text: str) -> None:
        """Add a remark below the tables."""
        if text not in self.notes:
            self.notes.append(text)

    def read(self, files: Sequence[str]) -> None:
        """Read all the files now, so that a bad one stops the run before the long work."""
        faults: list[str] = []
        short = {file: Path(file).name for file in files}
        for file, name in short.items():
            self.progress.show(f"reading {file}")
            try:
                unique = [*short.values(), *self._generators].count(name) == 1
                self._files[name if unique else file] = read_matrix(file, self._width)
            except Failure as failure:
                faults += failure.args
        if faults:
            raise Failure(*faults)

    def inputs(self, *defaults: str, scale: float = 1) -> Iterator[tuple[str, Csr]]:
        """The user's files and generated matrices; if there are none, the generated `defaults`, at that scale."""
        for name, a in self._files.items():
            yield self._record(name, a)
        if self._files or self._generators:
            yield from map(self.generated, self._generators)
        else:
            yield from (self.generated(name, scale) for name in defaults)

    def generated(self, name: str, scale: float = 1) -> tuple[str, Csr]:
        """A generated matrix and its label. The last one is kept, since the next suite often wants it too."""
        label = name if scale == 1 else f"{name} x{scale:.3g}"
        if (name, scale) not in self._generated:
            self.progress.show(f"generating {label}")
            require_memory(f"--scale {self.scale:g}", entries=USUAL_ENTRIES * scale * self.scale)
            a = generate(name, scale * self.scale)
            require_memory(f"--width {self._width}", items=sum(a.shape) * self._width)
            self._generated = {(name, scale): a}
        return self._record(label, self._generated[name, scale])

    def _record(self, name: str, a: Csr) -> tuple[str, Csr]:
        self.used[name] = {"shape": [int(size) for size in a.shape], "nnz": int(a.nnz)}
        return name, a

    def random(self, shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
        """A dense operand on the host. Its values are near 1, so that their sums do not cancel."""
        if dtype.kind == "i":
            return self.rng.integers(1, 10, shape).astype(dtype)
        values = self.rng.random(shape, np.float64 if dtype.name in ("float64", "complex128") else np.float32) + 0.5
        return (values + 1j * np.flip(values) if dtype.kind == "c" else values).astype(dtype, copy=False)

    def put(self, array: NDArray[Any]) -> Any:
        """The array on the device."""
        return so.to_device(array, self.device.name)

    def checked(self, case: Case) -> Call:
        """Our call for a case. A wrong result ends the run."""
        self.progress.show(str(case))
        call = case.ours()
        if fault := case.expected.fault(call()):
            raise Failure(f"{case}: sparseops disagrees with SciPy or NumPy: {fault}. Please report this.")
        return call

    def checked_peers(self, case: Case) -> dict[str, Call]:
        """The calls of the peers that get a case right. A note names the others."""
        calls = {}
        for name, set_up in case.peers.items():
            if not self.peers.load(name):
                continue
            self.progress.show(str(case))
            try:
                call = set_up()
                fault = case.expected.fault(call(), peer=True)
            except Exception as error:  # Each library has its own way to refuse a dtype or a shape.
                if (name, dtype := case.expected.dtype) not in self._refusals:
                    self._refusals.add((name, dtype))
                    self.note(f"{name} refuses cases in {dtype}, first {case.operation}: {cause(error)[:110]}")
                continue
            if fault:
                self.note(f"{name} gets {case} wrong, and is not timed: {fault}")
            else:
                calls[name] = call
        return calls

    def time(
        self, calls: Mapping[str, Call], turn: float = TURN_SECONDS, *, sustained: bool = False
    ) -> dict[str, float]:
        """Time calls that have been checked; see `interleaved`. A scaled-down run has shorter turns too."""
        return interleaved(self.device, calls, self.rounds, turn * min(self.scale, 1), sustained=sustained)

    def compare(self, case: Case) -> Row:
        """Check a case, and time it beside the peers."""
        calls = {OURS: self.checked(case), **self.checked_peers(case)}
        preparing = {"set-up": case.ours, "afresh": lambda: case.ours()()} if case.prepares else {}
        times = self.time(calls | preparing)
        row, ours = case.row({who: times[who] for who in calls}), times[OURS]
        if len(calls) > 1:
            row.figures[SPEEDUP] = min(times[who] for who in calls if who != OURS) / ours
        if preparing:  # Beside a slow call, the difference may be lost in the noise.
            row.figures[PREPARATION] = max(times["afresh"] - ours, times["set-up"])
        if case.traffic:
            column = BANDWIDTH if self.on_cpu else replace(BANDWIDTH, worst=min)
            row.figures[column] = case.traffic / ours / self.device.bandwidth
        return row

    def compare_job(self, case: Case, peers: Mapping[str, Call]) -> Row:
        """Check a whole job, and give its mean time beside those of the peers' calls, so that stalls count."""
        row = case.row(self.time({OURS: self.checked(case), **peers}, _JOB_TURN_SECONDS, sustained=True))
        row.figures[SPEEDUP] = min(row.seconds[who] for who in peers) / row.seconds[OURS]
        return row

    def against(self, case: Case, name: str, usual: Case, cost: Column) -> Row:
        """Time a case beside its `usual` form, called `name`.

        The figure `cost` is our time for the first over the second.
        """
        row = case.row(self.time({OURS: self.checked(case), name: self.checked(usual)}))
        row.figures[cost] = row.seconds[OURS] / row.seconds[name]
        return row
