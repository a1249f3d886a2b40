import os

import pytest

from bench.harness.pool import Pool
from bench.ops.attempts import Attempt
from bench.ops.jobs import JOBS


@pytest.fixture
def attempt(tmp_path):
    return Attempt(JOBS[0], ("ours", "eager", "quack"), tmp_path / "suspect")


def test_the_contender_at_work_takes_the_blame(attempt):
    with pytest.raises(ValueError), attempt.suspecting("quack"):
        raise ValueError
    successor = attempt.after_failure("crashed")
    assert (successor.contenders, successor.dropped) == (("ours", "eager"), {"quack": "crashed"})


def test_with_no_suspect_a_job_is_repeated_then_loses_its_peers_then_everything(attempt):
    with attempt.suspecting("quack"):
        pass
    remaining = []
    for _ in range(3):
        attempt = attempt.after_failure("out of memory")
        remaining.append(attempt.contenders)
    assert remaining == [("ours", "eager", "quack"), ("ours",), ()]
    assert attempt.dropped.keys() == {"ours", "eager", "quack"}


def test_the_pool_runs_a_successor_in_place_of_a_failed_item():
    with Pool(1, check_health=os.getpid) as pool:
        results = dict(pool.run_all(int, ["one", "3"], retry=lambda item, failure: "1"))
    assert results == {"1": 1, "3": 3}
