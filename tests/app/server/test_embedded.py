"""The processes of `boostyard serve`: starting, shutting down and restarting."""

import os
import signal

import pytest

from tests.support.clusters import Embedded
from tests.support.jobs import ENDLESS, outcomes, wait_for_round
from tests.support.tables import booster_of, numbers, put_frame, spec_for


@pytest.mark.parametrize(
    "ending", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM]
)
def test_a_signal_leaves_no_process_and_a_restart_loses_nothing(tmp_path, ending):
    with Embedded(tmp_path, workers=2, cpus=1) as cluster:
        uri = cluster.client.upload(numbers()).uri
        done = cluster.train(spec_for(uri))
        running = wait_for_round(cluster, cluster.client.submit(spec_for(uri, rounds=ENDLESS)), 5)

        os.killpg(cluster.processes["serve"].pid, ending)  # The whole group, as on Ctrl-C.
        assert cluster.processes["serve"].wait() == 0
        assert cluster.all_processes() == []
        assert "Traceback" not in cluster.log("serve")

        cluster.start()
        assert cluster.client.job(done.id) == done
        assert booster_of(cluster, done).num_boosted_rounds() == 10
        resumed = wait_for_round(cluster, running, attempt=2)
        assert outcomes(resumed) == ["drained", None]
        assert resumed.attempts[1].start_round >= running.progress.done


def test_two_services_cannot_share_a_state_folder_or_a_port(embedded):
    assert "Choose another --state-dir" in embedded.run("serve", "--port", 0).stderr
    assert (
        "Choose another --host or --port"
        in embedded.run("serve", "--port", embedded.url.split(":")[-1]).stderr
    )


def test_only_fork_servers_and_their_children_load_xgboost(service):
    service.train(spec_for(put_frame(service, numbers())))
    for process in service.all_processes():
        has_it = any("libxgboost" in each.path for each in process.memory_maps())
        assert has_it == ("forkserver" in " ".join(process.cmdline()))
