"""The warm process that every child is forked from.

It only imports. A process that has trained with threads hangs its forked children, and one that
has touched CUDA cannot pin them to a GPU.
"""

import multiprocessing
from multiprocessing import forkserver

CONTEXT = multiprocessing.get_context("forkserver")


def start() -> None:
    CONTEXT.set_forkserver_preload(["boostyard_workers.child.preload"])
    forkserver.ensure_running()
