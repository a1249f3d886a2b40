"""Only our own kernels may start before a row kernel's last store: others may read before they wait."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops
from credit_numba.sim.scheduling.thread import SimThread

X, TARGET = np.ones((2, 64), np.float32), np.arange(2)
ONE_BLOCK = credit.Schedule(cluster=1, threads=32)


@pytest.mark.parametrize(
    ("call", "early_launches"),
    [
        (lambda: ops.softmax(X, schedule=ONE_BLOCK), 0),
        (lambda: ops.softmax(X, schedule=credit.Schedule(threads=32, split=2)), 2),
        (lambda: ops.cross_entropy(X, TARGET, reduction="none", schedule=ONE_BLOCK), 0),
        (lambda: ops.cross_entropy(X, TARGET, reduction="sum", schedule=ONE_BLOCK), 1),
    ],
)
def test_the_last_launch_of_a_call_lets_nothing_start_early(monkeypatch, call, early_launches):
    launches, trigger = set(), SimThread.let_next_kernel_start

    def noted(thread):
        launches.add(thread.block.kernel)
        trigger(thread)

    monkeypatch.setattr(SimThread, "let_next_kernel_start", noted)
    with credit.simulate():
        call()
    assert len(launches) == early_launches
