"""A running job survives a crash and restart of `boostyard serve`."""

import pytest

from tests.support.clusters import Embedded
from tests.support.faults import assert_matches_reference
from tests.support.jobs import wait_for_round
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("victims", "outcome"), [("serve", "drained"), ("all", "worker_lost")])
def test_a_job_resumes_after_the_service_is_killed_and_restarted(tmp_path, victims, outcome):
    with Embedded(tmp_path, cpus=2) as cluster:
        uri = cluster.client.upload(mixed()).uri
        params = {"max_depth": 3, "subsample": 0.8}
        spec = spec_for(uri, rounds=500, params=params, checkpoint={"every_rounds": 10})
        reference = cluster.train(spec)
        job = wait_for_round(cluster, cluster.client.submit(spec), 30)

        doomed = cluster.all_processes() if victims == "all" else [cluster.processes["serve"]]
        for process in doomed if victims == "all" else ():
            process.suspend()  # As in a power cut, no process sees another one die.
        for process in doomed:
            process.kill()
        until(lambda: not cluster.all_processes(), "no process is left")
        cluster.start()

        job = assert_matches_reference(cluster, job, reference, [outcome, "succeeded"])
        assert job.attempts[1].start_round >= 10
