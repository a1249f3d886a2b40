import os
import subprocess
import sys

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule, ops
from credit_numba.gpu import disk_cache
from credit_numba.rowwise import function as function_module
from tests.support.fake_driver import FakeArray, fake  # noqa: F401


def make():
    return credit.rowwise(lambda x, shift: x - x.max() + shift)


def test_it_needs_a_gpu():
    with credit.simulate(), pytest.raises(credit.CreditError, match=r"needs a GPU.*explain"):
        make().tune(np.ones((2, 8), np.float32), 1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": 0}, "candidates is 0; it must be 1 or more"),
        ({"candidates": 2.5}, "candidates must be an integer"),
        ({"schedule": Schedule(batch_invariant=True)}, "cannot be tuned to one batch"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(credit.CreditError, match=message):
        make().tune(np.ones((2, 8), np.float32), 1.0, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(64, 5001), (1, 2**23), (1024, 65536)])
@pytest.mark.parametrize("on_device", [False, True])
def test_the_winner_is_remembered_and_the_input_untouched(shape, on_device):
    torch = pytest.importorskip("torch")
    centre, x = make(), torch.randn(shape, device="cuda" if on_device else "cpu")
    before = x.clone()
    winner = centre.tune(x, 1.0, candidates=2)
    assert torch.equal(x, before)
    assert centre.schedule(x, 2.0) == winner
    assert centre.explain(x, 2.0).as_dict()["tuned"]
    assert not centre.explain(x[:, 1:], 2.0).as_dict()["tuned"]
    assert torch.equal(centre(x, 2.0), x - x.amax(-1, keepdim=True) + 2)


@pytest.mark.gpu
def test_the_quickest_wins_whatever_the_model_says(monkeypatch):
    centre, x = make(), np.ones((8, 4096), np.float32)
    third = Schedule(**centre.explain(x, 1.0).as_dict()["candidates"][2]["schedule"])
    monkeypatch.setattr(function_module, "seconds_per_call", lambda *_: [3.0, 2.0, 1.0, 4.0])
    assert centre.tune(x, 1.0, candidates=4) == third == centre.schedule(x, 1.0)


@pytest.fixture
def timings(monkeypatch, tmp_path):
    """The number of candidates in each timing. The last always wins."""
    counts = []

    def seconds_per_call(_, rivals, __):
        counts.append(len(rivals))
        return [*range(len(rivals), 0, -1)]

    monkeypatch.setattr(function_module, "seconds_per_call", seconds_per_call)
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path / "cache"))
    return counts


def test_a_winner_is_stored_for_calls_like_its_own(fake, timings):  # noqa: F811
    x, narrower = fake.array((8, 4096)), fake.array((8, 2048))
    chosen, winner = make().schedule(x, 1.0), make().tune(x, 1.0, candidates=24)
    assert make().schedule(x, 2.0) == winner != chosen
    assert make().explain(x, 2.0).as_dict()["tuned"]
    assert not make().explain(narrower, 2.0).as_dict()["tuned"]
    assert not credit.rowwise(lambda x, shift: x - x.sum() + shift).explain(x, 2.0).as_dict()["tuned"]
    assert make().schedule(x, 2.0, schedule=chosen) == chosen
    disk_cache.clear()
    assert make().schedule(x, 1.0) == chosen


def test_only_more_candidates_are_timed_again(fake, timings):  # noqa: F811
    x = fake.array((8, 4096))
    winners = [make().tune(x, 1.0, candidates=count) for count in (4, 4, 2, 5)]
    assert timings == [4, 5]
    assert winners[0] == winners[1] == winners[2] != winners[3] == make().schedule(x, 1.0)


# Neither has rows that a view can give.
COPIED = pytest.mark.parametrize(
    ("op", "options"), [(ops.softmax, {"axis": (0, 3)}), (ops.group_norm, {"groups": 2})]
)


def uneven(x):
    return x.reshape(2, 8, 6, 6)[:, :, :5, :5]


@COPIED
def test_rows_that_need_a_copy_are_timed_on_that_copy(fake, monkeypatch, tmp_path, op, options):  # noqa: F811
    monkeypatch.setenv("CREDIT_NUMBA_CACHE", str(tmp_path))
    whole, view = fake.array((576,)), uneven(np.empty(576, np.float32))
    x = FakeArray(whole.pointer, view.shape, view.dtype, view.strides, base=whole)
    assert op.explain(x, **options).as_dict()["runs"] == "on GPU 0"
    assert not fake.launches
    winner = op.tune(x, **options, candidates=2)
    copy, timed, *_ = fake.launches
    assert copy.pointers[:2] == (x.pointer, timed.pointers[0])
    assert op.schedule(x, **options) == winner


@pytest.mark.gpu
@COPIED
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_rows_that_need_a_copy_are_tuned(op, options, device):
    x = uneven(pytest.importorskip("torch").randn(576, device=device))
    assert op.tune(x, **options, candidates=2) == op.schedule(x, **options)


_IN_A_PROCESS = """
import sys
from credit_numba import ops
from credit_numba.rowwise import function
from tests.support.fake_driver import installed

function.seconds_per_call = lambda _, rivals, __: [*range(len(rivals), 0, -1)]
with installed() as fake:
    x = fake.array((8, 4096))
    for op, named in (ops.softmax, {}), (ops.layer_norm, {}), (ops.sample, {"top_k": 5, "seed": 1}):
        if sys.argv[1] == "tune":
            op.tune(x, candidates=3, **named)
        print(op.explain(x, **named).as_dict()["tuned"], op.schedule(x, **named))
"""


def test_another_process_uses_the_winner(timings):
    first, second = [
        subprocess.check_output(
            [sys.executable, "-c", _IN_A_PROCESS, action],
            env=os.environ | {"PYTHONHASHSEED": seed},
            text=True,
        )
        for action, seed in (("tune", "1"), ("call", "2"))
    ]
    assert first == second
    assert second.count("True Schedule") == 3


def test_a_tuned_schedule_outlasts_an_outside_value(fake, monkeypatch):  # noqa: F811
    factor = 3.0
    op, x = credit.rowwise(lambda x: x * factor), fake.array((8, 4096))
    monkeypatch.setattr(
        function_module, "seconds_per_call", lambda _, rivals, __: [*range(len(rivals), 0, -1)]
    )
    chosen, tuned = op.schedule(x), op.tune(x)
    factor = 5.0
    op(x)
    assert (fake.launches[-1].arguments[-1], op.schedule(x)) == (5, tuned)
    assert tuned != chosen
