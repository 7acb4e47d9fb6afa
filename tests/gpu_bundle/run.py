#!/usr/bin/env python3
"""Test and time sparseops on this machine's GPU, with nothing but its own Python and this folder.

test      the GPU tests, and then the CPU tests
sanitize  the GPU tests under compute-sanitizer
bench     each suite of `sparseops bench --device cuda`
threads   how the CPU kernels scale with the cores

A step is a list of jobs, each a process of its own: a crash or a broken CUDA context ends only that job. The step's
report, STEP.txt, has every job's verdict and output. The exit status is 1 unless all jobs passed.
"""

import argparse
import importlib.metadata
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

BUNDLE = Path(__file__).resolve().parent
PROJECT = BUNDLE / "project"
CORES = len(os.sched_getaffinity(0))
# Each holds a CUDA context and PyTorch, which is a gigabyte or two on both sides.
TEST_PROCESSES = max(2, min(CORES // 2, 8))
PYTEST = (sys.executable, "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider")
SPARSEOPS = (sys.executable, "-m", "sparseops")
GPU_TESTS = "(cuda or gpu) and not stand_in"
CPU_TESTS = "not (cuda or gpu or stand_in)"
# What compute-sanitizer looks for, and where. Races and barriers matter only in kernels that share memory.
SANITIZERS = {"memcheck": "tests", "racecheck": "tests/cuda", "synccheck": "tests/cuda"}


class Job(NamedTuple):
    name: str
    command: Sequence[str]


class Outcome(NamedTuple):
    job: Job
    verdict: str
    seconds: float = 0
    output: str = ""

    def __str__(self) -> str:
        return f"{self.verdict:12}{self.seconds:5.0f} s  {self.job.name}"


@dataclass
class Step:
    """Runs jobs until its deadline. The report is written as they end, so that it outlives a run that is cut off."""

    report: Path
    deadline: float
    passed: bool = True

    def run(self, jobs: Sequence[Job], at_once: int = 1, **variables: str) -> list[Outcome]:
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(lambda job: self._record(self._attempt(job, variables)), jobs))

    def _attempt(self, job: Job, variables: dict[str, str]) -> Outcome:
        start = time.monotonic()
        if start >= self.deadline:
            return Outcome(job, "NOT STARTED")
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            try:
                process = subprocess.Popen(
                    job.command, cwd=PROJECT, env=os.environ | variables, process_group=0, **streams
                )
            except FileNotFoundError as error:
                return Outcome(job, "FAILED", output=f"{error}\n")
            try:
                verdict = "FAILED" if process.wait(self.deadline - start) else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                verdict = "OUT OF TIME"
            output.seek(0)
            return Outcome(job, verdict, time.monotonic() - start, output.read())

    def _record(self, outcome: Outcome) -> Outcome:
        if outcome.verdict != "passed":
            self.passed = False
        print(f"{outcome}\n", end="", flush=True)
        with self.report.open("a") as report:
            report.write(f"=== {outcome}\n$ {shlex.join(outcome.job.command)}\n{outcome.output}\n")
        return outcome


def files_with(step: Step, marks: str) -> list[str]:
    """The test files that have such tests. One that cannot be imported fails the listing, and the others still run."""
    [listing] = step.run([Job(f"list the tests: {marks}", [*PYTEST, "--quiet", "--collect-only", "-m", marks])])
    return re.findall(r"^(tests/\S+\.py): \d+$", listing.output, re.MULTILINE)


def test(step: Step) -> None:
    for device, marks in (("GPU", GPU_TESTS), ("CPU", CPU_TESTS)):
        jobs = [Job(f"{device} {file}", [*PYTEST, "--no-skip", "-m", marks, file]) for file in files_with(step, marks)]
        step.run(jobs, TEST_PROCESSES, OMP_NUM_THREADS="2")


def sanitize(step: Step) -> None:
    files, jobs = files_with(step, GPU_TESTS), []
    for tool, folder in SANITIZERS.items():
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        command = [*sanitizer, "--require-cuda-init", "no", *PYTEST, "--no-skip", "-m", GPU_TESTS]
        jobs += [Job(f"{tool} {file}", [*command, file]) for file in files if file.startswith(folder)]
    # Without the pool each array is an allocation of its own, so that the sanitizer knows its bounds.
    step.run(jobs, TEST_PROCESSES, SPARSEOPS_CUDA_POOL="0", OMP_NUM_THREADS="2")


def bench(step: Step, *options: str) -> None:
    names = "from sparseops._cli.bench.suites import *; print(*(n for n in names() if hasattr(load(n), 'CUDA')))"
    [listing] = step.run([Job("list the suites", [sys.executable, "-c", names])])
    command = [*SPARSEOPS, "bench", "--device", "cuda", *options]
    files = [str(BUNDLE / "shared" / "data" / name) for name in ("pubmed.npz", "github.npz", "bayer10.mtx.gz")]
    suites = listing.output.split() if listing.verdict == "passed" else []
    jobs = [Job(suite, [*command, "--suite", suite]) for suite in suites]
    step.run([*jobs, Job("real matrices", [*command, "--suite", "products,graph", *files])])


def threads(step: Step, *options: str) -> None:
    counts = sorted({CORES, *(2**power for power in range(1, CORES.bit_length()))}, reverse=True)
    command = [*SPARSEOPS, "bench", *options]
    jobs = [Job(f"{count} threads", [*command, "--suite", "threads", "--threads", str(count)]) for count in counts]
    step.run([*jobs, Job("beside the peers", command)])


def unpack_missing(site: str) -> None:
    """Provide the packages that this Python lacks. Those that it has stay as they are, for what depends on them."""
    for wheel in BUNDLE.glob("wheels/*.whl"):
        if not list(importlib.metadata.distributions(name=wheel.name.split("-")[0])):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)


def main() -> int | str:
    steps = {step.__name__: step for step in (test, sanitize, bench, threads)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="+", choices=steps)
    parser.add_argument("--reports", type=Path, default=Path("reports"), help="their folder (default: %(default)s)")
    parser.add_argument("--minutes", type=float, default=8, help="the limit for each step (default: %(default)s)")
    parser.add_argument("--bench-options", type=shlex.split, default=[], help="such as --bench-options='--rounds 9'")
    arguments = parser.parse_args()
    if not any(PROJECT.glob(f"sparseops/**/*{sysconfig.get_config_var('EXT_SUFFIX')}")):
        return f"run: this bundle was not built for {sys.executable}, which is {sysconfig.get_config_var('SOABI')}"

    arguments.reports.mkdir(parents=True, exist_ok=True)
    passed = True
    with tempfile.TemporaryDirectory() as site:
        unpack_missing(site)
        os.environ |= {"PYTHONPATH": os.pathsep.join([str(PROJECT), site]), "PYTHONUNBUFFERED": "1"}
        for name in arguments.steps:
            step = Step(arguments.reports / f"{name}.txt", time.monotonic() + 60 * arguments.minutes)
            step.report.write_text("")
            step.run([Job("sparseops info", [*SPARSEOPS, "info"])])
            steps[name](step, *(arguments.bench_options if name in ("bench", "threads") else ()))
            print(f"=== {name} {'passed' if step.passed else 'FAILED'}: see {step.report}")
            passed &= step.passed
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
