"""Per-project quotas, fair share, data roots and usage accounting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clusters import Production
from tests.support.jobs import ENDLESS, wait_for_reason, wait_for_round
from tests.support.tables import numbers, put_frame, spec_for, tune_spec
from tests.support.teams import FIRST_KEY, new_member


def test_a_cpu_quota_holds_jobs_back_until_it_is_raised(closed):
    team, other = new_member(closed), new_member(closed)
    closed.client.put_project(team.key.project, quotas={"cpus": 1})
    spec = team.small_spec()
    blocker = wait_for_round(team, team.client.submit(spec | {"num_boost_round": ENDLESS}))
    behind = wait_for_reason(team, team.client.submit(spec), "waiting_for_quota")
    too_big = wait_for_reason(team, team.client.submit(team.small_spec(ranks=2)), "exceeds_quota")
    other.client.wait(other.client.submit(other.small_spec()).id)
    usage = team.client.project(team.key.project).usage
    assert (usage.cpus, usage.queued_jobs) == (1, 2)

    closed.client.put_project(team.key.project, quotas={"cpus": 3})
    for job in (behind, too_big):
        team.client.wait(job.id)
    team.client.cancel(blocker.id)


def test_automatic_sizing_and_sweeps_keep_within_the_quota(closed):
    team = new_member(closed)
    closed.client.put_project(team.key.project, quotas={"cpus": 1, "queued_jobs": 1})
    data = {"validation_fraction": 0.2}
    train = spec_for(put_frame(closed, numbers(60_000)), rounds=2, data=data) | {"resources": {}}
    sweep = team.client.wait(team.client.submit(tune_spec(train, trials=2)).id)

    later, earlier = team.client.jobs(parent_id=sweep.id)
    assert earlier.resources.cpus_per_rank == 1
    assert earlier.finished_at <= later.started_at
    spent = earlier.usage.cpu_seconds + later.usage.cpu_seconds
    assert sweep.usage.cpu_seconds == pytest.approx(spent, abs=0.01)
    assert [job.id for job in team.client.jobs(top_level=True)] == [sweep.id]


@pytest.mark.slow
def test_racing_submissions_cannot_overfill_the_queue(tmp_path, postgres, redis, s3):
    with Production(tmp_path, postgres, redis, s3, workers=0, first_key=FIRST_KEY) as cluster:
        team = new_member(cluster)
        cluster.client.put_project(team.key.project, quotas={"queued_jobs": 3})
        spec = team.small_spec()
        first = team.client.submit(spec, idempotency_key="first")
        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(lambda _: team.http.post("/v1/jobs", json=spec), range(12)))

        assert sorted(answer.status_code for answer in answers) == [202] * 2 + [429] * 10
        assert all(each.headers["retry-after"] for each in answers if each.status_code == 429)
        assert team.client.submit(spec, idempotency_key="first").id == first.id
        team.client.cancel(first.id)
        assert team.http.post("/v1/jobs", json=spec).status_code == 202


def test_a_priority_over_the_ceiling_is_refused(closed):
    team = new_member(closed)
    closed.client.put_project(team.key.project, quotas={"max_priority": 5})
    refused = team.http.post("/v1/jobs", json=team.small_spec(priority=6)).json()
    assert (refused["code"], refused["errors"][0]["field"]) == ("priority_too_high", "priority")
    assert "may have a priority of at most 5." in refused["errors"][0]["message"]
    assert team.client.submit(team.small_spec(priority=5)).spec["priority"] == 5


def test_queued_jobs_of_two_projects_start_alternately(closed):
    first, second = new_member(closed), new_member(closed)
    blocker = wait_for_round(first, first.client.submit(first.small_spec(ranks=4, rounds=ENDLESS)))
    whole_cluster = {"cpus_per_rank": 4}
    jobs = [
        (team, team.client.submit(team.small_spec(rounds=1, resources=whole_cluster)))
        for team in (first, first, second, second)
    ]
    for team, job in jobs:
        wait_for_reason(team, job, "waiting_for_resources")
    first.client.cancel(blocker.id)

    ended = sorted((team.client.wait(job.id) for team, job in jobs), key=lambda job: job.started_at)
    assert [job.project for job in ended] == [second.key.project, first.key.project] * 2


def test_a_project_can_read_only_its_own_data_roots(closed):
    team = new_member(closed)
    own = closed.data_root / team.key.project
    own.mkdir()
    numbers(200).to_parquet(own / "rows.parquet")
    project = closed.client.put_project(team.key.project, data_roots=[str(own)])

    assert project.data_roots == [own.as_uri()]
    team.client.wait(team.client.submit(spec_for(own.as_uri(), ranks=1)).id)
    elsewhere = team.http.post("/v1/jobs", json=spec_for(put_frame(closed, numbers(200))))
    assert elsewhere.json()["code"] == "data_not_allowed"
    relative = closed.http.put(f"/v1/projects/{project.name}", json={"data_roots": ["data"]})
    assert relative.status_code == 422


def test_usage_counts_reserved_cpus_and_is_kept_after_the_job_is_deleted(closed):
    team = new_member(closed)
    job = team.client.wait(team.client.submit(team.small_spec(ranks=2)).id)
    (attempt,) = job.attempts
    seconds = (attempt.ended_at - attempt.started_at).total_seconds()
    assert job.usage.cpu_seconds == pytest.approx(2 * seconds, abs=0.002)

    team.client.delete(job.id)
    assert team.client.project(job.project).usage.cpu_seconds == job.usage.cpu_seconds
