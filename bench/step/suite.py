"""A whole training step of a language model."""

import gc
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from bench.harness.gpu_lock import exit_if_hung, gpu_lock, settle
from bench.harness.results import Record, Results
from bench.harness.suite import Sharing, Suite, Task

_MODELS = ("Llama-3.2-1B", "Qwen3-0.6B")
_CONTENDERS = ("ours", "liger", "liger:large_chunks", "torch", "compile")
_CHECKED_STEPS = 3  # they are not timed
_LEAST_TIMED_STEPS, _TIMED_SEQUENCES = 5, 20
_WARM_UP_SECONDS = 100
_LOSS_TOLERANCE = 0.01


class Point(NamedTuple):
    model: str
    sequences: int
    length: int = 2048

    @property
    def name(self) -> str:
        return f"{self.model}/{self.sequences * self.length}"


class Step(Suite):
    """Time a training step of two language models, patched by us, beside stock, Liger and torch.compile.

    It needs 80 GB on the GPU. Stock PyTorch always runs, since the others' losses are checked against it.
    """

    sharing = Sharing.TURNS_AND_EXIT
    distributions = ("transformers", "liger-kernel")

    def points(self) -> Sequence[Point]:
        return [Point(model, sequences) for model in _MODELS for sequences in (8, 1)]

    def contenders(self, point: Point) -> Sequence[str]:
        return _CONTENDERS

    def tasks(self, point: Point, contenders: list[str]) -> list[Task]:
        return [Task(point, [name]) for name in _CONTENDERS if name in {"torch", *contenders}]

    def turn(self, task: Task) -> tuple[bool, int]:
        """Stock's large batches need nearly all of the GPU's memory, so the other processes end first."""
        return "torch" in task.contenders, task.point.sequences

    def prepare(self, task: Task) -> None:
        """Compiles the kernels on a model of two layers, so that all workers fit on the GPU at once."""
        from bench.step.contenders import build, loss_of  # only workers spend seconds on transformers

        # Only torch.compile compiles each size apart. The others find the large batch's kernels on disk.
        is_large = task.point.sequences > 1
        for name in [name for name in task.contenders if name == "compile" or (is_large and name != "torch")]:
            with task.suspecting(name), exit_if_hung(_WARM_UP_SECONDS):
                loss = loss_of(name, model := build(task.point.model, self.device, num_hidden_layers=2))
                for _ in range(2):
                    loss(_tokens(task.point, model)).backward()
                    model.zero_grad()
            del model, loss
            gc.collect()

    def measure(self, task: Task) -> list[Record]:
        from bench.step.contenders import build, loss_of

        point, (name,) = task.point, task.contenders
        with task.suspecting(name), gpu_lock.held():
            loss_of_tokens = loss_of(name, model := build(point.model, self.device))
            _initialise(model)
            gc.collect()
            settle()
            tokens, losses, times = _tokens(point, model), [], []
            optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
            torch.cuda.reset_peak_memory_stats()
            timed = max(_LEAST_TIMED_STEPS, _TIMED_SEQUENCES // point.sequences)
            for _ in range(_CHECKED_STEPS + timed):
                started = time.perf_counter()
                loss = loss_of_tokens(tokens)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                losses.append(loss.item())  # waits for the whole step
                times.append(1e3 * (time.perf_counter() - started))
            peak = torch.cuda.max_memory_allocated()
        figures = {"ms": times[_CHECKED_STEPS:], "peak_bytes": peak, "losses": losses[:_CHECKED_STEPS]}
        return [Record(point.name, name, figures, accurate=None)]

    def review(self, fresh: Results) -> None:
        for record in fresh.records:
            if record.is_timed and (stock := fresh.at(record.point, "torch")).is_timed:
                pairs = zip(record.figures["losses"], stock.figures["losses"], strict=True)
                errors = [abs(loss / wanted - 1) for loss, wanted in pairs]
                record.errors = {"loss": math.inf if any(map(math.isnan, errors)) else max(errors)}
                record.accurate = record.errors["loss"] <= _LOSS_TOLERANCE


def _tokens(point: Point, model: Any) -> torch.Tensor:
    shape, generator = (point.sequences, point.length), torch.Generator().manual_seed(0)
    return torch.randint(model.config.vocab_size, shape, generator=generator).to(model.device)


@torch.no_grad()
def _initialise(model: Any) -> None:
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.02)
        else:
            parameter.fill_(1)
