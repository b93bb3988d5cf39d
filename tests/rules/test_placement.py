"""Placement, held to its guarantees over random clusters and over simulated time."""

import itertools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from boostyard_app.rules.capacity import Node, Room, Shape, pack
from boostyard_app.rules.placement import Gang, Waiting, place

rooms = st.builds(Room, st.integers(1, 6), st.integers(0, 2), st.integers(4, 16))
clusters = st.lists(st.tuples(rooms, st.sampled_from(["3.2", "3.4"])), min_size=1, max_size=4).map(
    lambda offers: [Node(f"w{at}", room, version) for at, (room, version) in enumerate(offers)]
)


@st.composite
def shapes(draw):
    ranks = draw(st.integers(1, 5))
    return Shape(
        ranks=ranks,
        min_ranks=draw(st.sampled_from([ranks, ranks, 1, (ranks + 1) // 2])),
        cpus=draw(st.integers(1, 3)),
        gpus=draw(st.sampled_from([0, 0, 0, 1])),
        own_memory=draw(st.integers(1, 4)),
        shared_memory=draw(st.integers(0, 6)),
    )


arrivals = st.lists(st.tuples(shapes(), st.integers(0, 2), st.integers(1, 6)), max_size=25)


class Simulation:
    """Jobs run for some ticks. One that is asked to give way takes a tick to do so."""

    def __init__(self, nodes):
        self.nodes = {node.name: node for node in nodes}
        self.jobs, self.left, self.gangs = {}, {}, {}
        self.started = []

    def submit(self, shape, priority=0, ticks=1):
        job = Waiting(f"job{len(self.jobs)}", priority, len(self.jobs), shape)
        self.jobs[job.job_id], self.left[job.job_id] = job, ticks
        return job.job_id

    def fits(self, shape):
        return pack(
            shape, list(self.nodes.values()), {n: node.total for n, node in self.nodes.items()}
        )

    def tick(self):
        for job_id, gang in list(self.gangs.items()):
            self.left[job_id] -= 1
            if gang.leaving or not self.left[job_id]:
                del self.gangs[job_id]
        queue = [job for key, job in self.jobs.items() if self.left[key] and key not in self.gangs]
        decision = place(list(self.nodes.values()), list(self.gangs.values()), queue)

        answered = [*decision.reasons, *(start.job_id for start in decision.starts)]
        assert sorted(answered) == sorted(job.job_id for job in queue)
        for victim, winner in decision.preemptions.items():
            assert (-self.jobs[winner].priority, self.jobs[winner].seq) < (
                -self.jobs[victim].priority,
                self.jobs[victim].seq,
            )
            self.gangs[victim] = replace(self.gangs[victim], leaving=True)
        for start in decision.starts:
            self._start(start)
        for name, node in self.nodes.items():
            held = sum((gang.held.get(name, Room()) for gang in self.gangs.values()), Room())
            assert held.capped(node.total) == held, "overbooked"
        return decision

    def _start(self, start):
        job = self.jobs[start.job_id]
        assert job.shape.min_ranks <= len(start.workers) <= job.shape.ranks, "a partial gang"
        assert start.rank_room == job.shape.rank_room(len(start.workers))
        assert len({self.nodes[name].xgboost_version for name in start.workers}) == 1
        held = {}
        for name in start.workers:
            held[name] = held.get(name, Room()) + start.rank_room
        self.gangs[job.job_id] = Gang(job.job_id, job.priority, job.seq, held, start.backfilled)
        self.started.append(job.job_id)


@settings(max_examples=300)
@given(clusters, arrivals)
def test_every_job_that_could_fit_finishes_and_no_other_starts(nodes, jobs):
    simulation = Simulation(nodes)
    for job in jobs:
        simulation.submit(*job)
        simulation.tick()
    for _ in range(2 * sum(ticks + 1 for *_, ticks in jobs)):
        simulation.tick()

    for job_id, job in simulation.jobs.items():
        assert (simulation.left[job_id] == 0) == bool(simulation.fits(job.shape))


@settings(max_examples=300)
@given(
    clusters, st.lists(shapes(), max_size=4), shapes(), st.lists(shapes(), min_size=1, max_size=4)
)
def test_an_endless_stream_of_later_jobs_cannot_starve_an_earlier_one(nodes, earlier, shape, later):
    simulation = Simulation(nodes)
    for each in earlier:
        simulation.submit(each, ticks=3)
    job_id = simulation.submit(shape)
    for each in itertools.islice(itertools.cycle(later), 5 * len(earlier) + 3):
        simulation.submit(each, ticks=10**6)
        simulation.tick()

    assert (job_id in simulation.started) == bool(simulation.fits(shape))


@given(clusters, arrivals)
def test_a_job_that_can_never_fit_changes_nothing(nodes, jobs):
    plain, blocked = Simulation(nodes), Simulation(nodes)
    for simulation in (plain, blocked):
        giant = simulation.submit(
            Shape(99, 99, 1, 0, 1), priority=9, ticks=int(simulation is blocked)
        )
    for job in jobs:
        for simulation in (plain, blocked):
            simulation.submit(*job)
        expected, decision = plain.tick(), blocked.tick()
        assert (decision.starts, decision.preemptions) == (expected.starts, expected.preemptions)
        assert decision.reasons[giant].code == "exceeds_cluster"


def test_priority_goes_first_and_then_arrival():
    simulation = Simulation([Node("w", Room(1, 0, 9), "3.4")])
    ids = [simulation.submit(Shape(1, 1, 1, 0, 1), priority) for priority in (0, 5, 0, 5)]
    for _ in ids:
        simulation.tick()
    assert simulation.started == [ids[1], ids[3], ids[0], ids[2]]


def test_cpu_jobs_spare_the_gpu_workers():
    nodes = [Node("a-gpu", Room(16, 1, 99), "3.4"), Node("b-cpu", Room(2, 0, 99), "3.4")]
    (start,) = place(nodes, [], [Waiting("job", 0, 0, Shape(2, 2, 1, 0, 1))]).starts
    assert start.workers == ["b-cpu", "b-cpu"]
