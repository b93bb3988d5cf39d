"""The guarantees of `place`, checked on random clusters over simulated time."""

import itertools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from boostyard_app.scheduling.capacity import UNLIMITED, GangRequest, Node, ResourceSet
from boostyard_app.scheduling.free_resources import Allocation, FreeResources
from boostyard_app.scheduling.placement import PendingJob, RunningGang, place

resource_sets = st.builds(ResourceSet, st.integers(1, 6), st.integers(0, 2), st.integers(4, 16))
clusters = st.lists(
    st.tuples(resource_sets, st.sampled_from(["3.2", "3.4"])), min_size=1, max_size=4
).map(
    lambda workers: [
        Node(f"w{at}", resources, version) for at, (resources, version) in enumerate(workers)
    ]
)


@st.composite
def gang_requests(draw):
    ranks = draw(st.integers(1, 5))
    return GangRequest(
        ranks=ranks,
        min_ranks=draw(st.sampled_from([ranks, ranks, 1, (ranks + 1) // 2])),
        cpus=draw(st.integers(1, 3)),
        gpus=draw(st.sampled_from([0, 0, 0, 1])),
        fixed_memory=draw(st.integers(1, 4)),
        divided_memory=draw(st.integers(0, 6)),
    )


projects = st.sampled_from("abc")
arrivals = st.lists(
    st.tuples(gang_requests(), st.integers(0, 2), st.integers(1, 6), projects), max_size=25
)
quotas = st.dictionaries(
    projects, st.builds(ResourceSet, st.integers(0, 8), st.integers(0, 2), st.just(UNLIMITED))
)
ONE_CPU = GangRequest(1, 1, 1, 0, 1)


class Simulation:
    """A cluster that calls `place` once a tick, and asserts the invariants of each decision.

    A job runs for a given number of ticks, and `left` holds how many remain. A pre-empted gang
    takes one tick to exit.
    """

    def __init__(self, nodes, quotas=None):
        self.idle, self.last_started = FreeResources.of_idle(nodes, quotas or {}), {}
        self.nodes = {node.name: node for node in nodes}
        self.jobs, self.left, self.gangs = {}, {}, {}
        self.started = []

    def submit(self, request, priority=0, ticks=1, project="a"):
        job = PendingJob(f"job{len(self.jobs)}", project, priority, len(self.jobs), request)
        self.jobs[job.job_id], self.left[job.job_id] = job, ticks
        return job.job_id

    def fits(self, job_id):
        """Return whether the job would fit in the idle cluster, within its project's quota."""
        return bool(self.idle.fit(self.jobs[job_id].project, self.jobs[job_id].request))

    def tick(self):
        for job_id, gang in list(self.gangs.items()):
            self.left[job_id] -= 1
            if gang.leaving or not self.left[job_id]:
                del self.gangs[job_id]
        queue = [job for key, job in self.jobs.items() if self.left[key] and key not in self.gangs]
        decision = place(self.idle, list(self.gangs.values()), queue, self.last_started)

        answered = [*decision.reasons, *(start.job_id for start in decision.starts)]
        assert sorted(answered) == sorted(job.job_id for job in queue)
        for victim, winner in decision.preemptions.items():
            first, second = self.jobs[winner], self.jobs[victim]
            assert first.priority >= second.priority
            if first.project == second.project:
                assert (-first.priority, first.seq) < (-second.priority, second.seq)
            self.gangs[victim] = replace(self.gangs[victim], leaving=True)
        for start in decision.starts:
            self._start(start)
        allocations = [gang.allocation for gang in self.gangs.values()]
        for name, node in self.nodes.items():
            held = sum(
                (each.by_worker.get(name, ResourceSet()) for each in allocations), ResourceSet()
            )
            assert held.capped(node.total) == held, "overbooked"
        for project, quota in self.idle.in_quotas.items():
            held = sum(
                (each.total for each in allocations if each.project == project), ResourceSet()
            )
            assert held.capped(quota) == held, "over its quota"
        return decision

    def _start(self, start):
        job = self.jobs[start.job_id]
        assert job.request.min_ranks <= len(start.workers) <= job.request.ranks, "a partial gang"
        assert start.rank_resources == job.request.rank_resources(len(start.workers))
        assert len({self.nodes[name].xgboost_version for name in start.workers}) == 1
        held = {}
        for name in start.workers:
            held[name] = held.get(name, ResourceSet()) + start.rank_resources
        self.gangs[job.job_id] = RunningGang(
            job.job_id, job.priority, job.seq, Allocation(job.project, held), start.backfilled_past
        )
        self.last_started[job.project] = len(self.started) + 1
        self.started.append(job.job_id)


@settings(max_examples=300)
@given(clusters, quotas, arrivals)
def test_every_job_that_could_fit_finishes_and_no_other_starts(nodes, quotas, jobs):
    simulation = Simulation(nodes, quotas)
    for job in jobs:
        simulation.submit(*job)
        simulation.tick()
    for _ in range(2 * sum(ticks + 1 for *_, ticks, _ in jobs)):
        simulation.tick()

    for job_id in simulation.jobs:
        assert (simulation.left[job_id] == 0) == simulation.fits(job_id)


@settings(max_examples=300)
@given(
    clusters,
    quotas,
    st.lists(gang_requests(), max_size=4),
    gang_requests(),
    st.lists(gang_requests(), min_size=1, max_size=4),
)
def test_an_endless_stream_of_later_jobs_cannot_starve_an_earlier_one(
    nodes, quotas, earlier, request, later
):
    simulation = Simulation(nodes, quotas)
    for each in earlier:
        simulation.submit(each, ticks=3)
    job_id = simulation.submit(request)
    for each in itertools.islice(itertools.cycle(later), 5 * len(earlier) + 3):
        simulation.submit(each, ticks=10**6)
        simulation.tick()

    assert (job_id in simulation.started) == simulation.fits(job_id)


@given(clusters, arrivals)
def test_a_job_that_can_never_fit_changes_nothing(nodes, jobs):
    plain, blocked = Simulation(nodes), Simulation(nodes)
    for simulation in (plain, blocked):
        giant = simulation.submit(
            GangRequest(99, 99, 1, 0, 1), priority=9, ticks=int(simulation is blocked)
        )
    for job in jobs:
        for simulation in (plain, blocked):
            simulation.submit(*job)
        expected, decision = plain.tick(), blocked.tick()
        assert (decision.starts, decision.preemptions) == (expected.starts, expected.preemptions)
        assert decision.reasons[giant].code == "exceeds_cluster"


def test_jobs_start_in_order_of_priority_and_then_arrival():
    simulation = Simulation([Node("w", ResourceSet(1, 0, 9), "3.4")])
    ids = [simulation.submit(GangRequest(1, 1, 1, 0, 1), priority) for priority in (0, 5, 0, 5)]
    for _ in ids:
        simulation.tick()
    assert simulation.started == [ids[1], ids[3], ids[0], ids[2]]


def test_projects_of_equal_priority_share_the_cluster_whoever_came_first():
    simulation = Simulation([Node("w", ResourceSet(6, 0, 99), "3.4")])
    for project in "a" * 20 + "b" * 20 + "c" * 2:
        simulation.submit(ONE_CPU, project=project)
    simulation.tick()
    assert sorted(gang.allocation.project for gang in simulation.gangs.values()) == list("aabbcc")


def test_projects_take_turns_where_one_job_fills_the_cluster():
    simulation = Simulation([Node("w", ResourceSet(1, 0, 99), "3.4")])
    for project in "aaabbb":
        simulation.submit(ONE_CPU, project=project)
    for _ in range(6):
        simulation.tick()
    assert "".join(simulation.jobs[each].project for each in simulation.started) == "ababab"


def test_small_jobs_of_another_project_cannot_starve_a_big_one():
    simulation = Simulation([Node("w", ResourceSet(4, 0, 99), "3.4")])
    for ticks in (2, 3, 4, 5, *[10**6] * 20):
        simulation.submit(ONE_CPU, ticks=ticks)
    simulation.tick()
    big = simulation.submit(GangRequest(4, 4, 1, 0, 1), project="b")
    for _ in range(7):
        simulation.tick()
    assert big in simulation.started


def test_a_job_waiting_for_quota_preempts_only_within_its_own_project():
    simulation = Simulation(
        [Node("w", ResourceSet(4, 0, 99), "3.4")], {"a": ResourceSet(1, 0, UNLIMITED)}
    )
    own, _ = (simulation.submit(ONE_CPU, ticks=9, project=project) for project in "ab")
    simulation.tick()
    urgent = simulation.submit(ONE_CPU, priority=1)
    assert simulation.tick().preemptions == {own: urgent}


def test_cpu_jobs_prefer_workers_without_gpus():
    nodes = [
        Node("a-gpu", ResourceSet(16, 1, 99), "3.4"),
        Node("b-cpu", ResourceSet(2, 0, 99), "3.4"),
    ]
    (start,) = place(
        FreeResources.of_idle(nodes, {}),
        [],
        [PendingJob("job", "a", 0, 0, GangRequest(2, 2, 1, 0, 1))],
        {},
    ).starts
    assert start.workers == ["b-cpu", "b-cpu"]
