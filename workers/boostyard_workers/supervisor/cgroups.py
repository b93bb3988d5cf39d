"""Finding the control groups (cgroups) of this process, and reading their limits.

A limit can be set on the process's own cgroup, as in a container, or on any ancestor, as under
systemd or Slurm. Version 2 has one tree of cgroups, and version 1 has a tree for each controller.
"""

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def folders(controller: str) -> list[Path]:
    """Return the cgroups that govern "cpu" or "memory": this process's own, then its ancestors."""
    try:
        memberships = (PROC / "cgroup").read_text(errors="replace").splitlines()
        mounts = (PROC / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return []
    # A line is "ID:CONTROLLERS:PATH". Version 2 lists no controllers, and governs only those that
    # no tree of version 1 has taken.
    paths = {
        name: PurePosixPath(path)
        for _, names, path in (line.split(":", 2) for line in memberships)
        for name in names.split(",")
    }
    is_version_1 = controller in paths
    own_path = paths.get(controller if is_version_1 else "")
    found: list[Path] = []
    for mount in map(str.split, mounts):
        root, mount_point, options = mount[3], Path(mount[4]), mount[-1].split(",")
        file_system = mount[mount.index("-") + 1]
        is_the_tree = file_system == "cgroup" and controller in options
        if own_path and (is_the_tree if is_version_1 else file_system == "cgroup2"):
            # A container's mount often shows only the part of the tree below `root`.
            below = own_path.relative_to(root) if own_path.is_relative_to(root) else PurePosixPath()
            chain = [mount_point / path for path in (below, *below.parents)]
            found = max(found, chain, key=len)
    return found


def cpu_limit() -> float:
    """Return the lowest CPU quota, in cores. It is infinite if there is none."""
    limits = [math.inf]
    for folder in folders("cpu"):
        # A file is missing in the other version. "No quota" is "max" in 2, and -1 in 1.
        with suppress(OSError, ValueError):
            quota, period = map(int, (folder / "cpu.max").read_text().split())
            limits.append(quota / period)
        with suppress(OSError, ValueError):
            quota = int((folder / "cpu.cfs_quota_us").read_text())
            limits.append(quota / int((folder / "cpu.cfs_period_us").read_text()))
    return min(limit for limit in limits if limit > 0)


def memory_limit() -> float:
    """Return the lowest memory limit, in bytes. It is infinite, or huge, if there is none."""
    limits = [math.inf]
    for folder in folders("memory"):
        limits += [number(folder / "memory.max"), number(folder / "memory.limit_in_bytes")]
        # Version 1 also reports the limits of the ancestors that a container cannot see.
        limits.append(counters(folder / "memory.stat").get("hierarchical_memory_limit", math.inf))
    return min(limits)


def number(file: Path, default: float = math.inf) -> float:
    """Return the number in a cgroup's file, or `default` if the file is missing or says "max"."""
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return default


def counters(file: Path) -> dict[str, int]:
    """Return the "NAME NUMBER" lines of a file, or nothing if the file is missing."""
    try:
        return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}
    except (OSError, ValueError):
        return {}
