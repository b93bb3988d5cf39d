"""Idle children give up a GPU's memory only when a new rank needs it."""

import os
from types import SimpleNamespace

import pytest

from boostyard.errors import BoostyardError
from boostyard_app.common.gpu_shares import units_of
from boostyard_app.common.messages import Assignment, Gpu, Phase
from boostyard_workers.ipc.child_config import ChildConfig
from boostyard_workers.kinds.common import require_gpu
from boostyard_workers.supervisor.idle_children import IdleChildren


def config_of(fraction, number=0):
    gpu = Gpu(number=number, uuid=f"GPU-{number}", memory_bytes=1) if fraction else None
    assignment = Assignment.model_construct(
        gpu=gpu and gpu.uuid,
        gpu_share=units_of(fraction) if 0 < fraction < 1 else None,
        phase=Phase.RUN,
        rank=0,
    )
    return ChildConfig.model_construct(assignment=assignment, gpu=gpu, worker="w")


@pytest.mark.parametrize(
    ("running", "killed"),
    [([0], []), ([0.25], []), ([0.25, 0.25], [2]), ([0.6], [2, 3]), ([1], [2, 3, 4])],
)
def test_only_the_children_in_the_way_are_killed_oldest_first(running, killed):
    idle, ended = IdleChildren(), []
    for at, last in enumerate([config_of(0), config_of(1, number=1), *[config_of(0.25)] * 3]):
        child = SimpleNamespace(
            pid=os.getpid(), kill=lambda at=at: ended.append(at), kill_and_wait=lambda _: None
        )
        idle.keep(child, last)
    configs = [config_of(fraction) for fraction in running]
    idle.make_room(configs[-1].gpu, configs, memory_bytes=1 << 50)
    assert ended == killed


@pytest.mark.parametrize(("fraction", "code"), [(0.5, "gpu_out_of_memory"), (1, "gpu_unavailable")])
def test_a_gpu_too_full_to_start_on_is_the_workers_fault_only_if_it_is_not_shared(fraction, code):
    with pytest.raises(BoostyardError) as raised:
        require_gpu("nothing (cudaErrorMemoryAllocation: out of memory)", config_of(fraction))
    assert raised.value.code == code
