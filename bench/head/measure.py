"""One group of contenders at one shape, in a worker of its own."""

import faulthandler
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import gpu_lock, nobody_warming_up, settle, warming_up
from bench.head.contenders import GROUPS, Loss
from bench.head.results import OURS, Measured
from credit_numba import ops

_ROUNDS, _CALLS, _REFERENCE_ROWS = 5, 2, 2048
_FAR_BEHIND = 1.15  # a contender that is so many times slower than ours gets only one round
_LOGITS_SPREAD = 3  # wide enough for the softmax to count in the gradients beside the labels
_COMPILING_SECONDS = 45  # nothing is timed until every worker has compiled, so a slow peer is ended


class Task(NamedTuple):
    group: str
    shape: tuple[int, ...]  # tokens, width and classes
    device: str


def _inputs(task: Task) -> tuple[Tensor, Tensor, Tensor]:
    tokens, width, classes = task.shape
    torch.manual_seed(0)
    hidden, weight = (
        torch.randn(rows, width, dtype=torch.bfloat16, device=task.device) for rows in (tokens, classes)
    )
    weight *= _LOGITS_SPREAD / width**0.5
    return (
        hidden.requires_grad_(),
        weight.requires_grad_(),
        torch.randint(classes, (tokens,), device=task.device),
    )


def _step(loss: Loss, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    value = loss(*inputs)
    return value.detach(), *torch.autograd.grad(value, inputs[:2])


@torch.no_grad()
def _reference(hidden: Tensor, weight: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """In float32. TF32 products are exact on bfloat16 inputs, and keep three more bits of the rest."""
    was_allowed, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    hidden, weight = hidden.float(), weight.float()
    loss, dhidden, dweight = hidden.new_zeros(()), [], torch.zeros_like(weight)
    for rows, labels in zip(hidden.split(_REFERENCE_ROWS), target.split(_REFERENCE_ROWS), strict=True):
        logprobs, at = (rows @ weight.T).log_softmax(1), (torch.arange(len(rows), device=rows.device), labels)
        loss -= logprobs[at].sum()
        dlogits = logprobs.exp_()
        dlogits[at] -= 1
        dhidden.append(dlogits @ weight)
        dweight.addmm_(dlogits.T, rows)
    torch.backends.cuda.matmul.allow_tf32 = was_allowed
    return tuple(each / len(target) for each in (loss, torch.cat(dhidden), dweight))


def _error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [(each - wanted).norm() / wanted.norm() for each, wanted in zip(found, expected, strict=True)]
    return torch.stack(errors).nan_to_num(torch.finfo(torch.float32).max).max().item()


@contextmanager
def _compiling(task: Task) -> Iterator[None]:
    if task.device == "cpu":
        yield
        return
    with warming_up():
        if task.group == "pytorch":
            from bench.harness.inductor import make_inductor_take_turns  # slow to import

            make_inductor_take_turns()
        else:
            faulthandler.dump_traceback_later(_COMPILING_SECONDS, exit=True)
        yield
        settle()
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _alone_on_the_device(task: Task) -> Iterator[None]:
    if task.device == "cpu":
        yield
        return
    with nobody_warming_up(), gpu_lock.held():
        yield


def measure(task: Task) -> list[Measured]:
    group = GROUPS[task.group](task.shape[0])
    losses = {OURS: ops.linear_cross_entropy} | group.losses
    measured = {name: Measured(name, list(task.shape)) for name in losses}
    samples: dict[str, list[float]] = {name: [] for name in losses}
    is_cuda = task.device == "cuda"

    def on_each(names: Sequence[str], action: Callable[[str], object]) -> None:
        for name in [name for name in names if measured[name].failure is None]:
            try:
                action(name)
            except Exception as error:
                measured[name].failure = report_failure(f"{name} at {task.shape}", error).reason

    def check(name: str) -> None:
        measured[name].error = _error(_step(losses[name], inputs), expected)

    def sample(name: str) -> None:
        if samples[name] and min(samples[name]) > _FAR_BEHIND * max(samples[OURS], default=math.inf):
            return
        _step(losses[name], inputs)  # the clock rate follows the power that the last calls drew
        if is_cuda:
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
        start = time.perf_counter()
        for _ in range(_CALLS):
            _step(losses[name], inputs)
        if is_cuda:
            torch.cuda.synchronize()
        samples[name].append(1e3 * (time.perf_counter() - start) / _CALLS)
        if is_cuda:
            measured[name].peak_bytes = torch.cuda.max_memory_allocated() - before

    with _compiling(task):
        on_each(group.compiling, lambda name: _step(losses[name], _inputs(task)))
    if all(measured[name].failure for name in group.compiling):
        return [measured[name] for name in group.compiling]
    with _alone_on_the_device(task):
        inputs: Sequence[Tensor] = _inputs(task)
        expected = _reference(*inputs)
        on_each([*losses], check)
        for turn in range(_ROUNDS):
            on_each([*losses][turn:] + [*losses][:turn][::-1], sample)
        inputs = expected = ()  # the lock then returns their memory
    for name, each in measured.items():
        if each.failure is None:
            each.ms = statistics.median(samples[name])
            each.ours_ms = measured[OURS].ms
    return [each for name, each in measured.items() if name != OURS or task.group == "pytorch"]
