"""The CPU quota of the container that the process runs in, which OpenMP does not look at."""

import os
from glob import escape, glob


def cpu_quota(root: str = "/") -> int | None:
    """Return the tightest quota on this process's control group or its ancestors, in whole cores.

    None if there is none, or if OMP_NUM_THREADS states the user's wish.
    """
    if os.environ.get("OMP_NUM_THREADS"):
        return None
    cores = []
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, _, rest = line.partition(":")
        controllers, _, group = rest.partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controller, and has both numbers in one file.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = group.rstrip("/").split("/")
        for mount in _mounts(os.path.join(root, "sys/fs/cgroup"), bool(controllers)):
            for depth in range(len(path)):
                folder = os.path.join(mount, *path[: depth + 1])
                numbers = [int(word) for name in files for word in _read(folder, name).split() if word.isdigit()]
                if len(numbers) == 2:
                    cores.append(-(-numbers[0] // numbers[1]))
    return min(cores, default=None)


def _mounts(top: str, is_version_1: bool) -> list[str]:
    """A mount of version 1 is named for its controllers, but in any order, and not always for all of them."""
    return glob(os.path.join(escape(top), "*cpu*")) if is_version_1 else [top, os.path.join(top, "unified")]


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""
