"""The bandwidth ceiling: the fastest kernel that reads 1 GiB and writes 1 GiB."""

import functools

import torch
import triton
import triton.language as tl

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import gpu_lock
from bench.harness.results import Ceiling, Timing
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


def measure_ceiling() -> Ceiling:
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
                kernels[name] = Timing(failure=report_failure(name, error).reason)
        for name, samples in zip(replays, time_interleaved(list(replays.values())), strict=True):
            replays[name].replay_over_poison()
            correct = torch.equal(target, -source)
            kernels[name] = Timing(samples_ms=samples) if correct else Timing(failure="wrong answer")
    if not any(timing.ms for timing in kernels.values()):
        raise RuntimeError("no streaming kernel worked")
    return Ceiling(source.nbytes + target.nbytes, kernels)
