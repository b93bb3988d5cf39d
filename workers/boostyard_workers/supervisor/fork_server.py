"""The fork server: a process with the libraries imported, from which children are forked.

The fork server must do nothing but import. If a process has trained with threads, its forked
children hang. If it has touched CUDA, its children cannot be pinned to a GPU.
"""

import multiprocessing
from multiprocessing import forkserver

CONTEXT = multiprocessing.get_context("forkserver")


def start() -> None:
    CONTEXT.set_forkserver_preload(["boostyard_workers.child.preload"])
    forkserver.ensure_running()
