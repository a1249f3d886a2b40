import contextlib
import fcntl
import functools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from bench.harness.failure import Failure, report_failure
from bench.harness.pool import Pool, in_new_processes

# Tasks come from the standard library, which a spawned worker can import.


def test_an_exception_loses_only_its_own_task():
    with Pool(2) as pool:
        results = dict(pool.run_all(int, ["1", "two", "3"]))
    assert isinstance(results.pop("two"), Failure)
    assert results == {"1": 1, "3": 3}


def test_a_crashed_worker_is_replaced():
    with Pool(1) as pool:
        assert dict(pool.run_all(os._exit, [3])) == {3: Failure("the worker crashed or hung (exit code 3)")}
        assert dict(pool.run_all(int, ["1"])) == {"1": 1}


def test_run_alone_never_reuses_a_process():
    with Pool(2) as pool:
        assert len({pool.run_alone(os.getpid) for _ in range(3)}) == 3


def test_new_processes_have_their_own_environment_and_their_failures_are_raised():
    first, second, value = in_new_processes([os.getpid, os.getpid, functools.partial(os.getenv, "A")], A="1")
    assert len({first, second, os.getpid()}) == 3 and value == "1" != os.getenv("A")
    with pytest.raises(RuntimeError, match="ValueError"):
        in_new_processes([functools.partial(int, "one")])


def test_a_failed_item_goes_again_if_it_may():
    answers = iter([True, False])
    with Pool(1) as pool:
        assert len(list(pool.run_all(int, ["one"], retry=lambda item, failure: next(answers)))) == 1
    assert not list(answers)


def test_an_item_runs_again_in_its_own_worker():
    with Pool(2) as pool:
        first = dict(pool.run_all(os.readlink, ["/proc/self", "/proc/./self"]))
        assert len(set(first.values())) == 2
        assert {item: pool.run_again(os.readlink, item) for item in first} == first


def test_the_deadline_abandons_a_running_task():
    with Pool(1) as pool:
        assert not list(pool.run_all(time.sleep, [1000], until=time.monotonic() + 0.1))
        assert dict(pool.run_all(int, ["1"])) == {"1": 1}


def test_a_task_that_ends_within_the_grace_keeps_its_worker():
    with Pool(1) as pool:
        first = pool.run_alone(os.getpid)
        assert list(pool.run_all(time.sleep, [1, 0], until=time.monotonic() + 0.5, grace=1000)) == [(1, None)]
        assert dict(pool.run_all(os.readlink, ["/proc/self"])) == {"/proc/self": str(first)}


def test_only_the_thread_that_took_the_gpu_lock_lets_it_go(monkeypatch, tmp_path):
    gpu_lock = pytest.importorskip("bench.harness.gpu_lock", exc_type=ImportError)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("faulthandler", "settle"):
        monkeypatch.setattr(gpu_lock, name, mock.Mock())
    lock = gpu_lock.GpuLock()

    @lock.released()
    def is_free():
        with next(tmp_path.glob("*gpu.lock")).open() as file, contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    with lock.held(), ThreadPoolExecutor(1) as other:
        assert is_free() and not other.submit(is_free).result()
    os.close(lock._descriptor)


def test_a_reason_names_no_folder():
    failure = report_failure("A task", ValueError("bad at /home/me/peer-1.0/top.cuh:14, for 1/2/3"))
    assert failure.reason == "ValueError: bad at top.cuh:14, for 1/2/3"
