"""A pipeline bound to arrays of fixed layouts, so that a call only fills in their addresses."""

from collections.abc import Sequence
from typing import Any

from credit_numba.intrinsics.convert import INT32, INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.sync.handle import TIMES
from credit_numba.sync.launching import Launcher
from credit_numba.sync.pipeline import Pipeline


class Prepared:
    """For stages whose other arguments are constants. The caller allocates every array.

    Their waits must be certain to end, since there is no report.

    `layouts` has every argument of the pipeline. The attribute adds "counters" and, if it is traced, each
    stage's times under its name.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        backend: Backend,
        layouts: dict[str, Buffer],
        is_traced: bool = False,
    ) -> None:
        sized, station = pipeline._at(()), pipeline._station(backend, None)
        times = {stage.name: blank((stage.tickets, TIMES), INT64) for stage in sized.stages if is_traced}
        self.layouts = layouts | {"counters": blank((sized.tables.counters,), INT32)} | times
        # A stage may reshape an array, but keeps its owner. So that marks where each one goes.
        marked = {name: each._replace(owner=at) for at, (name, each) in enumerate(self.layouts.items())}
        launches = sized.launches(station, marked, marked["counters"], [marked[name] for name in times])
        self._tables = sized.placed(backend.device)
        self._launcher = Launcher(station, launches, self._tables)
        self._kernels = [(values, _marks(values)) for values in launches.values()]

    def __call__(self, arrays: Sequence[Buffer], stream: Any) -> None:
        """`arrays` are in the order of `layouts`."""
        filled = [values.copy() for values, _ in self._kernels]
        for values, (_, marks) in zip(filled, self._kernels, strict=True):
            for position, number in marks:
                values[position] = arrays[number]
        self._launcher(filled, stream)


def _marks(values: list[Any]) -> list[tuple[int, int]]:
    return [(at, leaf.owner) for at, leaf in enumerate(values) if type(getattr(leaf, "owner", None)) is int]
