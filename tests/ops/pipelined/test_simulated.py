"""Each op's kernels over random shapes, interleavings and device sizes, and mistakes to catch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.matmul import attention, awaiting
from credit_numba.matmul.stage import MatmulStage, Shape
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from credit_numba.sync import kernels
from tests.support.compare import BFLOAT16
from tests.support.pipelined import attention_case, conv_case, mlp_case

SMALL = Tiling(64, 64, stages=2)
DTYPES = st.sampled_from([np.float16, BFLOAT16])
# Just over one tile each way, since a simulation's time goes by its threads.
CASES = {
    "mlp": st.builds(mlp_case, st.integers(60, 70), st.just(72), st.sampled_from([72, 136]), dtype=DTYPES),
    "attention": st.builds(
        attention_case, st.integers(1, 2), st.integers(33, 66), st.integers(1, 2), dtype=DTYPES
    ),
    "convolution": st.builds(
        conv_case, st.integers(2, 3), st.integers(4, 6), st.integers(6, 7), dtype=DTYPES
    ),
}


def small(link, first=SMALL, second=SMALL):
    return Choice(first, second, 64, link)


@pytest.mark.parametrize("link", ["tile", "row"])
@pytest.mark.parametrize("op", CASES)
@settings(max_examples=2)
@given(data=st.data(), seed=st.integers(0, 1000), resident_blocks=st.integers(1, 8))
def test_any_interleaving(op, link, data, seed, resident_blocks):
    case, launch = data.draw(CASES[op]), data.draw(st.sampled_from(["dependent", "streams"]))
    shapes = case.problem.workload[:2]
    tilings = [SMALL._replace(splits=data.draw(st.integers(1, min(2, each.k_tiles)))) for each in shapes]
    with credit.simulate(seed, resident_blocks=resident_blocks):
        case.check(case.run(small(link, *tilings), launch))


@pytest.mark.parametrize(
    ("case", "choice"),
    [
        (mlp_case(3, 8, 200), small("tile", Tiling(64, 128), Tiling(64, 64, 4))),
        (mlp_case(70), small("tile", second=Tiling(128, 64))),
        (mlp_case(3, 72, 72), small("dependent", SMALL._replace(splits=2), SMALL._replace(splits=2))),
        (mlp_case(3, 8, 136), small("tile")._replace(loads_weights_first=False)),
        (attention_case(1, 3, 4, 16), small("tile")),
        (attention_case(1, 3, 2, 48), small("tile")),
        (conv_case(1, 1, 2, 8, 72), small("tile")),
    ],
    ids=[
        "a split that starts within a tile",
        "a consumer twice as high",
        "splits after a dependent launch",
        "weights after the wait",
        "strided",
        "a head across two tiles",
        "two tiles of channels",
    ],
)
def test_awkward_tiles(backend, case, choice):
    case.check(case.run(choice))


@pytest.mark.parametrize("case", [mlp_case(3, 8, 72), attention_case(2, 3), conv_case(1, 2, 3)])
def test_before_hopper(case):
    with credit.simulate(arch="sm_80"):
        case.check(case.run(small("tile")))


@pytest.mark.parametrize("module", [awaiting, attention])
def test_a_stage_that_does_not_wait_races(monkeypatch, module):
    monkeypatch.setattr(module, "await_tiles", lambda *arguments: None)
    with pytest.raises(credit.RaceError), credit.simulate():
        attention_case(1, 3).run(small("row"))


def test_a_convolution_that_ignores_its_halo_races(monkeypatch):
    monkeypatch.setattr(sync.Conv2D, "halo", lambda self, row, rows: {row})
    with pytest.raises(credit.RaceError), credit.simulate():
        conv_case(1, 9, 8).run(small("tile"))


def test_a_first_stage_that_does_not_wait_for_the_reset_races(monkeypatch):
    monkeypatch.setattr(kernels.dependent_launch.wait_for_previous_kernel, "meaning", lambda: None)
    with pytest.raises(credit.RaceError, match="counters"), credit.simulate():
        mlp_case(3).run(small("row"))


def test_one_plan_serves_simulated_gpus_of_any_size():
    case = mlp_case(1, 8, 8, 136)
    for places in (100, 2, 1):
        with credit.simulate(arch="sm_80", resident_blocks=places):
            case.check(case("tile"))


def test_a_clustered_softmax_starts_on_the_rows_that_a_product_has_finished(backend):
    (x, w, _), y = mlp_case(2, 8, 72).arrays, np.full((2, 72), np.nan, np.float16)
    product = MatmulStage("product", ("x", "w", "h", "sums"), Shape(2, 72, 8), SMALL, sync.row_major)
    softmax = sync.RowStage(ops.softmax, ["h"], ["y"], 2, 64, schedule=credit.Schedule(cluster=2, threads=32))
    pipeline = sync.Pipeline([product, softmax], [sync.Dependency(product, "h", softmax, sync.Row())])
    pipeline(x=x, w=w, h=y.copy(), y=y, sums=np.empty(0, np.float32))
    weights = np.exp(x.astype(np.float64) @ w.astype(np.float64).T)
    np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), 3e-3)
