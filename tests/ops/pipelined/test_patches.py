"""Convolutions that keep patches of their input, and split their channels over a cluster."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import credit_numba as credit
from bench.pipelines.points import Point
from credit_numba.cost import devices
from credit_numba.matmul import patches
from credit_numba.matmul.stage import with_patches
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import candidates
from credit_numba.ops.pipelined.choose import choose
from credit_numba.ops.pipelined.workload import Choice
from tests.support.compare import BFLOAT16
from tests.support.pipelined import conv_case

H100 = devices.reference().profile


def patched(case, tiling, link="dependent"):
    shapes = case.problem.workload[:2]
    tilings = [tiling._replace(splits=tiling.splits if each.channel_tiles > 1 else 1) for each in shapes]
    return Choice(*map(with_patches, tilings, shapes), 1, link)


AWKWARD = {
    "more patches than places": (conv_case(2, 5, 7, 8, 200).having("bias1", "x"), Tiling(64, 64, 1, 2)),
    "bands a line apart": (conv_case(1, 2, 75, dtype=BFLOAT16), Tiling(64, 64, 1, 3)),
    "uneven splits": (conv_case(1, 3, 6, 264).having("bias1", "bias2"), Tiling(64, 64, 4, 3)),
    "one pixel each": (conv_case(3, 1, 1, 72), Tiling(128, 64, 2, 3)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_shapes(backend, name):
    case, tiling = AWKWARD[name]
    case.check(case.run(patched(case, tiling)))


def test_a_nan_stays_in_its_image(backend):
    """A patch holds the neighbouring images' pixels too."""
    case = conv_case(3, 2, 3)
    expected, case.arrays[0][1] = case.expected(), np.nan
    y = case.run(patched(case, Tiling(64, 64, 1, 3)))
    assert np.isnan(y[1]).all()
    case.check(y[::2], expected[::2])


@given(st.sampled_from([64, 128, 192]), st.integers(1, 500))
def test_every_tap_finds_its_pixel_in_the_patch(rows, width):
    band = patches.band_rows(rows, width)
    loaded = np.concatenate([line * max(band, width) - width - 1 + np.arange(band) for line in range(3)])
    for line, column in np.ndindex(3, 3):
        found = loaded[np.arange(rows) + line * min(band, width) + column]
        assert (found == np.arange(rows) + (line - 1) * width + column - 1).all()


def test_a_patch_that_is_replaced_with_no_fence_races(monkeypatch):
    monkeypatch.setattr(patches.fence.proxy_async_shared, "meaning", lambda: None)
    case = conv_case(1, 1, 2, 136)
    with pytest.raises(credit.RaceError), credit.simulate():
        case.run(patched(case, Tiling(64, 64, 1, 2)))


@pytest.mark.parametrize("sync", ["row", "tile"])
def test_semaphores_go_without(sync):
    for images in (8, 10**4):
        choice = choose(Point("conv_pair", images, 56).problem.workload, sync, H100)
        assert not (choice.first.patches or choice.second.patches)


@pytest.mark.gpu
@settings(max_examples=4)
@given(st.integers(1, 5), st.integers(2, 20), st.integers(7, 230), st.data())
def test_any_candidate(images, height, width, data):
    channels = data.draw(st.lists(st.integers(1, 40).map(lambda n: 8 * n), min_size=3, max_size=3))
    case = conv_case(images, height, width, *channels).having("bias1", "residual")
    rivals = [
        [each for each in candidates.tilings(shape, H100) if each.patches]
        for shape in case.problem.workload[:2]
    ]
    assume(all(rivals))  # the smallest shapes take no patches
    case.check(case.run(Choice(*[data.draw(st.sampled_from(each)) for each in rivals], 1, "dependent")))
