"""Forks, threads that compile, and long runs."""

import collections
import concurrent.futures
import gc
import itertools
import mmap
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch.launch_cache import shortcuts
from tests.cases.forms import FORMS
from tests.cases.on_device import DEVICE, check_every_row, repeated
from tests.support import fake_driver
from tests.support.autograd import torch
from tests.support.compare import BFLOAT16

THREADS, CALLS, WARM_UP = 4, 100_000, 32_000
IMPORTS = """
import threading
from cuda.bindings import driver

calls = []
for name in dir(driver):
    if name.startswith("cu") and name[2].isupper():
        setattr(driver, name, lambda *arguments, name=name: calls.append(name))

import credit_numba.cli, credit_numba.ops, credit_numba.sync, credit_numba.testing

assert not calls, calls
assert threading.active_count() == 1
"""
# As when another thread has just begun to import them, or a program has barred them.
HALF_IMPORTED = """
import sys, types
import numpy as np
from credit_numba import ops

for stand_in in (types.ModuleType("unfinished"), None):
    sys.modules.update(torch=stand_in, cupy=stand_in)
    x = np.zeros((2, 4)).view(type("New", (np.ndarray,), {}))
    assert (ops.rms_norm(x + 3, [2.0] * 4, eps=0) == 2).all()
"""
# The child's backward pass is also the first use of CUDA on autograd's own thread.
FORK = """
import os, signal, sys
import torch
import credit_numba.sync, credit_numba.torch
from credit_numba import ops

with credit_numba.simulate():
    ops.softmax(torch.ones(2, 8).numpy())
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(200)
torch.manual_seed(0)
x = torch.randn(4, 24, device=sys.argv[1], requires_grad=True)
upstream = torch.randn_like(x)
(gradient,) = torch.autograd.grad(ops.softmax(x), x, upstream)
(expected,) = torch.autograd.grad(x.double().softmax(-1), x, upstream.double())
assert (gradient - expected).norm() <= 1e-5 * expected.norm()
"""


def succeeds(script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_leaves_nothing_that_a_fork_would_break():
    succeeds(IMPORTS)


def test_simulating_does_not_start_the_driver():
    with fake_driver.installed() as fake, credit.simulate():
        assert credit.rowwise(lambda x: x - x.max())(np.arange(3.0)).tolist() == [-2, -1, 0]
    assert "cuInit" not in fake.calls


def test_simulating_outlives_a_fault_on_the_gpu(monkeypatch):
    fault = cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS, None
    with fake_driver.installed() as fake, fake.on(0), credit.simulate(), monkeypatch.context() as patch:
        patch.setattr(cu, "cuThreadExchangeStreamCaptureMode", lambda mode: fault)
        assert credit.rowwise(lambda x: x - x.min())(np.arange(1.0, 4.0)).tolist() == [0, 1, 2]


@pytest.mark.gpu
def test_a_forked_child_can_use_the_gpu():
    succeeds(FORK, DEVICE)


def test_threads_compile_at_once_for_two_gpus():
    centre, together = credit.rowwise(lambda x: x - x.max()), threading.Barrier(THREADS)

    def work(x):
        together.wait(60)
        return centre(x)

    with fake_driver.installed(compiles=True) as fake, concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        kinds = list(itertools.product([np.float32, np.float64], [0, 1]))
        arrays = [fake.array((2, 8), dtype, device) for dtype, device in kinds]
        results = list(pool.map(work, arrays))
    launches = {launch.pointers: launch for launch in fake.launches}
    own = [launches[x.pointer, y.pointer] for x, y in zip(arrays, results, strict=True)]
    assert [launch.device for launch in own] == [device for _, device in kinds]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def counted(counts, name, function):
    def call(*arguments):
        counts[name] += 1
        return function(*arguments)

    return call


@pytest.mark.gpu
def test_a_long_run_from_four_threads_leaves_memory_flat(monkeypatch):
    """Most calls repeat a shape. New ones fill the plans' and shortcuts' caches first, and keep coming.

    The threads start with nothing compiled. Device memory is this process's own: what PyTorch holds, and
    what the package asks of the driver.
    """
    shapes = [("softmax", 1000), ("softmax", 4099), ("rms_norm_with_grad", 512), ("lars_step", 256)]
    shapes += [("cross_entropy_with_grad", 2048), ("mlp", 256)]
    cases = []
    for (name, width), repeats in itertools.product(shapes, (5, 6, 7)):
        form, sample = FORMS[name], FORMS[name].sample(width, BFLOAT16)
        cases.append((form, repeated(form, sample, repeats), form.expected(sample, repeats)))
    rows, new_counts = torch.zeros((WARM_UP, 32), device=DEVICE), itertools.count(2)
    one_kernel = credit.Schedule(cluster=1, threads=32, keep="registers", rows_per_block=1)
    streams, together = [torch.cuda.Stream() for _ in range(THREADS)], threading.Barrier(THREADS)
    torch.cuda.synchronize()

    def run(calls, new_every):
        def work(thread):
            together.wait(60)
            with torch.cuda.stream(streams[thread]):
                for call in range(calls // THREADS):
                    if call % new_every:
                        form, arrays, _ = cases[(call + 5 * thread) % len(cases)]
                        form(arrays)
                    else:
                        x = rows[: next(new_counts)]
                        ops.softmax(x, out=torch.empty_like(rows)[: len(x)], schedule=one_kernel)
                for form, arrays, expected in cases:
                    check_every_row(form, form(arrays), expected)

        list(pool.map(work, range(THREADS)))
        torch.cuda.synchronize()
        gc.collect()
        return resident_bytes(), torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        resident, allocated, reserved = run(WARM_UP, new_every=7)
        assert next(new_counts) > shortcuts._known._capacity
        counts = collections.Counter()
        for name in ("cuMemAlloc", "cuModuleLoadData", "cuStreamCreate"):
            monkeypatch.setattr(cu, name, counted(counts, name, getattr(cu, name)))
        after = run(CALLS, new_every=53)
    assert after[0] - resident < 80 * CALLS  # less than one small object a call
    assert after[1] <= allocated
    assert after[2] - reserved <= 2**24
    assert not counts


def test_a_library_that_is_half_imported_is_ignored():
    succeeds(HALF_IMPORTED)
