"""The table libraries are optional, and a process that has used deltalake cannot be forked."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_fork_server_imports_no_table_library():
    program = "import sys, boostyard_workers.child.preload; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "boostyard_workers.data.lakehouse.table_sources" in modules
    assert not {"deltalake", "pyiceberg", "pyroaring"} & set(modules)
