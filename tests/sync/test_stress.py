"""Many runs and replays on a GPU, with changing inputs, a poisoned intermediate and a slow producer."""

import os
import subprocess
import sys

import pytest

from credit_numba import sync
from tests.sync.kernels import BLOCK, SIDE, double

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")
# Each stage has about twice the blocks that a large GPU holds.
TILES = (96, 96)


class Run:
    def __init__(self, mode):
        first = sync.Stage(double, ["x", "h", "delay"], TILES, BLOCK)
        second = sync.Stage(double, ["h", "y", "no_delay"], TILES, BLOCK, order=sync.column_major)
        self.pipeline = sync.Pipeline([first, second], [sync.Dependency(first, "h", second)], launch=mode)
        self.x, self.h, self.y = torch.zeros(3, SIDE * TILES[0], SIDE * TILES[1], device="cuda")
        self.steps, self.wrong = torch.zeros(2, dtype=torch.int64, device="cuda")

    def __call__(self):
        self.x += 1
        self.h.fill_(float("nan"))
        self.pipeline(x=self.x, h=self.h, y=self.y, delay=30, no_delay=0)
        self.steps += 1
        self.wrong += (self.y != 4 * self.steps).sum()

    def check(self, steps):
        self.pipeline.check()
        assert (self.steps.item(), self.wrong.item()) == (steps, 0)


@pytest.mark.parametrize("mode", ["dependent", "streams"])
def test_runs(mode):
    with torch.cuda.stream(torch.cuda.Stream()):
        run = Run(mode)
        for _ in range(10_000):
            run()
        run.check(10_000)


@pytest.mark.parametrize("mode", ["dependent", "streams"])
def test_replays(mode):
    run, graph = Run(mode), torch.cuda.CUDAGraph()
    run()
    with torch.cuda.graph(graph):
        run()
    for _ in range(1000):
        graph.replay()
    run.check(1001)


@pytest.mark.parametrize("mode", ["dependent", "streams"])
@pytest.mark.parametrize("setting", [{"CUDA_LAUNCH_BLOCKING": "1"}, {"CUDA_MODULE_LOADING": "LAZY"}], ids=str)
def test_when_launches_block_or_kernels_load_lazily(mode, setting):
    tests = [f"{__file__}::{name}[{mode}]" for name in ("test_runs", "test_replays")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
