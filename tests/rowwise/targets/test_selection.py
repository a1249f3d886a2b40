"""Each way that a kernel's selection can go: a bracket that holds, misses or overflows, and no bracket."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.collectives import select as collective
from credit_numba.rowwise.primitives import select as primitive
from tests.support.compare import BFLOAT16

WIDTH = 2401  # over what a block sets aside whole
at_rank = credit.rowwise(lambda x, rank: np.sort(x)[rank], per_row=["rank"])


def awkward_rows(width):
    random = np.random.default_rng(0)
    normal = random.standard_normal(width)
    zeros = random.choice([-0.0, 0.0, 1e-45, -1e-45], width)
    mostly_nan = np.where(random.random(width) < 0.7, random.choice([np.nan, -np.nan], width), normal)
    infinite = random.choice([-np.inf, np.inf, 3e38, np.nan], width)
    return np.stack([normal, np.sort(normal), normal > 0, zeros, mostly_nan, infinite])


def check(x, ranks, schedule):
    expected = np.take_along_axis(np.sort(x.astype(np.float64), 1), ranks[:, None], 1)[:, 0]
    np.testing.assert_array_equal(at_rank(x, ranks, schedule=schedule).astype(np.float64), expected)


def test_awkward_rows(backend):
    ranks = np.array([WIDTH - 3, 5, WIDTH // 2, WIDTH // 2, WIDTH * 3 // 10, WIDTH * 3 // 4])
    check(awkward_rows(WIDTH).astype(np.float32), ranks, credit.Schedule(cluster=1, threads=32))


@pytest.mark.parametrize("deviations", [0, 100])
def test_a_bracket_that_misses_or_overflows_is_still_exact(monkeypatch, deviations):
    monkeypatch.setattr(primitive, "bracket_share", lambda samples: 0.1)
    monkeypatch.setattr(collective, "_DEVIATIONS", deviations)
    monkeypatch.setattr(collective, "_SPARE_SAMPLES", 40 if deviations else -40)
    with credit.simulate():
        x = awkward_rows(2 * WIDTH)[:1].astype(np.float32)
        check(x, np.array([WIDTH]), credit.Schedule(cluster=2, threads=32, keep="reread"))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64, BFLOAT16])
@pytest.mark.parametrize(("width", "cluster"), [(151_936, 1), (151_937, 8), (3_000_000, 1)])
def test_wide_rows(dtype, width, cluster):
    x = np.repeat(awkward_rows(width).astype(dtype), 5, 0)
    ranks = np.tile([0, 50, width * 3 // 10, width // 2, width - 1], len(x) // 5)
    check(x, ranks, credit.Schedule(cluster=cluster))
