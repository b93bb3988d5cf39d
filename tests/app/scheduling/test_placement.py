"""The guarantees of `place`, checked on random clusters over simulated time."""

import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from boostyard_app.common.gpu_shares import GPU_UNITS, units_of
from boostyard_app.scheduling.capacity import UNLIMITED, GangRequest, Node, ResourceSet
from boostyard_app.scheduling.free_resources import Allocation, FreeResources
from boostyard_app.scheduling.placement import PendingJob, RunningGang, place

resource_sets = st.builds(
    ResourceSet, st.integers(1, 6), st.integers(0, 2), st.integers(4, 16), st.just(())
)
clusters = st.lists(
    st.tuples(resource_sets, st.sampled_from(["3.2", "3.4"])), min_size=1, max_size=4
).map(
    lambda workers: [
        Node(f"w{at}", resources, version) for at, (resources, version) in enumerate(workers)
    ]
)


def share_of(fraction, cpus=1, memory=1):
    return GangRequest(1, 1, cpus, 1, memory, gpu_share=units_of(fraction))


share_requests = st.builds(
    share_of,
    st.sampled_from([0.1, 0.25, 1 / 3, 0.5, 0.6, 0.9]),
    st.integers(1, 2),
    st.integers(1, 3),
)


def gang_requests():
    return whole_requests() | whole_requests() | share_requests


@st.composite
def whole_requests(draw):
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
gpu_clusters = st.lists(
    st.tuples(st.integers(2, 12), st.integers(1, 3)), min_size=1, max_size=2
).map(
    lambda sizes: [Node(f"w{at}", ResourceSet(*size, 30), "3.4") for at, size in enumerate(sizes)]
)
gpu_requests = share_requests | st.integers(1, 3).map(
    lambda ranks: GangRequest(ranks, ranks, 1, 1, 1)
)
gpu_arrivals = st.lists(
    st.lists(st.tuples(gpu_requests, st.integers(0, 2), st.integers(1, 6), projects), max_size=5),
    max_size=8,
)
quotas = st.dictionaries(
    projects,
    st.builds(ResourceSet, st.integers(0, 8), st.integers(0, 2), st.just(UNLIMITED), st.just(())),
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
        self.devices = {}
        """By job id: a (worker, GPU number, units) for each of the job's ranks that has a GPU."""
        self._numbers = {}
        """The number of the GPU that each share's device name stands for."""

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
        for units in self.gpu_use().values():
            assert units <= GPU_UNITS, "an overbooked GPU"
        allocations = [gang.allocation for gang in self.gangs.values()]
        for name, node in self.nodes.items():
            held = sum(
                (each.by_worker.get(name, ResourceSet()) for each in allocations), ResourceSet()
            )
            assert held.cpus <= node.total.cpus and held.memory <= node.total.memory, "overbooked"
        for project, quota in self.idle.in_quotas.items():
            held = sum(
                (each.total for each in allocations if each.project == project), ResourceSet()
            )
            assert held.cpus <= quota.cpus and held.gpu_units <= quota.gpu_units, "over its quota"
        return decision

    def gpu_use(self):
        """Return the reserved units by (worker, GPU number), without the scheduler's arithmetic."""
        use = Counter()
        for job_id in self.gangs:
            for worker, number, units in self.devices[job_id]:
                use[worker, number] += units
        return use

    def _take_gpu(self, job_id, worker, rank):
        """Give the rank a GPU, as `DevicePicker` would, and return what the rank reserves."""
        device, units = rank.shares[0] if rank.shares else (job_id, GPU_UNITS)
        if device == job_id:
            use = self.gpu_use()
            free = [each for each in range(self.nodes[worker].total.gpus) if not use[worker, each]]
            assert free, "no whole GPU is free"
            number = self._numbers[worker, device] = free[0]
        else:
            number = self._numbers[worker, device]
        self.devices[job_id].append((worker, number, units))
        self._numbers[worker, f"GPU-{number}"] = number
        return rank._replace(shares=((f"GPU-{number}", units),)) if rank.shares else rank

    def _start(self, start):
        job = self.jobs[start.job_id]
        assert job.request.min_ranks <= len(start.workers) <= job.request.ranks, "a partial gang"
        assert start.rank_resources.pooled() == job.request.rank_resources(len(start.workers))
        assert len({self.nodes[name].xgboost_version for name in start.workers}) == 1
        held, self.devices[job.job_id] = {}, []
        self.gangs[job.job_id] = RunningGang(
            job.job_id, job.priority, job.seq, Allocation(job.project, held), start.backfilled_past
        )
        for name in start.workers:
            rank = start.rank_resources
            rank = self._take_gpu(job.job_id, name, rank) if job.request.gpus else rank
            held[name] = held.get(name, ResourceSet()) + rank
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


@settings(max_examples=300)
@given(gpu_clusters, quotas, gpu_arrivals)
def test_shares_and_gangs_never_overbook_a_gpu_and_all_finish(nodes, quotas, batches):
    simulation = Simulation(nodes, quotas)
    for batch in batches:
        for job in batch:
            simulation.submit(*job)
        simulation.tick()
    for _ in range(2 * sum(ticks + 1 for ticks in simulation.left.values())):
        simulation.tick()

    for job_id in simulation.jobs:
        assert (simulation.left[job_id] == 0) == simulation.fits(job_id)


@given(gpu_clusters, st.lists(share_requests, min_size=1, max_size=4), gpu_requests)
def test_a_stream_of_shares_cannot_starve_an_earlier_job(nodes, shares, request):
    simulation = Simulation(nodes)
    for ticks, each in enumerate(shares, start=2):
        simulation.submit(each, ticks=ticks)
    job_id = simulation.submit(request)
    for each in itertools.islice(itertools.cycle(shares), 25):
        simulation.submit(each, ticks=10**6)
        simulation.tick()

    assert (job_id in simulation.started) == simulation.fits(job_id)


@given(st.integers(2, 100))
def test_exactly_n_shares_of_one_nth_fit_on_a_gpu(count):
    simulation = Simulation([Node("w", ResourceSet(999, 1, 999), "3.4")])
    for _ in range(count + 1):
        simulation.submit(share_of(1 / count))
    assert len(simulation.tick().starts) == count


def test_shares_fill_the_fullest_gpu_of_any_worker_before_they_break_up_another():
    versions = {"a": "3.2", "b": "3.4"}
    simulation = Simulation([Node(name, ResourceSet(9, 1, 9), versions[name]) for name in "ab"])
    for fraction, ticks in ((0.6, 1), (0.7, 9), (0.3, 9), (0.4, 1)):
        simulation.submit(share_of(fraction), ticks=ticks)
    assert [start.workers for start in simulation.tick().starts] == [["a"], ["b"], ["b"], ["a"]]


def test_fair_share_counts_fractions():
    simulation = Simulation([Node("w", ResourceSet(999, 1, 99), "3.4")])
    for project, fraction in [("a", 0.25)] * 9 + [("b", 0.125)] * 9:
        simulation.submit(share_of(fraction), project=project)
    simulation.tick()
    assert sorted(gang.allocation.project for gang in simulation.gangs.values()) == list("aabbbb")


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
