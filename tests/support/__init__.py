"""Helpers for the tests and the benchmarks.

- `clusters`, `servers`, `networks`: start Boostyard, the servers that it needs, and extra hosts.
- `tables`: make data and job specs, and download models and predictions.
- `jobs`, `waiting`: wait for a job or any other condition.
- `teams`: make API keys and projects.
- `faults`, `reservations`: inject faults, and check recovery and reservations afterwards.
- `proxy`, `s3_proxy`, `standby`, `disks`: silence a server, refuse S3 requests, fail over to a
  standby, and mount a tiny disk.
- `simulation`, `bare_api`, `s3_client`: run the scheduler, the API or the S3 client in the test's
  own process, which is quicker than starting a cluster.
- `charts`, `kubernetes`, `kubelet`: render the Helm chart, start a control plane, and run its pods.
- `plugins`: plugins for jobs to load.
"""

import pytest

# Have pytest show the compared values when an assertion in these modules fails.
pytest.register_assert_rewrite("tests.support.faults", "tests.support.reservations")
