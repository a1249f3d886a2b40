"""Pipelines that are slow or wrong. As a script, it runs one on the GPU, which a fault leaves unusable."""

import sys

from numba import cuda

import credit_numba as credit
from credit_numba import sync
from credit_numba.intrinsics.clock import nanoseconds
from tests.sync.kernels import BLOCK, double, element


@credit.jit
def produce(stage, h, forgets, delay):
    """If it `forgets`, the threads of tile (1, 1) leave in two ways before they post. `delay` is in ns."""
    (row, column), end = stage.tile(), nanoseconds() + delay
    if row + column == 2:
        while nanoseconds() < end:
            cuda.nanosleep(1000)
        if forgets[0] == 1 or (forgets[0] and cuda.threadIdx.x):
            return
        if forgets[0]:
            raise ValueError
    h[element(stage)] = 1
    stage.post(row, column)


def after(producer=produce, tiles=(2, 2), **options):
    first = sync.Stage(producer, ["h", "forgets", "delay"], (2, 2), BLOCK)
    second = sync.Stage(double, ["h", "y", "no_delay"], tiles, BLOCK)
    return sync.Pipeline([first, second], [sync.Dependency(first, "h", second)], **options)


def main(scenario):
    import torch

    h, y = torch.zeros(2, 4, 6, device="cuda")
    forgets = torch.tensor(
        [{"forgets": 1, "raises": 2, "streams": 1, "check": 1}.get(scenario, 0)], device="cuda"
    )
    options = {"limit": {"time_limit": 0.05}, "streams": {"launch": "streams"}, "outside": {"tiles": (2, 3)}}
    pipeline, delay = after(**options.get(scenario, {})), {"slow": 6 * 10**9, "limit": 10**9}.get(scenario, 0)
    arguments = {"h": h, "y": y, "forgets": forgets, "delay": delay, "no_delay": 0}
    try:
        pipeline(**arguments)
        if scenario == "check":
            pipeline.check()
        if scenario == "replay":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                pipeline(**arguments)
            del pipeline
            graph.replay()
            torch.cuda.synchronize()
            print("replayed", flush=True)
            forgets.fill_(1)
            graph.replay()
        print("sum", y.sum().item(), flush=True)
    except credit.DeadlockError as error:
        print("raised", error, flush=True)
        raise


if __name__ == "__main__":
    main(sys.argv[1])
