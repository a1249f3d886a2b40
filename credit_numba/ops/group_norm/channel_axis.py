"""`axis=`, which for `group_norm` names the channels. Images are viewed with those second."""

import abc
from typing import Any, NamedTuple

from credit_numba.dispatch.placement import select_backend
from credit_numba.errors import ArgumentError
from credit_numba.gpu.device import Device
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops.group_norm.batches import batches_of, is_large_on_host
from credit_numba.ops.group_norm.images import Images
from credit_numba.rowwise.autodiff.derivative import check_upstream
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.frontend.axes import Move, as_axis
from credit_numba.rowwise.frontend.batch import Labels
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import blank_results
from credit_numba.rowwise.runtime.moved import view
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule


def origins(origin: Origin | None) -> list[Origin]:
    """From the first gradient's on."""
    return [] if origin is None else [*origins(origin.op.origin), origin]


class _Moved(NamedTuple):
    arguments: Arguments
    moves: dict[str, Move]  # of `x`, and of the upstreams that are images
    results: list[str]  # the argument that each is like


class ImagesOp(OpImpl):
    """Its subclasses see only images whose channels are axis 1."""

    keeps_moments = False  # of every group, between two kernels

    @abc.abstractmethod
    def layout_of(self, arguments: Arguments) -> Layout: ...

    @abc.abstractmethod
    def main_of(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool
    ) -> tuple[Any, Arguments]: ...

    @abc.abstractmethod
    def start_on(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending: ...

    def inline(self, arguments: Arguments, out: Any) -> Any:
        raise refusals.refusal("group_norm takes whole images, and the body sees one row; use layer_norm")

    def layout(self, arguments: Arguments) -> Layout:
        return self.layout_of(arguments) if (moved := self._moved(arguments)) is None else self._layout(moved)

    def main(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool = False
    ) -> tuple[Any, Arguments]:
        moved = self._moved(arguments)
        arguments = arguments if moved is None else moved.arguments
        if is_large_on_host(x := take("x", arguments["x"])) and isinstance(select_backend({"x": x}), Device):
            images, layout = Images(arguments), self.layout_of(arguments)
            results = blank_results(layout, images.order(layout))
            if batches := batches_of(self, arguments, layout, results, schedule):
                arguments = batches.first()
        return self.main_of(arguments, schedule, with_copies)

    def start(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        if (moved := self._moved(arguments)) is None:
            return self._start_in_batches(arguments, schedule, out)
        layout, images = self._layout(moved), Images(moved.arguments)
        images.taken |= {name: take(name, arguments[name]) for name in moved.moves}
        results = images.results(layout, out)
        written = list(map(view, results, layout.result_moves))
        return self._start_in_batches(moved.arguments, schedule, written)._replace(results=results)

    def _start_in_batches(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        # Once, since an array of the other byte order is copied as it is taken.
        arguments = arguments | {"x": x} if isinstance(x := take("x", arguments["x"]), Buffer) else arguments
        if not is_large_on_host(x):
            return self.start_on(arguments, schedule, out)
        images, layout = Images(arguments), self.layout_of(arguments)
        results = images.separate_results(layout, out) if self.origin else images.results(layout, out)
        if (batches := batches_of(self, arguments, layout, results, schedule)) is None:
            return self.start_on(arguments, schedule, results)
        return batches.start(self, schedule)

    def _moved(self, arguments: Arguments) -> _Moved | None:
        axis = as_axis(arguments["axis"])
        if isinstance(axis, tuple):
            raise ArgumentError(f"axis is {axis}, but it names the channels; pass one integer")
        if axis == 1 or not isinstance(x := take("x", arguments["x"]), Buffer) or (rank := len(x.shape)) < 2:
            return None
        if not 0 < abs(axis) < rank:
            raise ArgumentError(
                f"axis is {axis}, but it names the channels, which follow the batch; use 1 to {rank - 1}"
            )
        order = 0, axis % rank, *[each for each in range(1, rank) if each != axis % rank]
        whole = Move(x.shape, x.shape, tuple([(each,) for each in order]))
        given, results = {"x": x}, ["x"]
        for origin in origins(self.origin):
            for name, like in zip(origin.upstream_names(arguments), results, strict=False):
                if like in given and isinstance(upstream := take(name, arguments[name]), Buffer):
                    check_upstream(name, upstream, x.shape)
                    given[name] = upstream
            results = [*results * origin.with_value, *origin.names]
        moves = {name: whole.of_broadcast(each.shape) for name, each in given.items()}
        return _Moved(arguments | {name: view(given[name], moves[name]) for name in moves}, moves, results)

    def _layout(self, moved: _Moved) -> Layout:
        inner, moves = self.layout_of(moved.arguments), moved.moves

        def labels(name: str, moved: Labels) -> Labels:
            if (move := moves.get(name)) is None:
                return moved
            return tuple([moved[move.order.index(axis)] for axis in range(len(moved))])[
                len(moved) - len(move.shape) :
            ]

        results = list(zip(moved.results, inner.results, inner.shapes, strict=True))
        result_moves = [moves.get(name) or Move.none(shape) for name, _, shape in results]
        return inner._replace(
            arguments={name: labels(name, each) for name, each in inner.arguments.items()},
            results=[(labels(name, each), dtype) for name, (each, dtype), _ in results],
            shapes=[move.shape for move in result_moves],
            row_labels=labels("x", inner.row_labels),
            argument_moves=moves,
            result_moves=result_moves,
        )
