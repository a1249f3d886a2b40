import re

import numpy as np
import pytest

import credit_numba as credit
from tests.sim.pairs import PAIRS

SEEDS = range(20)
each_pair = pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)


@each_pair
def test_kernel_compiles(pair):
    """It comes first, so that the simulator finds the kernel already typed."""
    assert ".entry" in pair.kernel.ptx(*pair.arguments(broken=False))


@each_pair
def test_broken_twin_is_caught_on_every_seed(pair):
    for seed in SEEDS:
        with credit.simulate(seed), pytest.raises(pair.error) as caught:
            pair.run(broken=True)
        report = str(caught.value)
        assert re.search(pair.message, report, re.DOTALL), report
        assert f"seed={seed})" in report
        assert "Likely fix" in report


@each_pair
def test_correct_kernel_is_never_flagged(pair):
    for seed in SEEDS:
        with credit.simulate(seed):
            np.testing.assert_array_equal(*pair.run(broken=False))


@each_pair
@pytest.mark.gpu
def test_correct_kernel_gives_the_same_answer_on_a_gpu(pair):
    np.testing.assert_array_equal(*pair.run(broken=False))
