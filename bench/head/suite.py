"""The linear head."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import torch
from torch import Tensor

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import exit_if_hung, gpu_lock
from bench.harness.results import Record, library_of
from bench.harness.suite import Suite, Task, dimensions, positive
from bench.head.contenders import COMPILING, GROUPS, LOSSES, Loss

_SHAPES = [(16384, 896, 151936), (16384, 4096, 128256), (8192, 2304, 256000)]
# Of the worst of the loss and the two gradients, in norm. One rounding to bfloat16 gives 0.002.
_TOLERANCE = 0.01
_ROUNDS, _CALLS, _REFERENCE_ROWS = 5, 2, 2048
_FAR_BEHIND = 1.15  # a contender that is so many times slower than ours gets only one round
_LOGITS_SPREAD = 3  # wide enough for the softmax to count in the gradients beside the labels
_COMPILING_SECONDS = 45  # nothing is timed until every worker has compiled, so a slow peer is ended


class Point(NamedTuple):
    tokens: int
    width: int
    classes: int

    @property
    def name(self) -> str:
        return dimensions(self)


class Head(Suite):
    """Time linear_cross_entropy and both its gradients beside PyTorch, Liger and Cut Cross Entropy.

    It takes eager calls in bfloat16 by the wall clock, with their peak memory, and our other chunk sizes.
    """

    distributions = ("liger-kernel", "cut-cross-entropy")

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        names = ("TOKENS", "WIDTH", "CLASSES")
        parser.add_argument(
            "--shape", nargs=3, type=positive, action="append", metavar=names, help="repeatable"
        )

    def points(self) -> Sequence[Point]:
        return [Point(*shape) for shape in self.options.shape or _SHAPES]

    def contenders(self, point: Point) -> Sequence[str]:
        return list(LOSSES)

    def tasks(self, point: Point, contenders: list[str]) -> list[Task]:
        groups = [[name for name in contenders if name in group] for group in GROUPS]
        return [Task(point, group) for group in groups if group]

    def prepare(self, task: Task) -> None:
        for name in [name for name in task.contenders if name in COMPILING]:
            is_peer = library_of(name) in ("liger", "cce")
            # `measure` meets the same exception, and records it.
            with (
                task.suspecting(name),
                exit_if_hung(_COMPILING_SECONDS) if is_peer else nullcontext(),
                suppress(Exception),
            ):
                _step(LOSSES[name], _inputs(task.point, self.device))

    def measure(self, task: Task) -> list[Record]:
        records = {"ours": Record(task.point.name, "ours")} | task.records()
        samples: dict[str, list[float]] = {name: [] for name in records}

        def on_each(names: Sequence[str], action: Callable[[str], object]) -> None:
            for name in [name for name in names if records[name].failure is None]:
                with task.suspecting(name):
                    try:
                        action(name)
                    except Exception as error:
                        records[name].failure = report_failure(f"{name} at {task.point}", error).reason

        def check(name: str) -> None:
            error = _error(_step(LOSSES[name], inputs), expected)
            records[name].errors, records[name].accurate = {"worst": error}, error <= _TOLERANCE

        def sample(name: str) -> None:
            if samples[name] and min(samples[name]) > _FAR_BEHIND * max(samples["ours"], default=math.inf):
                return
            _step(LOSSES[name], inputs)  # the clock rate follows the power that the last calls drew
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
            before, start = torch.cuda.memory_allocated(), time.perf_counter()
            for _ in range(_CALLS):
                _step(LOSSES[name], inputs)
            torch.cuda.synchronize()
            samples[name].append(1e3 * (time.perf_counter() - start) / _CALLS)
            records[name].figures = {
                "ms": samples[name],
                "peak_bytes": torch.cuda.max_memory_allocated() - before,
            }

        with gpu_lock.held():
            inputs = _inputs(task.point, self.device)
            expected = _reference(*inputs)
            on_each([*records], check)
            for turn in range(_ROUNDS):
                on_each([*records][turn:] + [*records][:turn][::-1], sample)
        for record in records.values():
            record.figures["ours_ms"] = records["ours"]["ms"]  # timed in turns with it
        return [records[name] for name in task.contenders]


def _inputs(point: Point, device: str) -> tuple[Tensor, Tensor, Tensor]:
    tokens, width, classes = point
    torch.manual_seed(0)
    hidden, weight = (
        torch.randn(rows, width, dtype=torch.bfloat16, device=device) for rows in (tokens, classes)
    )
    weight *= _LOGITS_SPREAD / width**0.5
    return hidden.requires_grad_(), weight.requires_grad_(), torch.randint(classes, (tokens,), device=device)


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
