"""A call that autograd tracks. The launch cache repeats both of its passes.

The forward pass launches first, and an `autograd.Function` then adds its results to the graph.
"""

from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.launch_cache.recording import Tracked, listening
from credit_numba.gpu import driver
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import backward, saved, speculation
from credit_numba.torch.arrays import are_plain, as_tensor, has_gradient, packable, tensors_in
from credit_numba.torch.backward import Apply, TensorCall


def call(
    op: OpImpl, arguments: Arguments, schedule: Schedule | None, wrt: tuple[str, ...], apply: Apply
) -> Results:
    """`apply` runs the gradient op, which autograd may track in turn."""
    tensors = tensors_in(arguments)
    constants = {
        name: saved.copy_of(name, value)
        for name, value in arguments.items()
        if name not in tensors and name != OUTSIDE
    }
    snapshot = {OUTSIDE: arguments[OUTSIDE]} if OUTSIDE in arguments else {}
    blanks = TensorCall(op, dict.fromkeys(arguments) | snapshot, tuple(tensors), schedule)
    with torch.no_grad():
        if speculation.pays(op, arguments, wrt):
            results, guess = speculation.forward(blanks, arguments, wrt)
        else:
            results, guess = op.run(arguments, schedule), ()
    results[:] = map(as_tensor, results)
    made = tuple(results), tuple([total for _, total in results.totals]), guess
    passes = _Passes(blanks, wrt, tuple(constants), results, apply)
    if (recording := listening.get()) is not None:
        recording.tracked = Tracked(passes.attach, made, constants, blanks.names)
    return packable(_track((passes, made, tuple(constants.values())), *tensors.values()), results.pack)


class _Passes:
    """What all calls with the same layouts share. It holds none of their arrays."""

    def __init__(
        self,
        call: TensorCall,
        wrt: tuple[str, ...],
        constants: tuple[str, ...],
        results: Results,
        apply: Apply,
    ) -> None:
        self._call, self._wrt, self._pack, self._apply = call, wrt, results.pack, apply
        self._totals, self._count = tuple([name for name, _ in results.totals]), len(results)
        self.without_gradient = [at for at, each in enumerate(results) if not has_gradient(each.dtype)]
        # The backward pass's values are these arguments, the totals, the upstreams, and then any guess.
        self.names = (*call.names, *constants)
        snapshot = call.constants[OUTSIDE].number if OUTSIDE in call.constants else None
        self.site = call.op, call.schedule, self.names, wrt, snapshot, "backward"

    def attach(self, made: tuple[Any, ...], constants: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        return self._pack(_track((self, made, constants), *tensors))

    @entry_point
    def gradients(self, values: tuple[Any, ...]) -> tuple[torch.Tensor | None, ...]:
        """One for each argument of `_Tracked.forward`."""
        call, rest = self._call, iter(values)
        arguments = call.constants | {name: next(rest) for name in self.names}
        totals = {name: next(rest) for name in self._totals}
        upstreams, guess = [next(rest) for _ in range(self._count)], tuple(rest)
        given = [each for each in upstreams if each is not None]
        if given and given[0].is_cuda:
            driver.give_thread_a_context(given[0].device.index)  # shortcuts need one on autograd's thread
        if torch.is_grad_enabled() or not are_plain(given):
            totals, guess = {}, ()
        if guess and given:
            gradients = speculation.backward(call, arguments | totals, self._wrt, given[0], guess)
        else:
            gradients = backward.gradients(self._apply, call, arguments | totals, self._wrt, upstreams)
        if (recording := listening.get()) is not None:
            recording.conditions.clear()  # the site names the outside values that the forward pass read
        return None, *[gradients.get(name) for name in call.names]


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: tuple[Any, ...], *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        passes, (results, totals, guess), constants = request
        ctx.passes, ctx.constants, ctx.guess = passes, constants + totals, guess
        # A gradient recomputes from the inputs, so the caller may overwrite the results.
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        if passes.without_gradient:
            ctx.mark_non_differentiable(*[results[at] for at in passes.without_gradient])
        if guess:
            ctx.is_captured = speculation.is_capturing(guess[0])
        return results

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> tuple[torch.Tensor | None, ...]:
        passes, values = ctx.passes, (*ctx.saved_tensors, *ctx.constants, *upstreams)
        if guess := ctx.guess:
            # The buffers are given away, so that `.grad` takes them without a copy. A second pass recomputes.
            ctx.guess = ()
            if ctx.is_captured == speculation.is_capturing(guess[0]):  # or a replay would overwrite them
                values += guess
        if torch.is_grad_enabled():
            return passes.gradients(values)
        return shortcuts.call(passes.site, values, passes.gradients, (values,), passes.names)


# `Function.apply` first spends microseconds on `torch.func`, whose calls never come here.
_track = super(torch.autograd.Function, _Tracked).apply
# Autograd calls its node's `apply`, which would look up `backward` anew each time.
if (_node := vars(_Tracked).get("_backward_cls")) is not None:
    _node.apply = _Tracked.backward
