import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule
from credit_numba.rowwise import function as function_module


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
