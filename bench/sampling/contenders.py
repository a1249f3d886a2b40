"""Each contender's call on the logits and a generator's offset.

A sampler returns tokens, a filter returns logits, and a top-k returns indices last, in any order.
"""

from collections.abc import Callable

import torch

from bench.harness.timing import Call
from bench.sampling.jobs import Job
from credit_numba import ops

_SEED = 1234


def _ours(job: Job, device: str) -> Call:
    op, top_k, top_p, min_p = job.work
    calls: dict[str, Call] = {
        "topk": lambda x, _: ops.topk(x, top_k, sorted=False),
        "filter_logits": lambda x, _: ops.filter_logits(x, top_k=top_k),
        "sample": lambda x, offset: ops.sample(x, 1.0, top_k, top_p, min_p, seed=_SEED, offset=offset),
    }
    return calls[op]


def _torch(job: Job, device: str) -> Call:
    op, top_k, top_p, min_p = job.work

    def sample(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        order = None
        if top_k or top_p < 1:
            x, order = x.topk(top_k) if top_k else x.sort(descending=True)
        p = x.softmax(-1, torch.float32)
        if top_p < 1:
            p = p.masked_fill(p.cumsum(-1) - p >= top_p, 0)
        if min_p:
            p = p.masked_fill(p < min_p * p.amax(-1, keepdim=True), 0)
        place = (p / torch.empty_like(p).exponential_()).argmax(-1, keepdim=True)
        return (place if order is None else order.gather(-1, place))[:, 0]

    calls: dict[str, Call] = {
        "topk": lambda x, _: x.topk(top_k, sorted=False),
        "filter_logits": lambda x, _: x.masked_fill(x < x.topk(top_k).values[:, -1:], -torch.inf),
        "sample": sample,
    }
    return calls[op]


def _flashinfer(job: Job, device: str) -> Call:
    import flashinfer
    from flashinfer import sampling

    op, top_k, top_p, min_p = job.work
    seed = torch.tensor([_SEED], device=device)

    def state(offset: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"seed": seed, "offset": offset}

    if op == "topk":
        return lambda x, _: flashinfer.top_k(x, top_k)
    if op == "filter_logits":
        return lambda x, _: sampling.top_k_mask_logits(x, top_k)
    if top_k:
        return lambda x, offset: sampling.top_k_top_p_sampling_from_logits(x, top_k, top_p, **state(offset))
    if top_p < 1:
        return lambda x, offset: sampling.top_p_sampling_from_probs(
            sampling.softmax(x), top_p, **state(offset)
        )
    if min_p:
        return lambda x, offset: sampling.min_p_sampling_from_probs(
            sampling.softmax(x), min_p, **state(offset)
        )
    return lambda x, offset: sampling.sampling_from_logits(x, **state(offset))


def _cake(job: Job, device: str) -> Call:
    """FlashInfer's other sampler for top-k with top-p."""
    from flashinfer import cake_sampling, sampling

    _, top_k, top_p, _ = job.work
    return lambda x, _: cake_sampling.top_k_top_p_sampling_from_probs(
        sampling.softmax(x), top_k, top_p, philox_seed=_SEED, philox_offset=0
    )


def _sglang(job: Job, device: str) -> Call:
    """It gives no values. Its plan is made outside the timing."""
    from sglang.kernels.ops.attention.dsv4.topk import plan_topk_v2, topk_transform_paged_v2

    lengths = torch.full((job.rows,), job.width, dtype=torch.int32, device=device)
    plan, indices = plan_topk_v2(lengths), lengths.new_empty(job.rows, job.work.top_k)

    def call(x: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        topk_transform_paged_v2(x, lengths, None, indices, 1, plan)
        return indices

    return call


def _deepselect(job: Job, device: str) -> Call:
    """SGLang's other top-k. It gives no values either."""
    from sglang.kernels.ops.attention import deep_select

    top_k = job.work.top_k
    return lambda x, _: deep_select.topk(x, top_k)[1]


CALLS: dict[str, Callable[[Job, str], Call]] = {
    "ours": _ours,
    "torch": _torch,
    "flashinfer": _flashinfer,
    "flashinfer:cake": _cake,
    "sglang": _sglang,
    "sglang:deepselect": _deepselect,
}
