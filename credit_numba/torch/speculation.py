"""A reduced loss and its gradient in one read and one write, by guessing the upstream gradient.

The forward pass writes the gradient for the last upstream seen. The backward pass compares on the device,
and its kernel exits at once if the guess was right. It never rescales: what has underflowed in float16
cannot be scaled back up. After a wrong guess the forward pass only reads, until an upstream repeats.
"""

import functools
import math
from typing import Any

import numpy as np
import torch

from credit_numba import sim
from credit_numba.dispatch.torch_private import private
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch.arrays import has_gradient, packable, tensors_in, torch_dtype
from credit_numba.torch.backward import TensorCall, inherited

# Below this, the read that is saved takes less time than the extra launches.
MIN_BYTES = 2**24
_ONE_WARP = Schedule(cluster=1, threads=32)
# Never freed, because CUDA graphs hold their addresses. No value in one can make a result wrong.
_latest: dict[tuple[int, torch.device, torch.dtype], torch.Tensor] = {}
# A state is the last upstream, and whether that differed from the one before.
_UPSTREAM, _IS_IN_DOUBT = 0, 1


@functools.partial(RowFunction.of, widens=True)
def _judge(latest: Any, guessed: Any, upstream: Any) -> Any:
    """The next state, and whether a forward pass from the state `guessed` wrote this gradient."""
    following = np.where(columns(latest) == _UPSTREAM, upstream, latest[_UPSTREAM] != upstream)
    return following, (guessed[_UPSTREAM] == upstream) & (guessed[_IS_IN_DOUBT] == 0)


class Guessed:
    """One call's gradients, and the upstream that they are for."""

    def __init__(self, call: TensorCall, wrt: tuple[str, ...], device: torch.device, layout: Layout) -> None:
        dtype, self._pack = torch_dtype(layout.results[0][1]), layout.pack
        self._op, self._wrt, self._schedule = call.op, wrt, call.schedule
        self._is_captured = _is_capturing(device)
        self._latest = _latest_state(call.op, device, dtype, self._is_captured)
        self._state = self._latest.clone()
        self._upstream, self._is_in_doubt = self._state
        self.gradients: list[torch.Tensor] = []

    @classmethod
    def if_it_pays(cls, call: TensorCall, arguments: Arguments, wrt: tuple[str, ...]) -> "Guessed | None":
        rows = arguments[wrt[0]]
        if "reduction" not in arguments and rows.ndim > 1:
            return None  # it has a result for each row, and this spares most calls the layout
        if not (rows.is_cuda and rows.nbytes >= MIN_BYTES) and sim.active() is None:
            return None
        # Checkpointing and offloading are there to free memory, and the gradient would stay behind.
        if private.top_saved_tensors_default_hooks(True) is not None:
            return None
        layout = call.op.layout(arguments)
        (labels, dtype), *others = layout.results
        if labels or others or not has_gradient(torch_dtype(dtype)):
            return None
        devices = [tensor.device for tensor in tensors_in(arguments).values()]
        is_together = devices == [rows.device] * len(layout.arguments)
        if not (is_together and all([layout.is_full(layout.arguments[name]) for name in wrt])):
            return None
        return cls(call, wrt, rows.device, layout)

    def forward(self, arguments: Arguments) -> Results:
        fused, flat = self._fused(arguments)
        self._schedule = inherited(fused, flat, self._schedule)
        loss, *self.gradients = fused.run(flat | {SKIP_WRITES: self._is_in_doubt}, self._schedule)
        return packable([loss], self._pack)

    def is_usable(self) -> bool:
        """Not if the gradient is to be differentiated, or only one of the passes is in a CUDA graph."""
        return not torch.is_grad_enabled() and self._is_captured == _is_capturing(self._upstream.device)

    def backward(self, arguments: Arguments, upstream: torch.Tensor) -> Arguments:
        _, was_right = _judge.run(
            {"latest": self._latest, "guessed": self._state, "upstream": upstream}, _ONE_WARP, self._latest
        )
        if self._is_captured:
            self._upstream.fill_(math.nan)  # a second replay of the backward pass alone must recompute
        # Under the forward pass's schedule, the bits do not depend on whether the guess was right.
        fused, flat = self._fused(arguments)
        schedule = fused.schedule(flat, self._schedule)
        gradient = self._op.gradient(self._wrt)
        flat = gradient.with_upstream(arguments, [upstream]) | {SKIP_WRITES: was_right}
        gradient.run(flat, schedule, self.gradients)
        return dict(zip(self._wrt, self.gradients, strict=True))

    def _fused(self, arguments: Arguments) -> tuple[OpImpl, Arguments]:
        fused = self._op.gradient(self._wrt, with_value=True)
        return fused, fused.with_upstream(arguments, [self._upstream])


def _latest_state(op: OpImpl, device: torch.device, dtype: torch.dtype, is_captured: bool) -> torch.Tensor:
    if (latest := _latest.get(key := (id(op), device, dtype))) is not None:
        return latest
    with torch.inference_mode(False):
        latest = torch.arange(1, -1, -1, dtype=dtype, device=device)  # 1 and 0, with no copy from the host
    # What is allocated during capture has no value until a replay.
    return latest if is_captured else _latest.setdefault(key, latest)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
