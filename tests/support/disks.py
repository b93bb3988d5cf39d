"""A tiny disk, for tests of what happens when one is full or read-only."""

import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def tiny_disk(folder, options="size=64k"):
    """Mount a tmpfs at `folder` for the duration of the block. Without root, skip the test."""
    folder.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("Mounting a tmpfs needs root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
