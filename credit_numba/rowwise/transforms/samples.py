"""A call under `vmap`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.transforms.framework import Framework


@dataclass(frozen=True)
class Samples:
    """One call for each of `size` samples. The arrays named in `mapped` have the samples on axis 0."""

    framework: Framework
    op: OpImpl
    arguments: Arguments
    schedule: Schedule | None
    mapped: Collection[str]
    size: int

    @cached_property
    def one(self) -> Arguments:
        """Stand-ins for one sample's arguments."""
        whole = self.framework.stand_ins(self.arguments)
        return whole | {name: blank(whole[name].shape[1:], whole[name].dtype) for name in self.mapped}

    @cached_property
    def layout(self) -> Layout:
        """Of one sample's call."""
        return self.op.layout(self.one)

    @property
    def arrays(self) -> dict[str, Buffer]:
        return {name: each for name, each in self.one.items() if isinstance(each, Buffer)}

    @property
    def differentiated(self) -> set[str]:
        """The arrays that a gradient is taken for. Each sample has its own, even if they share the array."""
        return {name for each in chain(self.op) if each.origin for name in each.origin.names} & {*self.arrays}

    def for_each(self, name: str) -> Any:
        """An array with the samples on axis 0, repeated if they share it."""
        array = self.arguments[name]
        return array if name in self.mapped else self.framework.broadcast(array, (self.size, *array.shape))

    def apply(self, arguments: Arguments) -> Sequence[Any]:
        return self.framework.apply(self.op, self.arguments | arguments, self.schedule)


def chain(op: OpImpl) -> Iterator[OpImpl]:
    """The op that is no gradient, and then each gradient on the way to `op`."""
    if op.origin is not None:
        yield from chain(op.origin.op)
    yield op


def own_arguments(op: OpImpl, inner: OpImpl, arguments: Arguments) -> Arguments:
    """Those of `op`'s arguments that belong to `inner`, an op in its chain."""
    while op is not inner and op.origin is not None:
        upstreams, op = op.origin.upstream_names(arguments), op.origin.op
        arguments = {name: value for name, value in arguments.items() if name not in upstreams}
    return arguments
