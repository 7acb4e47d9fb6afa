"""Clocks for each device, and the one way in which contenders are timed."""

import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

import sparseops as so

Call: TypeAlias = Callable[[], Any]

# The length of a turn: enough to warm the caches, and for the last contender's threads to go idle.
TURN_SECONDS = 0.03
# A slow contender stops early, once it has had two turns and this much time for each round.
_ALLOWANCE_SECONDS = 0.08
# Each side of the copy that measures bandwidth: more than a cache holds.
_COPY_BYTES = 1 << 28


class Device:
    """The clock and the memory bandwidth of the CPU."""

    # Quicker calls are timed in batches, or the clock's own cost would show.
    shortest_sample = 5e-5

    def __init__(self, name: str, threads: int) -> None:
        self.name, self._threads = name, threads

    def seconds(self, call: Call, count: int) -> float:
        """The mean time of that many calls in a row."""
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    @cached_property
    def bandwidth(self) -> float:
        """The bytes that a large copy reads and writes each second."""
        sources, targets = (np.array_split(np.ones(_COPY_BYTES, np.uint8), self._threads) for _ in range(2))
        with ThreadPoolExecutor(self._threads) as pool:
            return self._copy_rate(lambda: list(pool.map(np.copyto, targets, sources)))

    def _copy_rate(self, copy: Call) -> float:
        return 2 * _COPY_BYTES / min(self.seconds(copy, 1) for _ in range(5))


class CudaDevice(Device):
    """The clock and the bandwidth of a GPU. It times by events on the default stream, which every contender uses."""

    shortest_sample = 5e-3  # Long enough for launches to overlap the kernels before them, as in a real program.

    @cached_property
    def _gpu(self) -> Any:
        return import_module("sparseops._cuda.runtime").gpu_at(int(self.name.removeprefix("cuda:")))

    def seconds(self, call: Call, count: int) -> float:
        gpu = self._gpu
        with gpu.known_to_pycuda():
            start, end = gpu.cuda.Event(), gpu.cuda.Event()
            gpu.context.synchronize()
            start.record()
            for _ in range(count):
                call()
            end.record()
            end.synchronize()
            return start.time_till(end) / 1e3 / count

    @cached_property
    def bandwidth(self) -> float:
        source, target = (so.to_device(np.zeros(_COPY_BYTES, np.uint8), self.name) for _ in range(2))
        return self._copy_rate(lambda: self._gpu.cuda.memcpy_dtod_async(target.gpudata, source.gpudata, _COPY_BYTES))


def interleaved(
    device: Device, calls: Mapping[str, Call], rounds: int, turn: float = TURN_SECONDS, *, sustained: bool = False
) -> dict[str, float]:
    """Seconds for each call. Contenders take turns; a turn counts its best sample, and the median turn is the result.

    With `sustained` a turn counts its mean instead, so that occasional stalls show.
    """
    turns: dict[str, list[float]] = {who: [] for who in calls}
    spent = dict.fromkeys(calls, 0.0)
    for done in range(rounds):
        for who, call in calls.items():
            if done < 2 or spent[who] < rounds * _ALLOWANCE_SECONDS:
                start = time.perf_counter()
                samples = _samples(device, call, start + turn)
                turns[who].append(statistics.fmean(samples) if sustained else min(samples))
                spent[who] += time.perf_counter() - start
    return {who: statistics.median_low(times) for who, times in turns.items()}


def _samples(device: Device, call: Call, deadline: float) -> list[float]:
    samples = [device.seconds(call, 1)]
    # The first call finds the caches cold, which matters unless it is a very slow one.
    while time.perf_counter() < deadline or (len(samples) == 1 and samples[0] < _ALLOWANCE_SECONDS):
        samples.append(device.seconds(call, 1 + int(device.shortest_sample / max(samples[-1], 1e-7))))
    return samples
