"""Runs a pipeline with a `Copy` on the GPU. It is a script, since a wait that went wrong would never end."""

import sys

import torch

from credit_numba import ops, sync
from credit_numba.matmul.variant import Tiling
from tests.sync.kernels import BLOCK, SIDE, double
from tests.sync.test_copies import after_a_product, sending
from tests.sync.test_reports import no_post, skips_a_post

SIZE = 512


def upstream():
    first = sync.Stage(no_post, ["x", "h", "delay"], (2, 2), BLOCK)
    second, copy = sync.Stage(double, ["h", "y", "delay"], (2, 2), BLOCK), sync.Copy("y", "host", SIDE)
    edges = [sync.Dependency(first, "h", second), sync.Dependency(second, "y", copy)]
    return sync.Pipeline([first, second, copy], edges)


def case(scenario, x, y, host):
    """The call, and what it leaves in `host`, given `x`."""
    if scenario == "product":
        pipeline, w = after_a_product(SIZE, SIZE, SIZE, Tiling(64, 64, 1, 2)), torch.eye(SIZE).to(x)
        return lambda: pipeline(a=x, w=w, c=y, sums=torch.empty(0, device="cuda"), host=host), lambda: x
    if scenario == "rows":
        rows, copy = sync.RowStage(ops.softmax, ["x"], ["y"], SIZE, 1), sync.Copy("y", "host")
        pipeline = sync.Pipeline([rows, copy], [sync.Dependency(rows, "y", copy)])
        return lambda: pipeline(x=x, y=y, host=host), lambda: x.softmax(-1)
    if scenario == "upstream":
        return lambda: upstream()(x=x[:4], h=x[:4].clone(), y=y[:4], host=host[:4], delay=0), lambda: x
    kernel = skips_a_post if scenario == "forgets" else double
    pipeline = sending(kernel, launch=scenario if scenario == "streams" else None)
    return lambda: pipeline(x=x, y=y, host=host, delay=200), lambda: 2 * x


def main(scenario):
    x, y = torch.zeros(2, SIZE, SIZE, device="cuda", dtype=torch.half if scenario == "product" else None)
    host = torch.empty_like(y) if scenario == "device" else y.cpu().pin_memory()
    call, expected = case(scenario, x, y, host)
    call()
    torch.cuda.synchronize()
    if scenario == "graph":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            call()
        call = graph.replay
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for step in range(200):
            for _ in range(1 + step % 3):  # several calls may be in flight
                x.normal_()
                y.fill_(float("nan"))
                call()
            stream.synchronize()
            torch.testing.assert_close(host.clone().cpu(), expected().cpu())
    print("right")


if __name__ == "__main__":
    main(sys.argv[1])
