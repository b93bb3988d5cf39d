"""Training across three simulated hosts, each with its own address, scratch folder and clock."""

import subprocess

import pytest

from tests.support.clusters import Production
from tests.support.faults import assert_matches_reference
from tests.support.jobs import failure_of, wait_for_round
from tests.support.networks import Network
from tests.support.servers import S3, Postgres, Redis, find_program
from tests.support.tables import mixed, spec_for
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CLOCK_OFFSETS = {"h1": "-10m", "h2": "+0", "h3": "+10m"}


def skewed_clock(offset, folder):
    """Return the environment variables that shift a process's wall clock by `offset`."""
    # `time.sleep` is replaced because it fails under Debian's libfaketime, which shifts its
    # deadline on the monotonic clock.
    patch = "import threading, time\ntime.sleep = lambda seconds: threading.Event().wait(seconds)\n"
    (folder / "sitecustomize.py").write_text(patch)
    faketime = find_program("faketime", "apt-get install faketime")
    command = [faketime, "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    library = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return {
        "LD_PRELOAD": library,
        "PYTHONPATH": str(folder),
        "FAKETIME": offset,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        Network() as network,
        Postgres(network.address) as postgres,
        Redis(network.address) as redis,
        S3(network.address) as s3,
        Production(
            tmp_path_factory.mktemp("hosts"), postgres, redis, s3, workers=0, cpus=1
        ) as cluster,
    ):
        cluster.hosts = {name: network.add_host() for name in CLOCK_OFFSETS}
        for name, host in cluster.hosts.items():
            cluster.spawn_worker(
                name,
                prefix=host.prefix,
                environment=skewed_clock(CLOCK_OFFSETS[name], cluster.folder),
            )
        for name in cluster.hosts:
            cluster.wait_for_log(name, "worker ready")
        yield cluster


@pytest.fixture(scope="module")
def spec(cluster):
    uri = cluster.client.upload(mixed()).uri
    return spec_for(
        uri,
        ranks=3,
        rounds=400,
        params={"max_depth": 3, "colsample_bytree": 0.8},
        checkpoint={"every_rounds": 20},
        resources={"min_ranks": 2},
    )


def test_a_host_is_cut_off_mid_run_and_rejoins(cluster, spec):
    addresses = {name: worker.host for name, worker in cluster.alive_workers().items()}
    assert addresses == {name: host.address for name, host in cluster.hosts.items()}
    minutes = {cluster.log(name)[:16] for name in cluster.hosts}
    assert len(minutes) == 3, "the clocks should differ"
    reference = cluster.train(spec)
    assert [rank.worker for rank in reference.attempts[0].ranks] == ["h1", "h2", "h3"]

    job = wait_for_round(cluster, cluster.client.submit(spec), 50)
    cluster.hosts["h1"].cut_off()
    job = cluster.client.wait(job.id, timeout=200)
    assert [rank.worker for rank in job.attempts[1].ranks] == ["h2", "h3"]
    assert job.attempts[1].start_round >= 20
    cluster.hosts["h1"].reconnect()

    until(lambda: "h1" in cluster.alive_workers(), "the host has rejoined")
    assert_matches_reference(cluster, job, reference, ["worker_lost", "succeeded"])
    again = cluster.train(spec | {"num_boost_round": 5})
    assert len(again.attempts[0].ranks) == 3


def test_the_error_names_an_advertised_address_that_peers_cannot_reach(cluster, spec):
    cluster.processes["h1"].terminate()
    cluster.processes["h1"].wait()
    cluster.start_worker("h1", "--advertise-host", "127.0.0.1", prefix=cluster.hosts["h1"].prefix)

    message = failure_of(cluster, spec | {"max_restarts": 0}).error.message
    assert "the tracker on worker 'h1', at 127.0.0.1" in message
    assert "--advertise-host" in message


@pytest.mark.parametrize("address", ["198.19.0.1", "0.0.0.0"])
def test_an_address_that_is_not_the_workers_own_is_refused_at_start(embedded, address):
    refused = embedded.run("worker", "--name", "odd", "--advertise-host", address)
    assert refused.returncode == 1
    assert f"Worker 'odd' cannot advertise {address}" in refused.stderr
