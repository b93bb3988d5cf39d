"""Imported once by the fork server, so that each child starts with its libraries loaded."""

import gc
import os
import signal
from contextlib import suppress

# Ctrl-C and service managers signal the whole process group. Children ignore those signals, because
# the worker decides when each child ends.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)
# No child uses BLAS, and OpenBLAS's idle threads waste CPU time at start-up.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# If pandas is installed, pyarrow and XGBoost would otherwise import it anew in every child.
with suppress(ImportError):
    __import__("pandas")
    __import__("pyarrow.pandas_compat")

import boostyard_workers.child.entry  # noqa: E402
import boostyard_workers.child.prepare  # noqa: E402
import boostyard_workers.child.probe  # noqa: E402
import boostyard_workers.child.rank  # noqa: E402
import boostyard_workers.child.tracker  # noqa: E402, F401

# Without this, a garbage collection in a child would write to the objects of all these modules, and
# so copy memory pages that the child shares with the fork server.
gc.freeze()
