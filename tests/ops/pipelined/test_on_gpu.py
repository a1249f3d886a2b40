"""The paper's sizes, and many runs and replays with changing inputs and poisoned intermediates."""

import os
import subprocess
import sys

import numpy as np
import pytest

from credit_numba.dispatch.libraries import describe
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice
from tests.matmul.support import instructions
from tests.support.compare import BFLOAT16
from tests.support.pipelined import attention_case, conv_case, mlp_case

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
FULL_SIZE = {
    "mlp 1": lambda: mlp_case(1, 12288, 6144, 12288),
    "mlp 300": lambda: mlp_case(300, 12288, 6144, 12288, BFLOAT16),
    "attention 1 × 600": lambda: attention_case(1, 600, 12, 128, 12288, 12288, BFLOAT16),
    "attention 9 × 77": lambda: attention_case(9, 77, 5, 80, 400, 400),
    "convolution 56": lambda: conv_case(8, 56, 56, 64, 64, 64),
    "convolution 7": lambda: conv_case(3, 7, 7, 512, 512, 512, BFLOAT16),
    "gated mlp": lambda: mlp_case(40, 4096, 14336, 4096, BFLOAT16).having("w_up", "x", activation="silu"),
    "residual block": lambda: conv_case(16, 56, 56, 64, 64, 64).having("bias1", "bias2", "x"),
    "one wide line": lambda: conv_case(1, 1, 70000, 8, 72, 8),
    "one pixel each": lambda: conv_case(300, 1, 1, 136, 8, 200),
}
# Each stage has more blocks than a large GPU holds.
STRESSED = {
    "mlp": lambda: mlp_case(2500, 256, 1024, 1024),
    "attention": lambda: attention_case(5, 700, 8, 64, 256, 1024),
    "convolution": lambda: conv_case(32, 28, 28, 64, 128, 64),
}
TILING = Tiling(64, 128, 1, 4)


@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_size(name):
    case = FULL_SIZE[name]()
    expected = case.expected()
    for sync in ("auto", "stream", "tile", "row"):
        case.check(case(sync), expected)


@pytest.mark.parametrize("op", STRESSED)
def test_the_kernels_of_other_gpus(op):
    case = STRESSED[op]()
    with instructions(portable=True):
        case.check(case.run(Choice(Tiling(128, 64, 2), TILING, 256, "tile")))


class Run:
    """The kernels are deterministic, so every run must give the bits of one in stream order."""

    def __init__(self, op, link, mode):
        case, choice = STRESSED[op](), Choice(TILING, TILING, 256, link)
        self.x, *self.weights = (torch.from_numpy(each).cuda() for each in case.arrays)
        negated = case._replace(arrays=(-case.arrays[0], *case.arrays[1:]))
        results = [each.run(choice._replace(link="stream")) for each in (case, negated)]
        case.check(results[0])
        self.expected, self.y = (
            torch.from_numpy(np.stack(results)).cuda(),
            torch.from_numpy(results[0]).cuda(),
        )
        self.plan, self.wrong = case.plan(choice, mode), torch.zeros((), dtype=torch.int64, device="cuda")
        # All the scratch, so that it can be poisoned: the counters too.
        sizes = [each.size * each.dtype.itemsize for each in list(self.plan.prepared.layouts.values())[4:]]
        self.scratch = [torch.empty(size + 1, dtype=torch.uint8, device="cuda") for size in sizes]
        self.arrays = [describe("an array", each) for each in (self.x, *self.weights, self.y, *self.scratch)]

    def twice(self):
        for expected in self.expected:
            torch._foreach_zero_(self.scratch)
            torch._foreach_add_(self.scratch, 127)  # NaN, or a count that is already reached
            self.plan.prepared(self.arrays, torch.cuda.current_stream().cuda_stream)
            self.wrong += (self.y != expected).sum()
            self.x.neg_()

    def check(self):
        assert self.wrong.item() == 0


@pytest.mark.parametrize("mode", ["dependent", "streams"])
@pytest.mark.parametrize(("op", "link"), [("mlp", "row"), ("attention", "tile"), ("convolution", "tile")])
def test_runs_and_replays(op, link, mode):
    with torch.cuda.stream(torch.cuda.Stream()):
        run, graph = Run(op, link, mode), torch.cuda.CUDAGraph()
        for _ in range(500):
            run.twice()
        with torch.cuda.graph(graph):
            run.twice()
        for _ in range(500):
            graph.replay()
        run.check()


def test_when_launches_block():
    tests = [f"{__file__}::test_runs_and_replays[attention-tile-{mode}]" for mode in ("dependent", "streams")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(
        command, env=os.environ | {"CUDA_LAUNCH_BLOCKING": "1"}, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout


def test_a_graph_of_a_first_call_keeps_its_own_maps_and_tables():
    from credit_numba.ops.pipelined import call

    case = mlp_case(256, 256, 256, 256)
    x, w1, w2 = (torch.from_numpy(each).cuda() for each in case.arrays)
    other = torch.zeros_like(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = case.op(other, w1, w2, "row")
    case.op(-x, w1, w2, "row")
    call._PLANS.clear()
    for rows in range(1, 30):  # their tables would take the place of any that were freed
        case.op(x[:rows], w1, w2, "row")
    other.copy_(x)
    graph.replay()
    case.check(y.cpu().numpy())
