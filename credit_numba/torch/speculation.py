"""A reduced loss and its gradient in one read and one write, by guessing the upstream gradient.

The forward pass writes the gradient for the last upstream seen. The backward pass compares on the device,
and its kernel exits at once if the guess was right. It never rescales: what has underflowed in float16
cannot be scaled back up. After a wrong guess the forward pass only reads, until an upstream repeats.
"""

import functools
from typing import Any, cast

import numpy as np
import torch

from credit_numba import sim
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.libraries import describe
from credit_numba.dispatch.torch_private import has_saved_tensor_hooks
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.runtime.write_condition import SKIP_WRITES
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import saved
from credit_numba.torch.arrays import has_gradient, packable, tensors_in, torch_dtype
from credit_numba.torch.backward import TensorCall, inherited

# Below this the host sets an eager loop's pace, so two more launches cost more than they save.
MIN_BYTES = 2**27
_ONE_WARP = Schedule(cluster=1, threads=32)
# Never freed, because CUDA graphs hold their addresses. No value in one can make a result wrong.
_latest: dict[tuple[int, torch.device, torch.dtype], torch.Tensor] = {}
# A state is the last upstream, and whether that differed from the one before.
_UPSTREAM, _IS_IN_DOUBT = 0, 1
# The state that a forward pass saw, and then the gradients that it wrote.
Guess = tuple[torch.Tensor, ...]


@functools.partial(RowFunction.of, widens=True)
def _judge(latest: Any, guessed: Any, upstream: Any) -> Any:
    """The next state, `guessed` in doubt, and whether a forward pass from that state wrote this gradient.

    With the doubt, a second replay of a captured backward pass recomputes.
    """
    is_upstream = columns(latest) == _UPSTREAM
    following = np.where(is_upstream, upstream, latest[_UPSTREAM] != upstream)
    was_right = (guessed[_UPSTREAM] == upstream) & (guessed[_IS_IN_DOUBT] == 0)
    return following, np.where(is_upstream, guessed, 1), was_right


def pays(op: OpImpl, arguments: Arguments, wrt: tuple[str, ...]) -> bool:
    rows = arguments[wrt[0]]
    if "reduction" not in arguments and rows.ndim > 1:
        return False  # it has a result for each row, and this spares most calls the layout
    if not _is_large(rows):
        return False
    layout = op.layout(arguments)
    (labels, dtype), *others = layout.results
    if labels or others or not has_gradient(torch_dtype(dtype)):
        return False
    devices = [tensor.device for tensor in tensors_in(arguments).values()]
    is_together = devices == [rows.device] * len(layout.arguments)
    if not (is_together and all([layout.is_full(layout.arguments[name]) for name in wrt])):
        return False
    # Checkpointing and offloading are there to free memory, and the gradient would stay behind.
    has_hooks = has_saved_tensor_hooks()
    if (recording := listening.get()) is not None:
        recording.conditions.add(lambda: has_saved_tensor_hooks() is has_hooks)
    return not has_hooks


def _is_large(rows: torch.Tensor) -> bool:
    return (rows.is_cuda and rows.nbytes >= MIN_BYTES) or sim.active() is not None


def forward(call: TensorCall, arguments: Arguments, wrt: tuple[str, ...]) -> tuple[Results, Guess]:
    layout = call.op.layout(arguments)
    latest = _latest_state(call.op, arguments[wrt[0]], torch_dtype(layout.results[0][1]))
    (state,) = saved.identity.run({"x": latest}, _ONE_WARP)  # another backward pass may come before ours
    fused, flat, schedule = _fused(call, arguments, wrt, state)
    written = fused.run(flat | {SKIP_WRITES: _element(state, _IS_IN_DOUBT)}, schedule)
    results = packable(written[:1], layout.pack)
    results.totals = written.totals
    return results, (state, *written[1:])


def backward(
    call: TensorCall, arguments: Arguments, wrt: tuple[str, ...], upstream: torch.Tensor, guess: Guess
) -> Arguments:
    state, *gradients = guess
    latest = _latest_state(call.op, state, state.dtype)
    if (recording := listening.get()) is not None:
        recording.private += guess
    judged = {"latest": latest, "guessed": state, "upstream": upstream}
    was_right = _judge.run(judged, _ONE_WARP, (latest, state, None))[-1]
    # Under the forward pass's schedule, the bits do not depend on whether the guess was right.
    fused, flat, schedule = _fused(call, arguments, wrt, state)
    gradient = call.op.gradient(wrt)
    own = gradient.with_upstream(arguments, [upstream]) | {SKIP_WRITES: was_right}
    gradient.run(own, fused.schedule(flat, schedule), gradients)
    return dict(zip(wrt, gradients, strict=True))


def _fused(
    call: TensorCall, arguments: Arguments, wrt: tuple[str, ...], state: torch.Tensor
) -> tuple[OpImpl, Arguments, Schedule | None]:
    fused = call.op.gradient(wrt, with_value=True)
    flat = fused.with_upstream(arguments, [_element(state, _UPSTREAM)])
    return fused, flat, inherited(fused, flat, call.schedule)


def _element(state: torch.Tensor, index: int) -> Buffer:
    """Not a view, which the launch cache would not know how to make."""
    whole = cast(Buffer, describe("the guess", state))
    return whole._replace(pointer=whole.pointer + index * whole.dtype.itemsize, shape=(), strides=())


def _latest_state(op: OpImpl, beside: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if (latest := _latest.get(key := (id(op), beside.device, dtype))) is None:
        with torch.inference_mode(False):
            latest = torch.arange(1, -1, -1, dtype=dtype, device=beside.device)  # 1 and 0, with no copy
        if not is_capturing(beside):  # what is allocated during capture has no value until a replay
            latest = _latest.setdefault(key, latest)
    if (recording := listening.get()) is not None:
        recording.private.append(latest)
        recording.is_whole &= key in _latest
    return latest


def is_capturing(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
