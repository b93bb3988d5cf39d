"""Helpers for the tests and the benchmarks.

- `clusters`, `servers`, `networks`: start Boostyard, the servers that it needs, and extra hosts.
- `tables`: make data and job specs, and download models and predictions.
- `jobs`, `waiting`: wait for a job or any other condition.
- `teams`: make API keys and projects.
- `faults`, `ledger`: inject faults, and check recovery and reservations afterwards.
- `plugins`: plugins for jobs to load.
"""

import pytest

# Have pytest show the compared values when an assertion in these modules fails.
pytest.register_assert_rewrite("tests.support.faults", "tests.support.reservations")
