"""Imported once by the fork server, so that each child starts with everything loaded."""

import gc
import os
import signal
from contextlib import suppress

# Ctrl-C and service managers signal the whole process group. The worker decides what ends when.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.signal(signal.SIGINT, signal.SIG_IGN)
# Nothing here uses BLAS, and its idle threads spin at start-up.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Where it is installed, pyarrow and XGBoost would each import it in every child.
with suppress(ImportError):
    __import__("pandas")
    __import__("pyarrow.pandas_compat")

import boostyard_workers.child.entry  # noqa: E402
import boostyard_workers.child.prepare  # noqa: E402
import boostyard_workers.child.probe  # noqa: E402
import boostyard_workers.child.rank  # noqa: E402
import boostyard_workers.child.tracker  # noqa: E402, F401

# A collection in a child would otherwise touch, and so copy, every page of these modules.
gc.freeze()
