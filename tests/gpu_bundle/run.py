#!/usr/bin/env python3
"""Test and time sparseops on this machine's GPU, with nothing but its own Python and this folder.

smoke     every kernel once, checked against the CPU, and the three products beside cuSPARSE
test      the GPU tests, and then the CPU tests
sanitize  the GPU tests under compute-sanitizer
bench     each suite of `sparseops bench --device cuda`
threads   how the CPU kernels scale with the cores

A step is a list of jobs, each a process of its own: a crash or a broken CUDA context ends only that job. The step's
report, STEP.txt, has every job's verdict and output. The exit status is 1 unless all jobs passed. After a step that
ran out of time, --resume runs only the jobs and tests that have not passed, which it learns from STEP.json.
"""

import argparse
import importlib.metadata
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BUNDLE = Path(__file__).resolve().parent
PROJECT = BUNDLE / "project"
CORES = len(os.sched_getaffinity(0))
# Each holds a CUDA context and PyTorch, which is a gigabyte or two on both sides.
TEST_PROCESSES = max(2, min(CORES // 2, 8))
PYTEST = (sys.executable, "-m", "pytest", "--quiet", "--tb=short", "-p", "no:cacheprovider")
RESUMABLE_PYTEST = (*PYTEST, "-p", "gpu_bundle.resuming", "--no-skip")
SPARSEOPS = (sys.executable, "-m", "sparseops")
GPU_TESTS = "(cuda or gpu or hardware) and not stand_in"
CPU_TESTS = "not (cuda or gpu or hardware or stand_in)"
SMOKE_TESTS = "tests/with_cuda/test_every_kernel.py"
# When a step ends. With the start and the end of this script, that is within 3 minutes and within 9.
SMOKE_MINUTES, MINUTES = 2.75, 8.5
# What compute-sanitizer looks for, and where. Races and barriers matter only in kernels that share memory.
SANITIZERS = {"memcheck": "tests", "racecheck": "tests/with_cuda", "synccheck": "tests/with_cuda"}
# A line with which it reports a fault. Its exit status is lost if it runs out of time.
SANITIZER_FAULT = re.compile(r"^========= +at ", re.MULTILINE)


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


class Step:
    """Runs jobs until its deadline. Its files are written as they end, so that they outlive a run that is cut off."""

    def __init__(self, report: Path, deadline: float, *, resume: bool = False) -> None:
        self.report, self.deadline, self.verdicts = report, deadline, set()
        self._progress_file, self._writing = report.with_suffix(".json"), threading.Lock()
        if not (resume and self._progress_file.exists()):
            self.report.write_text("")
            self._progress_file.write_text("{}")
        # For each job that has started, its latest verdict, and the tests that it need not run again.
        self._progress = json.loads(self._progress_file.read_text())

    @property
    def passed(self) -> bool:
        return self.verdicts <= {"passed"}

    def run(self, jobs: Sequence[Job], at_once: int = 1, **variables: str) -> None:
        """Run the jobs that have not passed. Those that failed go last, lest they use up the time again."""
        earlier = {name: verdict for name, (verdict, _) in self._progress.items()}
        left = [job for job in jobs if earlier.get(job.name) != "passed"]
        left.sort(key=lambda job: earlier.get(job.name) == "FAILED")
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda job: self._resume(job, variables), left))

    def ask(self, job: Job) -> str:
        """Run a job whether or not it passed before, and give its output."""
        return self._record(self._attempt(job, {}), []).output

    def _resume(self, job: Job, variables: dict[str, str]) -> None:
        _, tests = self._progress.get(job.name, (None, []))
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_text("".join(f"{test}\n" for test in tests))
            outcome = self._attempt(job, variables | {"PASSED_TESTS": file.name})
            # A sanitizer's fault belongs to no one test, so a job that failed will start over.
            self._record(outcome, [] if outcome.verdict == "FAILED" else Path(file.name).read_text().splitlines())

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
            text = output.read()
            return Outcome(job, "FAILED" if SANITIZER_FAULT.search(text) else verdict, time.monotonic() - start, text)

    def _record(self, outcome: Outcome, passed_tests: list[str]) -> Outcome:
        with self._writing, self.report.open("a") as report:
            print(outcome, flush=True)
            report.write(f"=== {outcome}\n$ {shlex.join(outcome.job.command)}\n{outcome.output}\n")
            self.verdicts.add(outcome.verdict)
            if outcome.verdict != "NOT STARTED":
                self._progress[outcome.job.name] = outcome.verdict, passed_tests
                self._progress_file.write_text(json.dumps(self._progress))
        return outcome


def files_with(step: Step, marks: str) -> list[str]:
    """The test files that have such tests. One that cannot be imported fails the listing, and the others still run."""
    listing = step.ask(Job(f"list the tests: {marks}", [*PYTEST, "--quiet", "--collect-only", "-m", marks]))
    return re.findall(r"^(tests/\S+\.py): \d+$", listing, re.MULTILINE)


def smoke(step: Step, *options: str) -> None:
    """A fault ruins its CUDA context, so each module of kernels gets a process."""
    listing = step.ask(Job("list the modules", [*PYTEST, "--collect-only", SMOKE_TESTS]))
    tests = re.findall(r"^(tests/\S+::\w+\[(\w+)\])$", listing, re.MULTILINE)
    step.run([Job(module, [*PYTEST, "--no-skip", test]) for test, module in tests], TEST_PROCESSES, OMP_NUM_THREADS="2")
    products = "--suite", "products", "--scale", "4", "--rounds", "3"
    step.run([Job("beside cuSPARSE", [*SPARSEOPS, "bench", "--device", "cuda", *products, *options])])


def test(step: Step) -> None:
    for device, marks in (("GPU", GPU_TESTS), ("CPU", CPU_TESTS)):
        jobs = [Job(f"{device} {file}", [*RESUMABLE_PYTEST, "-m", marks, file]) for file in files_with(step, marks)]
        step.run(jobs, TEST_PROCESSES, OMP_NUM_THREADS="2")


def sanitize(step: Step) -> None:
    files, jobs = files_with(step, GPU_TESTS), []
    for tool, folder in SANITIZERS.items():
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        command = [*sanitizer, "--require-cuda-init", "no", *RESUMABLE_PYTEST, "-m", GPU_TESTS]
        jobs += [Job(f"{tool} {file}", [*command, file]) for file in files if file.startswith(folder)]
    # Without the pool each array is an allocation of its own, so that the sanitizer knows its bounds.
    step.run(jobs, TEST_PROCESSES, SPARSEOPS_CUDA_POOL="0", OMP_NUM_THREADS="2")


def bench(step: Step, *options: str) -> None:
    names = "from sparseops._cli.bench.suites import *; print(*(n for n in names() if hasattr(load(n), 'CUDA')))"
    listing = step.ask(Job("list the suites", [sys.executable, "-c", names]))
    command = [*SPARSEOPS, "bench", "--device", "cuda", *options]
    files = [str(BUNDLE / "shared" / "data" / name) for name in ("pubmed.npz", "github.npz", "bayer10.mtx.gz")]
    suites = listing.split() if re.fullmatch(r"[\w ]+\n", listing) else []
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
    steps = {step.__name__: step for step in (smoke, test, sanitize, bench, threads)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="+", choices=steps)
    parser.add_argument("--reports", type=Path, default=Path("reports"), help="their folder (default: %(default)s)")
    parser.add_argument("--minutes", type=float, help=f"each step's limit (default: {MINUTES}; smoke {SMOKE_MINUTES})")
    parser.add_argument("--resume", action="store_true", help="leave out what passed in the runs that the folder holds")
    parser.add_argument("--bench-options", type=shlex.split, default=[], help="such as --bench-options='--rounds 9'")
    arguments = parser.parse_args()
    if not any(PROJECT.glob(f"sparseops/**/*{sysconfig.get_config_var('EXT_SUFFIX')}")):
        return f"run: this bundle was not built for {sys.executable}, which is {sysconfig.get_config_var('SOABI')}"

    arguments.reports.mkdir(parents=True, exist_ok=True)
    passed = True
    with tempfile.TemporaryDirectory() as site:
        unpack_missing(site)
        paths = os.pathsep.join(filter(None, [str(PROJECT), str(PROJECT / "tests"), site, os.getenv("PYTHONPATH")]))
        os.environ |= {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
        for name in arguments.steps:
            minutes = arguments.minutes or (SMOKE_MINUTES if name == "smoke" else MINUTES)
            step = Step(arguments.reports / f"{name}.txt", time.monotonic() + 60 * minutes, resume=arguments.resume)
            step.ask(Job("sparseops info", [*SPARSEOPS, "info"]))
            steps[name](step, *(() if name in ("test", "sanitize") else arguments.bench_options))
            verdict = "passed" if step.passed else "FAILED" if "FAILED" in step.verdicts else "is unfinished"
            advice = ", and go on with --resume" if step.verdicts - {"passed", "FAILED"} else ""
            print(f"=== {name} {verdict}: see {step.report}{advice}")
            passed &= step.passed
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
