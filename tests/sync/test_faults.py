"""A slow producer is waited for, and a wait that cannot end stops the work and says why."""

import ctypes
import gc
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.sync import reports, semaphores
from tests.support.fake_driver import fake  # noqa: F401
from tests.sync.faulty import after, produce
from tests.sync.kernels import BLOCK, poison

NEVER_POSTED = r"tile \(1, 1\) of double waited for tile \(1, 1\) of h, but every block of produce has exited"
OUT_OF_TIME = (
    r"tile \(1, 1\) of double waited .* s for tile \(1, 1\) of h, from produce(?s:.*)raise time_limit"
)
OUTSIDE = r"waited for tile \([01], 2\) of h, outside the \(2, 2\) tiles of produce"


def run(pipeline, forgets=0, delay=0, y=None):
    y = poison((2, 3)) if y is None else y
    pipeline(h=np.zeros_like(y), y=y, forgets=np.array([forgets]), delay=delay, no_delay=0)
    return y[:, :4]


@credit.jit
def posts_next_door(stage, h, forgets, delay):
    row, column = stage.tile()
    stage.post(row, column + 1)


@pytest.mark.parametrize("launch", ["dependent", "streams"])
def test_a_slow_producer_is_waited_for(monkeypatch, launch):
    monkeypatch.setattr("credit_numba.sim.scheduling.thread.NANOSECONDS_PER_ROUND", 10**9)
    with credit.simulate(resident_blocks=5):
        assert (run(after(launch=launch), delay=600 * 10**9) == 2).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("launch", ["dependent", "streams", "stream"])
def test_a_wait_stops_once_its_producer_has_exited(launch, seed):
    pipeline, y = after(launch=launch), poison((2, 3))
    with credit.simulate(seed, resident_blocks=2 + 2 * seed):
        with pytest.raises(credit.DeadlockError, match=NEVER_POSTED) as caught:
            run(pipeline, forgets=1, y=y)
        assert np.isnan(y[2:, 2:]).all() and f"seed={seed}" in caught.value.__notes__[0]
        assert (run(pipeline) == 2).all()


def test_a_post_just_before_the_exit_is_not_missed(monkeypatch):
    monkeypatch.setattr(semaphores, "_POLLS_PER_CHECK", 1)
    for seed in range(40):
        with credit.simulate(seed):
            assert (run(after(), delay=1000 * (seed % 8)) == 2).all()


def test_a_row_function_stops_too():
    first, second = (
        sync.Stage(produce, ["h", "forgets", "delay"], (2, 2), BLOCK),
        sync.RowStage(ops.softmax, ["h"], ["y"], 4, 2),
    )
    pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)])
    with (
        credit.simulate(),
        pytest.raises(credit.DeadlockError, match=r"softmax waited for tile \(1, 1\) of h"),
    ):
        pipeline(h=poison((2, 2)), y=poison((2, 2)), forgets=np.array([1]), delay=0)


@pytest.mark.parametrize("time_limit", [2e-5, np.float32(2e-5)])
def test_a_time_limit_stops_the_work(time_limit):
    y = poison((2, 3))
    with credit.simulate(), pytest.raises(credit.DeadlockError, match=OUT_OF_TIME):
        run(after(time_limit=time_limit), delay=10**8, y=y)
    assert np.isnan(y[2:, 2:]).all()


def test_a_time_limit_that_is_not_reached(backend):
    assert (run(after(time_limit=np.int64(2)), delay=10**5) == 2).all()


def test_tiles_outside_the_producers():
    with credit.simulate():
        with pytest.raises(IndexError, match=OUTSIDE):
            run(after(tiles=(2, 3)))
        with pytest.raises(IndexError, match=r"posted tile \([01], 2\), outside its \(2, 2\) tiles"):
            run(after(posts_next_door))


def test_the_report_reaches_the_host_before_the_trap():
    arguments = {
        "h": poison((2, 2)),
        "y": poison((2, 2)),
        "forgets": np.array([0]),
        "delay": 0,
        "no_delay": 0,
    }
    consumer = after().ptx(**arguments)[1]
    assert re.search(r"st\.release\.sys.*fence\.acq_rel\.sys.*trap;", consumer, re.DOTALL)


@pytest.fixture
def stopped(fake, monkeypatch):  # noqa: F811
    """A pipeline that has run on a fake GPU, and a function that does what its failing kernel would."""
    monkeypatch.setattr(reports, "_on_gpus", {})
    monkeypatch.setattr(reports, "_watch", lambda: None)
    held, arrays = [after()], {name: fake.array((4, 4), np.float32, 0) for name in ("h", "y", "forgets")}
    held[0](**arrays, delay=0, no_delay=0)
    _, label, _, _, _, _, _, address = fake.launches[-1].arguments[:8]

    def stop():
        (ctypes.c_int64 * 8).from_address(address)[:] = semaphores.NEVER_POSTED, 1, label, 1, 1, 0, 1, 1
        monkeypatch.setattr(cu, "cuCtxSynchronize", lambda: (cu.CUresult.CUDA_ERROR_LAUNCH_FAILED,))

    return held, arrays, stop


def test_a_stopped_gpu_fails_every_later_call(stopped, fake, capsys):  # noqa: F811
    (pipeline,), arrays, stop = stopped
    stop()
    launches = len(fake.launches)
    for call in (pipeline.check, lambda: pipeline(**arrays, delay=0, no_delay=0)):
        with pytest.raises(
            credit.DeadlockError, match=NEVER_POSTED + ".*stopped all work on GPU 0"
        ) as caught:
            call()
        assert re.search(
            r"faulty\.py:\d+, in produce\n +stage\.post.*\nLikely fix: in produce", str(caught.value)
        )
    reports._print_untold()
    assert len(fake.launches) == launches and not capsys.readouterr().err


def test_a_report_is_printed_once_if_nobody_asks_for_it(stopped, capsys):
    held, _, stop = stopped
    held.clear()
    gc.collect()
    stop()
    reports._print_untold()
    reports._print_untold()
    assert len(re.findall(NEVER_POSTED, capsys.readouterr().err)) == 1


def on_gpu(scenario, script="faulty"):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", f"tests.sync.{script}", scenario]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120)


@pytest.mark.gpu
def test_a_producer_that_takes_six_seconds():
    done = on_gpu("slow")
    assert (done.returncode, done.stdout) == (0, "sum 32.0\n"), done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        *[(each, NEVER_POSTED) for each in ("forgets", "raises", "streams", "replay", "check")],
        ("limit", OUT_OF_TIME),
        ("outside", OUTSIDE),
    ],
)
def test_a_fault_fails_pytorchs_next_synchronisation(scenario, message):
    done = on_gpu(scenario)
    assert done.returncode and "sum" not in done.stdout
    assert re.search(message, done.stderr), done.stderr
    assert ("replayed" in done.stdout) == (scenario == "replay")
    assert scenario != "check" or "raised" in done.stdout
