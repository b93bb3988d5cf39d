"""The guarantees of `desired_workers`, checked against the real placement on random queues."""

from hypothesis import given, settings
from hypothesis import strategies as st

from boostyard_app.common.pools import WorkerSize
from boostyard_app.scheduling.capacity import UNLIMITED, CapacityIndex, GangRequest, ResourceSet
from boostyard_app.scheduling.desired_workers import BusyWorker, Load, WaitingGang, desired_workers
from boostyard_app.scheduling.free_resources import FreeResources
from boostyard_app.scheduling.placement import NEVER_FITS, PendingJob, place
from boostyard_app.scheduling.pools import Pool
from tests.app.scheduling.test_placement import gang_requests, share_of

SIZE = WorkerSize(cpus=4, memory=16, gpus=2, shares_gpus=True)
WHOLE_WORKER = GangRequest(1, 1, 4, 0, 1)
queues = st.lists(gang_requests().map(lambda each: each._replace(min_ranks=each.ranks)), max_size=8)
quick = settings(max_examples=50)


def count(pool, queue, busy=(), quota=None, copies=1):
    waiting = [WaitingGang("a", pool.name, request, copies) for request in queue]
    load = Load({pool.name: busy}, waiting, {"a": quota} if quota else {})
    return desired_workers([pool], load)[pool.name]


def placed_on(pool, workers, queue):
    jobs = [PendingJob(str(seq), "a", 0, seq, request) for seq, request in enumerate(queue)]
    return place(FreeResources.of_idle(pool.nodes(workers), {}), [], jobs, {})


def holds(pool, workers, request):
    return CapacityIndex(("", pool.resources) for _ in range(workers)).largest_gang(request)


@quick
@given(queues, st.integers(0, 3), st.integers(3, 8), st.integers(0, 10))
def test_the_count_is_within_the_limits_and_covers_busy_workers(queue, least, most, busy):
    pool = Pool("p", SIZE, least, most)
    queue = [request for request in queue if holds(pool, most, request)]
    desired = count(pool, queue, [BusyWorker(ResourceSet(1, 0, 4))] * busy)
    assert max(least, min(busy, most)) <= desired <= most
    assert queue or desired == max(least, min(busy, most))


@quick
@given(queues, st.integers(1, 8))
def test_on_the_desired_workers_the_first_job_starts_and_every_other_could(queue, most):
    pool = Pool("p", SIZE, 0, most)
    queue = [request for request in queue if holds(pool, most, request)]
    decision = placed_on(pool, count(pool, queue), queue)
    assert "0" not in decision.reasons
    assert not {reason.code for reason in decision.reasons.values()} & {*NEVER_FITS, "no_workers"}


@quick
@given(gang_requests(), st.integers(1, 6))
def test_equal_gangs_bring_just_the_workers_on_which_all_start(request, copies):
    pool, request = Pool("p", SIZE), request._replace(min_ranks=request.ranks)
    desired = count(pool, [request], copies=copies)
    assert desired == count(pool, [request] * copies)
    assert len(placed_on(pool, desired, [request] * copies).starts) == copies
    assert len(placed_on(pool, desired - 1, [request] * copies).starts) < copies


@quick
@given(st.integers(4, 40), st.integers(1, 12))
def test_the_workers_have_no_more_cpus_than_the_quota(cpus, jobs):
    quota = ResourceSet(cpus, UNLIMITED, UNLIMITED)
    assert count(Pool("p", SIZE), [WHOLE_WORKER] * jobs, quota=quota) == min(jobs, cpus // 4)


def test_a_gang_that_the_maximum_has_no_room_for_brings_only_what_it_needs_alone():
    gang, full = WHOLE_WORKER._replace(ranks=3, min_ranks=3), BusyWorker(ResourceSet())
    assert [count(Pool("p", SIZE, 0, most), [gang], [full] * 2) for most in (4, 5)] == [3, 5]


def test_shares_are_packed_onto_devices():
    assert count(Pool("p", SIZE), [share_of(0.6)] * 4) == 2
    assert count(Pool("p", SIZE), [share_of(0.5)] * 4) == 1
