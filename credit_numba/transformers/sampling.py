"""`ops.sample` inside `generate`."""

from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessor

from credit_numba import ops
from credit_numba.rowwise.decorator import rowwise
from credit_numba.rowwise.functions.lines import require
from credit_numba.rowwise.functions.reductions import columns

_NO_TOKEN = "no token can be drawn, since a row of scores has a NaN or only -inf, or an option is invalid"


@rowwise(per_row=["token"])
def _only(scores: Any, token: Any) -> Any:
    require(scores.graph, token >= 0, _NO_TOKEN)
    return np.where(columns(scores) == token, 0, -np.inf).astype(scores.dtype)


class SamplingLogitsProcessor(LogitsProcessor):
    """Draws each row's next token as `ops.sample` does, and gives it the score 0 and all others -inf.

    So the warpers and the draw that `generate` adds afterwards, such as its default `top_k=50`, change
    nothing. Each option is a number, or has one value for each row. With no `seed` it follows
    `torch.manual_seed`. For a sampler of your own, override `draw`.
    """

    def __init__(
        self, temperature: Any = 1.0, top_k: Any = 0, top_p: Any = 1.0, min_p: Any = 0.0, *, seed: Any = None
    ) -> None:
        self.filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        self.seed = seed

    def draw(self, input_ids: torch.Tensor, scores: torch.Tensor, seed: Any, offset: int) -> torch.Tensor:
        """A token for each row."""
        return ops.sample(scores, **self.filters, seed=seed, offset=offset)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        seed = int(torch.randint(2**62, (), device="cpu")) if self.seed is None else self.seed
        # A position, and not a count of calls: assisted decoding asks about one position several times.
        return _only(scores, self.draw(input_ids, scores, seed, input_ids.shape[-1]))
