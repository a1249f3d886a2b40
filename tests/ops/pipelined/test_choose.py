import dataclasses

import pytest

import credit_numba as credit
from bench.pipelines.points import POINTS, Point
from credit_numba.cost import devices
from credit_numba.kernel.buffer import blank
from credit_numba.kernel.limits import limits_of
from credit_numba.matmul.stage import Shape
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import candidates, conv_pair, mlp
from credit_numba.ops.pipelined.choose import _choose, choose, model_for
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice, Workload
from tests.support.compare import BFLOAT16
from tests.support.pipelined import conv_case, mlp_case

H100 = devices.reference().profile


def test_waves_are_counted():
    """Each product is two blocks over a wave, so they take four waves in order, and three overlapped."""
    shape, tiling = Shape(256, 67 * 256, 4096), Tiling(128, 256)
    choice, workload = Choice(tiling, tiling, 128, "row"), Workload(shape, shape)
    model = model_for(workload, H100)
    only_multiplying = dict.fromkeys(model.k._fields, 0) | {
        "multiplying": 1,
        "sharpness": 1,
        "out_of_step": 1,
    }
    model, wave = model._replace(k=model.k._replace(**only_multiplying)), 64 * 1024
    assert model.in_order(workload, choice) == 4 * wave
    assert model.overlapped(workload, choice) == 3 * wave
    assert model.overlapped(workload, choice._replace(band=256)) == 4 * wave


@pytest.mark.parametrize(
    ("point", "link"),
    [
        (Point("mlp", 1152), "tile"),
        (Point("mlp", 2048), "stream"),
        (Point("mlp", 256), "dependent"),
        (Point("mlp", 8), "dependent"),
        (Point("mlp", 260, width=1024), "dependent"),
        (Point("mlp", 450, width=1024), "stream"),
        (Point("mlp", 90, width=5120), "stream"),
        (Point("mlp", 160, width=5120), "stream"),
        (Point("attention_block", 128), "dependent"),
        (Point("attention_block", 768), "stream"),
        (Point("attention_block", 1024), "tile"),
        (Point("attention_block", 400, width=768), "stream"),
        (Point("attention_block", 1500, width=4096), "stream"),
        (Point("attention_block", 1400, width=1280), "stream"),
        (Point("mlp", 160, width=512), "dependent"),
        (Point("conv_pair", 1, 56), "dependent"),
        (Point("conv_pair", 32, 14), "stream"),
    ],
)
def test_auto_takes_what_an_h100_ran_quickest(point, link):
    assert choose(point.problem.workload, "auto", H100).link == link


@pytest.mark.parametrize("point", [Point("mlp", 200, width=4096), Point("gated_mlp", 256, width=4096)])
def test_a_full_wave_of_narrow_tiles_is_taken_over_one_of_splits(point):
    """On an H100 the splits were 4 to 5% slower."""
    assert choose(point.problem.workload, "auto", H100).second[:3] == (64, 128, 1)


@pytest.mark.parametrize("width", [3072, 5120, 8192])
def test_a_long_product_starts_early_only_as_one_row_of_tiles(width):
    """With two rows of 64, an H100 took up to 28% longer than in stream order."""
    choice = choose(Point("mlp", 90, width=width).problem.workload, "auto", H100)
    assert choice.link == "stream" or choice.second.rows >= 90


@pytest.mark.parametrize(("sync", "is_clustered"), [("auto", True), ("row", False), ("tile", False)])
def test_a_long_sum_of_few_tiles_is_a_cluster_unless_it_awaits_them(sync, is_clustered):
    second = choose(Point("mlp", 12, width=1024).problem.workload, sync, H100).second
    assert second.splits > 1 and second.is_clustered == is_clustered


@pytest.mark.parametrize("case", [mlp_case(2, 1024), conv_case(1, 1, 2, 256)], ids=["mlp", "convolution"])
def test_a_simulation_with_too_few_places_gets_no_cluster(case):
    assert choose(case.problem.workload, "auto", H100).first.cluster > 1
    for places in (None, 1):
        with credit.simulate(resident_blocks=places):
            case.check(case())


@pytest.mark.parametrize("sync", ["stream", "row", "tile"])
def test_a_named_policy_is_kept_however_many_waves(sync):
    assert choose(Point("conv_pair", 10**4, 56).problem.workload, sync, H100).link == sync


@pytest.mark.parametrize("rows", [193, 700, 1100])
def test_batches_that_fill_the_same_tiles_share_the_choice_that_each_would_get(rows):
    own, near = (Point("mlp", each).problem.workload for each in (rows, rows + 1))
    assert choose(own, "auto", H100) is choose(near, "auto", H100)
    assert choose(own, "auto", H100) == _choose(own, "auto", H100)


def with_largest_epilogues(point):
    x, w1, w2 = (blank(shape, BFLOAT16) for shape in point.shapes)
    vector = blank(w2.shape[:1], BFLOAT16)
    if point.op == "mlp":
        return mlp.pose(x, w1, w2, w_up=w1, bias2=vector)
    optional = dict.fromkeys(conv_pair.BASIC_BLOCK.arrays[3:], vector) | {"residual": x}
    return conv_pair.pose(x, w1, w2, "relu", 1e-5, 1e-5, **optional)


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_90", "sm_120"])
def test_every_candidate_fits_its_gpu(arch):
    class Gpu:
        device, limits = None, limits_of(arch)

        def bind(self, source, launch, arguments):
            sizes.append(launch.shared_bytes)

    (major, minor), sizes = Gpu.limits.capability, []
    room = {"shared_bytes_per_multiprocessor": Gpu.limits.shared_bytes + 1024}
    profile = dataclasses.replace(H100, compute_major=major, compute_minor=minor, **room)
    for point in (POINTS[8], POINTS[-1], Point("conv_pair", 1, 7), Point("conv_pair", 1, 300, 192)):
        for workload, matrices, _ in (point.problem, with_largest_epilogues(point)):
            tilings = candidates.tilings(workload.first, profile)
            for tiling in {each._replace(splits=each.cluster) for each in tilings}:
                Plan(Gpu(), workload, Choice(tiling, tiling, 1, "stream"), matrices)
                if arch == "sm_90":
                    blocks = candidates.blocks_per_multiprocessor(tiling, profile)
                    assert blocks * (max(sizes[-2:]) + 1024) <= profile.shared_bytes_per_multiprocessor
    assert 0 < max(sizes) <= Gpu.limits.shared_bytes
