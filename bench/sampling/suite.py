"""Top-k, filters and sampling."""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from bench.harness import timing
from bench.harness.contest import Contest, Form, Verdict, WrongAnswerError
from bench.harness.suite import CannotRunError, positive
from bench.harness.timing import Tensors
from bench.sampling.check import is_right
from bench.sampling.contenders import CALLS
from bench.sampling.jobs import KINDS, MODEL, ROWS, WORK, Job
from bench.sampling.logits import logits_of, zeros

_LEAST_CALLS, _MOST_CALLS = 2, 20  # in a replay
_OFFSET_STEP = 2**20  # more random numbers than any contender's call takes from one stream


class Sampling(Contest):
    """Time topk, filter_logits and sample beside PyTorch, FlashInfer and SGLang.

    The last two compile for minutes on first use. Every top-k may be unsorted.
    """

    rounds, eager_rounds, warm_up_seconds = 5, 3, 600
    distributions = ("flashinfer-python", "sglang")

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--rows", nargs="+", type=positive, metavar="M", help=f"default: {' '.join(map(str, ROWS))}")
        add("--model-logits", type=Path, metavar="FILE", help="a 2-D .npy file from `python -m bench logits`")

    def points(self) -> Sequence[Job]:
        widths = {name: kind.width for name, kind in KINDS.items() if name != MODEL}
        if path := self.options.model_logits:
            try:
                _, widths[MODEL] = np.load(path, mmap_mode="r").shape
            except (OSError, ValueError, EOFError, AttributeError) as error:
                raise CannotRunError(f"--model-logits needs a 2-D .npy file, and {path} is none") from error
        counts = dict.fromkeys(self.options.rows or ROWS)
        return [
            Job(title, kind, rows, widths[kind])
            for kind, title, rows in itertools.product(widths, WORK, counts)
        ]

    def contenders(self, point: Job) -> Sequence[str]:
        more = {
            "topk": ["sglang", "sglang:deepselect"],
            "sample": ["flashinfer:cake"] * bool(point.work.top_k),
        }
        return ["ours", "torch", "flashinfer", *more.get(point.work.op, [])]

    def forms(self, point: Job, contender: str) -> list[Form]:
        return [Form(CALLS[contender](point, self.device))]

    def warm_up_inputs(self, point: Job) -> Tensors:
        return zeros(point, self.device), torch.tensor([0], device=self.device)

    def input_sets(self, point: Job) -> list[Tensors]:
        """One array, so that a small batch is served from L2, as it is after a model's last layer.

        Each call has its own offset, since the time that top-p takes depends on the token that it draws.
        """
        x = logits_of(point, self.device, self.options.model_logits)
        calls = min(_MOST_CALLS, max(_LEAST_CALLS, timing.REPLAY_BYTES // x.nbytes))
        return [(x, torch.tensor([_OFFSET_STEP * call], device=self.device)) for call in range(calls)]

    def check(self, point: Job, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        if not is_right(point.work, inputs[0][0], outputs[0], contender == "ours"):
            raise WrongAnswerError("it differs from a stable sort")
        return {}, True
