"""A call on tensors: eager or sharded, and with or without `out=`."""

import itertools
from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.libraries import loaded_type
from credit_numba.errors import ArgumentError
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.runtime.out import take_out
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import eager, saved
from credit_numba.torch.arrays import are_plain, layout_of, packable, stand_in, tensors_in


@entry_point
def run(op: OpImpl, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
    arguments, out = op.bind(given, named)
    if out is None:
        results = _results(op, arguments, schedule)
    else:
        results = _overwrite(op, arguments, schedule, tuple(out) if isinstance(out, list) else out)
    return results.pack(results)


def _results(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    if loaded_type("torch.distributed.tensor", "DTensor") in map(type, arguments.values()):
        from credit_numba.torch import sharded

        if saved.is_recorded(arguments):
            arguments = {name: saved.copy_of(name, value) for name, value in arguments.items()}
        return sharded.apply(op, arguments, schedule)
    return eager.apply(op, arguments, schedule)


def _overwrite(op: OpImpl, arguments: Arguments, schedule: Schedule | None, out: Any) -> Results:
    targets = leaves(out)
    written = [target for target in targets if isinstance(target, torch.Tensor)]
    tensors = [*tensors_in(arguments).items(), *[("out", target) for target in written]]
    if torch.is_grad_enabled() and (tracked := [name for name, tensor in tensors if tensor.requires_grad]):
        raise ArgumentError(
            f"{op.name} was given out=, which autograd cannot follow, but {tracked[0]} requires grad; "
            "drop out=, or call it under torch.no_grad()"
        )
    if not are_plain([tensor for _, tensor in tensors]):
        return _copied(_results(op, arguments, schedule), out, layout_of(op, arguments))
    results = op.run(arguments, schedule, out)
    torch.autograd.graph.increment_version(written)
    return results


def _copied(results: Results, out: Any, layout: Layout) -> Results:
    """The custom op allocates its results, so that a compiler can reason about them."""
    # Far apart, since only the shapes and dtypes are to be checked.
    addresses = itertools.count(step=2**48)

    def blank(target: Any) -> Any:
        if not isinstance(target, torch.Tensor):
            return target
        return stand_in("out", target)._replace(pointer=next(addresses), owner=target)

    buffers, _ = take_out(map_leaves(blank, out), layout, {})
    pairs = zip(results, buffers, strict=True)
    return packable([result if to is None else to.owner.copy_(result) for result, to in pairs], results.pack)
