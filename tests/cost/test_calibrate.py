"""The microbenchmarks are sound kernels, and calibration gives a profile that row ops then use."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import cli
from credit_numba.cost import devices
from credit_numba.cost import microbenchmarks as kernels
from credit_numba.cost.microbenchmarks import BATCH, THREADS
from credit_numba.cost.profile_file import load
from credit_numba.gpu import driver
from credit_numba.gpu.device import open_device

STEPS = 3


def witness(launch, *arguments):
    """What the kernel's loads added up to."""
    cycles = np.zeros(2, np.int64)
    launch(*arguments, STEPS, cycles)
    assert cycles[0] > 0
    return cycles[1]


@pytest.mark.parametrize("remote", [False, True])
def test_shared_memory(backend, assembled, remote):
    results = [witness(kernel[1 + remote, THREADS]) for kernel in kernels.shared_memory(remote)]
    assert results == [33 * STEPS, 4 * BATCH * STEPS, STEPS - 1]


def test_synchronisation(backend, assembled):
    assert witness(kernels.store_visibility[2, 1]) == 0
    assert witness(kernels.barriers(1)[1, 64]) == witness(kernels.barriers(4)[4, 64]) == 0
    assert witness(kernels.exchanges(4)[4, 64]) == 1


def test_device_memory(backend, assembled):
    source, target = np.zeros((2, 512), np.float32)
    kernels.write_memory[4, 32](source)
    kernels.copy_memory[4, 32](source, target)
    np.testing.assert_array_equal(target, np.arange(512) // 4)
    assert witness(kernels.read_memory[2, 32], source, 511) == STEPS * 4 * (0 + 32 + 64 + 96)
    assert witness(kernels.memory_latency[1, 1], np.arange(2, 20, dtype=np.uint32), 5) == 5 + 2 * STEPS


def test_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(driver, "device_count", lambda: 0)
    assert cli.main(["calibrate"]) == 1
    assert "needs a CUDA GPU" in capsys.readouterr().err


@pytest.mark.gpu
def test_a_calibration_is_saved_and_then_used(request, capsys):
    request.addfinalizer(devices.for_gpu.cache_clear)
    path = devices.saved_path(open_device(0).name)
    request.addfinalizer(lambda: path.unlink(missing_ok=True))
    assert cli.main(["calibrate"]) == 0
    assert str(path) in capsys.readouterr().out
    profile = load(path)
    assert profile.limits == open_device(0).limits
    devices.for_gpu.cache_clear()
    assert str(path) in str(credit.rowwise(lambda x: x - x.max()).explain(np.ones((2, 8), np.float32)))
