"""What the ranks of predict and evaluate jobs share: each scores its own pieces of the input."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import xgboost

from boostyard_app.common import messages
from boostyard_workers.data.planning.pieces import PredictPlan
from boostyard_workers.data.rows import Rows
from boostyard_workers.data.sources.source_files import InputFiles
from boostyard_workers.engine.devices import device_of
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.ipc.worker_channel import WorkerChannel
from boostyard_workers.kinds import common


def score_share(
    config: ChildConfig,
    channel: WorkerChannel,
    sources: InputFiles,
    plan: PredictPlan,
    booster: xgboost.Booster,
    score_piece: Callable[[int], messages.OutputPart],
) -> None:
    """Score this rank's share of the pieces that earlier attempts did not finish.

    `score_piece` takes a piece's number, and stores its part. Rank 0 returns only once the database
    has recorded every rank's parts.
    """
    assignment, gpu = config.assignment, config.gpu
    if gpu:
        common.wait_for_gpu(config)
        common.require_gpu(device_of(booster), config)
    if assignment.is_restart and assignment.rank == 0:
        for file in plan.files:
            sources.check_unchanged(file)

    done = {part.number for part in assignment.parts_done}
    pending = [number for number in range(len(plan.pieces)) if number not in done]
    my_pieces = pending[assignment.rank :: assignment.ranks]
    loaded = messages.LoadedRank(
        number=assignment.rank,
        pid=os.getpid(),
        rows=sum(plan.pieces[number].rows for number in my_pieces),
        device=f"cuda:{gpu.number}" if gpu else "cpu",
    )
    channel.send(messages.Loaded(ranks=[loaded]))
    sources.fetch_small(filter(None, (plan.pieces[number].file for number in my_pieces)))
    config.scratch.mkdir(parents=True, exist_ok=True)
    for number in my_pieces:
        part = score_piece(number)
        # The input file may have been replaced while it was being read.
        if read_in_place := plan.pieces[number].file:
            sources.check_unchanged(read_in_place)
        channel.send(messages.PartDone(part=part))
    if assignment.rank == 0:
        channel.wait_for(lambda control: control.all_parts_done)


def read_ahead(batches: Iterator[Rows], config: ChildConfig) -> Iterator[Rows]:
    """Yield `batches`. On a GPU, another thread reads each while the one before it is scored.

    A rank without a GPU has no core to spare for that, because predicting uses all of them.
    """
    if not config.gpu:
        yield from batches
        return
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        reading = thread.submit(next, batches, None)
        while (rows := reading.result()) is not None:
            reading = thread.submit(next, batches, None)
            yield rows
