import os

from bench.harness.failure import Failure
from bench.harness.pool import Pool

# Tasks and health checks come from the standard library, which a spawned worker can import.


def test_an_exception_loses_only_its_own_task():
    with Pool(2, check_health=os.getpid) as pool:
        results = dict(pool.run_all(int, ["1", "two", "3"]))
    assert isinstance(results.pop("two"), Failure)
    assert results == {"1": 1, "3": 3}


def test_a_crashed_worker_is_replaced():
    with Pool(1, check_health=os.getpid) as pool:
        assert dict(pool.run_all(os._exit, [3])) == {3: Failure("the worker crashed or hung (exit code 3)")}
        assert dict(pool.run_all(int, ["1"])) == {"1": 1}


def test_run_alone_never_reuses_a_process():
    with Pool(2, check_health=os.getpid) as pool:
        assert len({pool.run_alone(os.getpid) for _ in range(3)}) == 3
