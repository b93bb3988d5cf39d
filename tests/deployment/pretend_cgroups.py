"""Folders that mimic Linux's cgroups, and a script that runs the `boostyard` command inside them.

The script's first argument is the folder that `make_cgroups` returns.
"""

import sys
from pathlib import Path

from boostyard.cli import main

VERSION_2 = {"": ("/", "cgroup2 cgroup2 rw,nsdelegate")}


def make_cgroups(folder, memberships, files, mounts=VERSION_2):
    """Create cgroups under `folder`, and return a stand-in for /proc/self that points to them.

    `memberships` is the text of /proc/self/cgroup. `files` maps paths to their contents. `mounts`
    maps each mount point to the cgroup that it shows, and to the end of its line in `mountinfo`.
    """
    proc, top = folder / "proc", folder / "cgroup"
    proc.mkdir(parents=True, exist_ok=True)
    (proc / "cgroup").write_text(memberships)
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for name, (root, ending) in mounts.items():
        lines.append(f"30 22 0:26 {root} {top / name} rw,nosuid shared:4 - {ending}")
    (proc / "mountinfo").write_text("\n".join(lines))
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        # A running worker must never read a half-written file.
        (folder / "draft").write_text(f"{content}\n")
        (folder / "draft").replace(top / name)
    return proc


if __name__ == "__main__":
    from boostyard_workers.supervisor import cgroups

    cgroups.PROC = Path(sys.argv.pop(1))
    main()
