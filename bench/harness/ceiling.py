"""The bandwidth ceiling: the fastest kernel that reads 1 GiB and writes 1 GiB."""

import functools
import statistics

import torch
import triton
import triton.language as tl

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import gpu_lock
from bench.harness.timing import Call, Replay, time_interleaved

ELEMENTS = 1 << 28
CALLS_PER_REPLAY = 4  # so that the gap between replays does not lower the ceiling
BLOCKS_AND_WARPS = ((1024, 4), (2048, 16), (4096, 8))


@triton.jit
def _negate(source: tl.tensor, target: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, -tl.load(source + at))


def _torch_stream(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    # Not Tensor.copy_: in a graph it becomes a memcpy node, which is slower than a kernel.
    return torch.neg(source, out=target)


def _triton_stream(block: int, warps: int, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    _negate[(len(source) // block,)](source, target, BLOCK=block, num_warps=warps)
    return target


def measure_ceiling() -> tuple[float, dict[str, list[float]]]:
    """In GB/s, and the times of each kernel that gave the right answer."""
    calls: dict[str, Call] = {"torch.neg": _torch_stream}
    for block, warps in BLOCKS_AND_WARPS:
        calls[f"triton, block {block}, {warps} warps"] = functools.partial(_triton_stream, block, warps)
    kernels, replays = {}, {}
    with gpu_lock.held():
        source = torch.randn(ELEMENTS, device="cuda")
        target = torch.empty_like(source)
        for name, call in calls.items():
            try:
                replays[name] = Replay(call, [(source, target)] * CALLS_PER_REPLAY)
            except Exception as error:
                report_failure(name, error)
        for name, samples in zip(replays, time_interleaved(list(replays.values())), strict=True):
            replays[name].replay_over_poison()
            if torch.equal(target, -source):
                kernels[name] = samples
    if not kernels:
        raise RuntimeError("no streaming kernel worked")
    return (source.nbytes + target.nbytes) / min(map(statistics.median, kernels.values())) / 1e6, kernels
