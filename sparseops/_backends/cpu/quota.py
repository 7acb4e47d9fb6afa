"""The limits on the process and on the container that it runs in, which OpenMP and malloc do not look at."""

import os
import resource
from collections.abc import Iterator


def cpu_quota(root: str = "/") -> int | None:
    """Return the tightest quota on this process's control group or its ancestors, in whole cores.

    None if there is none, or if OMP_NUM_THREADS states the user's wish.
    """
    if os.environ.get("OMP_NUM_THREADS"):
        return None
    settings = _settings(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
    return min((-(-numbers[0] // numbers[1]) for numbers in settings if len(numbers) == 2), default=None)


def memory_limit(root: str = "/") -> int:
    """The most bytes that the process could ever hold."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [
        limit for numbers in _settings(root, "memory", ("memory.limit_in_bytes",), "memory.max") for limit in numbers
    ]
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY)


def _settings(root: str, controller: str, version_1_files: tuple[str, ...], version_2_file: str) -> Iterator[list[int]]:
    """The numbers in a controller's files, for this process's control group and for each of its ancestors."""
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, _, rest = line.partition(":")
        controllers, _, group = rest.partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        files = version_1_files if controllers else (version_2_file,)  # Version 2 names no controller.
        path = group.rstrip("/").split("/")
        for mount in _mounts(os.path.join(root, "sys/fs/cgroup"), controller if controllers else None):
            for depth in range(len(path)):
                folder = os.path.join(mount, *path[: depth + 1])
                yield [int(word) for name in files for word in _read(folder, name).split() if word.isdigit()]


def _mounts(top: str, controller: str | None) -> list[str]:
    """The folders in `top` where a controller of version 1 may be mounted, or for None the groups of version 2.

    A mount of version 1 is named for its controllers, but in any order, and not always for all of them.
    """
    if controller is None:
        return [top, os.path.join(top, "unified")]
    try:
        return [os.path.join(top, name) for name in os.listdir(top) if controller in name]
    except OSError:
        return []


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
