"""One contender on one model, in a worker of its own: its warm-up, and then its timed steps."""

import contextlib
import faulthandler
import gc
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from bench.harness.gpu_lock import gpu_lock, nobody_warming_up, warming_up
from bench.step.jobs import Job
from bench.step.results import Measured

_LENGTH, _TOY_LENGTH = 2048, 16
_CHECKED_STEPS = 3  # they are not timed
_LEAST_TIMED_STEPS, _TIMED_SEQUENCES = 5, 20
_WARM_UP_SECONDS = 75


def _tokens(job: Job, model: Any, rows: int) -> torch.Tensor:
    shape = rows, _TOY_LENGTH if job.is_toy else _LENGTH
    tokens = torch.randint(model.config.vocab_size, shape, generator=torch.Generator().manual_seed(0))
    return tokens.to(model.device)


def warm_up(job: Job) -> None:
    """Compiles the kernels on a model of two layers, so that all workers fit on the GPU at once."""
    from bench.step.contenders import build, loss_of  # only workers spend seconds on importing transformers

    torch.set_num_threads(1)
    if job.contender == "stock":
        return
    faulthandler.dump_traceback_later(_WARM_UP_SECONDS, exit=True)
    with warming_up():
        model = build(job.model, job.is_toy, num_hidden_layers=2)
        loss = loss_of(job.contender, model)
        for rows in job.batches:
            for _ in range(2):
                loss(_tokens(job, model, rows)).backward()
                model.zero_grad()
    faulthandler.cancel_dump_traceback_later()


def release() -> None:
    """Gives back the memory of a task. It raises if the context is broken."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def measure(job: Job) -> list[Measured]:
    from bench.step.contenders import build, loss_of

    with nobody_warming_up(), contextlib.nullcontext() if job.is_toy else gpu_lock.held():
        model = build(job.model, job.is_toy)
        loss = loss_of(job.contender, model)
        return [_train(job, model, loss, rows) for rows in job.batches]


@torch.no_grad()
def _initialise(model: Any) -> None:
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.02)
        else:
            parameter.fill_(1)


def _train(
    job: Job, model: Any, loss_of_tokens: Callable[[torch.Tensor], torch.Tensor], rows: int
) -> Measured:
    _initialise(model)
    release()
    tokens = _tokens(job, model, rows)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if tokens.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    losses, seconds = [], []
    for _ in range(_CHECKED_STEPS + max(_LEAST_TIMED_STEPS, _TIMED_SEQUENCES // rows)):
        started = time.perf_counter()
        loss = loss_of_tokens(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the whole step
        seconds.append(time.perf_counter() - started)
    return Measured(
        job.model,
        job.contender,
        tokens.numel(),
        1e3 * statistics.median(seconds[_CHECKED_STEPS:]),
        torch.cuda.max_memory_allocated() if tokens.is_cuda else None,
        [each if math.isfinite(each) else None for each in losses[:_CHECKED_STEPS]],
    )
