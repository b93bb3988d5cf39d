"""Reading the work that runs and waits, from which `desired_workers` counts each pool's workers."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sqlalchemy import Text, cast, func, select
from sqlalchemy.orm import Session

from boostyard.views import JobState
from boostyard_app.common.messages import Phase
from boostyard_app.db.tables import Job, Sweep
from boostyard_app.scheduling import gang_requests, waiting_jobs
from boostyard_app.scheduling.capacity import GangRequest
from boostyard_app.scheduling.desired_workers import BusyWorker, Load, WaitingGang
from boostyard_app.scheduling.free_resources import Allocation
from boostyard_app.scheduling.pools import home_of_unsized
from boostyard_app.scheduling.snapshot import Snapshot, reserved_in

_SWEEPS = (
    select(
        Job.id,
        Job.project,
        Job.priority,
        Job.seq,
        Job.pool,
        func.coalesce(cast(Sweep.trial_demand, Text), cast(Job.demand, Text)).label("demand"),
        func.coalesce(Sweep.wanted_jobs, 1).label("wanted_jobs"),
    )
    .join(Sweep)
    .where(Job.state.in_((JobState.QUEUED, JobState.RUNNING)))
)


class LoadSnapshot:
    """The cluster's work at one moment. Only the constructor needs the transaction."""

    def __init__(self, session: Session) -> None:
        self.cluster = Snapshot(session, waiting_jobs.queued(session))
        self._unprepared = waiting_jobs.unprepared_groups(session)
        self._sweeps = session.execute(_SWEEPS).all()
        # The job of an attempt that has ended is finished, or is counted in the queue.
        self._running = [row for row in self.cluster.reservations if not row.has_ended]

    def load(self) -> Load:
        cluster = self.cluster
        free = cluster.idle.without(
            Allocation(row.project, {row.worker: reserved_in(row)}) for row in self._running
        )
        preparing = Counter(row.worker for row in self._running if row.phase is Phase.PREPARE)
        busy = defaultdict(list)
        busy_names = {row.worker for row in self._running}
        for name in sorted(busy_names & cluster.workers.keys()):
            worker = cluster.workers[name]
            has_slot = preparing[name] < worker.prepare_slots
            busy[worker.pool].append(BusyWorker(free.on_workers[name], has_slot))
        # An autoscaler no longer counts a worker that it has told to shut down.
        staying = [each for each in cluster.alive_workers if not each.leaving]
        gpus_in = {pool.name: pool.size.gpus for pool in cluster.pools}
        lack_gpus = {
            name for name, each in cluster.workers.items() if len(each.gpus) < gpus_in[each.pool]
        }
        faulty = (cluster.avoided | lack_gpus) - busy_names
        return Load(
            busy=busy,
            waiting=[*self._moving_ranks(), *self._queue()],
            free_quotas=free.in_quotas,
            needed_to_prepare=set(self._pools_to_prepare_in()),
            unusable=Counter(each.pool for each in staying if each.draining or each.name in faulty),
        )

    def _moving_ranks(self) -> Iterator[WaitingGang]:
        """Yield what is checkpointing on draining workers, because it will soon need others."""
        pools = {pool.name for pool in self.cluster.pools}
        draining = {each.name: each.pool for each in self.cluster.alive_workers if each.draining}
        for row in self._running:
            if (pool := draining.get(row.worker, "")) in pools:
                held = GangRequest(1, 1, int(row.cpus), row.gpus, int(row.memory_bytes))
                yield WaitingGang(None, pool, held._replace(gpu_share=row.gpu_share or 0))

    def _queue(self) -> list[WaitingGang]:
        """Return the queued jobs and those that sweeps have yet to launch, in the queue's order."""
        home_from, quota_of = (
            gang_requests.cached_homes(self.cluster.pools),
            self.cluster.idle.quota_of,
        )
        training = {row.job_id: row.parent_id for row in self._running if row.phase is Phase.RUN}
        launched = Counter(training.values())
        gangs, stuck_sweeps = [], set()
        for row in self.cluster.queued:
            _, project, priority, seq, _, _, _, pool, parent_id, demand, earlier, _, finalize = row
            launched[parent_id] += 1
            if home := home_from(pool, demand, earlier, finalize, quota_of(project)):
                gangs.append((-priority, seq, WaitingGang(project, home.pool.name, home.request)))
            else:
                stuck_sweeps.add(parent_id)
        for sweep in self._sweeps:
            # A sweep that waits for a job which could never fit would keep idle workers for ever.
            if sweep.id in stuck_sweeps:
                continue
            home = home_from(sweep.pool, sweep.demand, None, False, quota_of(sweep.project))
            if home and (copies := sweep.wanted_jobs - launched[sweep.id]) > 0:
                gang = WaitingGang(sweep.project, home.pool.name, home.request, copies)
                gangs.append((-sweep.priority, sweep.seq, gang))
        return [gang for _, _, gang in sorted(gangs)]

    def _pools_to_prepare_in(self) -> Iterator[str]:
        preparing = Counter(row.project for row in self._running if row.phase is Phase.PREPARE)
        for project, named, needs_gpu in self._unprepared:
            quota = self.cluster.idle.quota_of(project)
            # No quota limits preparing, but a pool need not grow for more jobs than could then run.
            if preparing[project] < max(1, quota.cpus):
                pool = home_of_unsized(self.cluster.pools, named, needs_gpu and quota.gpus > 0)
                if pool:
                    yield pool.name
