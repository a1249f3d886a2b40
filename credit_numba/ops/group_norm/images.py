"""One call's arguments, checked, and the launches that it gathers."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from credit_numba.dispatch.allocation import allocate, check_scratch, model_among
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.buffer import Buffer, blank, planned_copy
from credit_numba.kernel.integers import as_integer
from credit_numba.ops import checks, numbers
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.functions import PARAMETERS
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.frontend.batch import Labels
from credit_numba.rowwise.function import start_copy
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import ORDER, order_of, result_axes
from credit_numba.rowwise.runtime.moved import Copy
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, impl
from credit_numba.rowwise.runtime.out import take_out
from credit_numba.rowwise.schedule import Schedule


class Images:
    def __init__(self, arguments: Arguments) -> None:
        self.taken: dict[str, Any] = {name: take(name, value) for name, value in arguments.items()}
        self.x = x = self.taken["x"]
        if not (isinstance(x, Buffer) and len(x.shape) >= 2 and x.dtype in FLOAT_DTYPES):
            raise ArgumentTypeError(f"x is {checks.shown(x)}; pass floats with shape [batch, channels, ...]")
        groups, channels = as_integer("groups", arguments["groups"]), x.shape[1]
        if groups < 1 or channels % groups:
            raise ArgumentError(f"groups is {groups}; use a divisor of the {channels} channels")
        for name in PARAMETERS:
            given = self.taken[name]
            if not checks.is_none(given) and not (isinstance(given, Buffer) and given.shape == (channels,)):
                raise ArgumentError(
                    f"{name} is {checks.shown(given)}; pass one value per channel, with shape {(channels,)}"
                )
        if isinstance(self.taken["eps"], Buffer):
            raise ArgumentTypeError(f"eps is {checks.shown(self.taken['eps'])}; pass a number")
        numbers.check(self.taken)
        checks.choice("activation", arguments["activation"], None, "silu")
        self.groups, self.launches = groups, list[Callable[[], None]]()
        self.model = model_among(value for value in self.taken.values() if isinstance(value, Buffer))

    def start(
        self, function: OpBase, arguments: Arguments, schedule: Schedule | None, out: Any
    ) -> list[Buffer]:
        pending = impl(function).start(arguments, schedule, out)
        self.launches.append(pending.launch)
        return pending.results

    def launch(self) -> None:
        for launch in self.launches:
            launch()

    def scratch(self, image: Buffer, axes: Sequence[int] = ()) -> Buffer:
        check_scratch(self.model)
        layout = blank(image.shape, image.dtype, axes)
        return allocate(self.model, (image.size,), image.dtype)._replace(
            shape=layout.shape, strides=layout.strides
        )

    def viewable(self, image: Buffer) -> Buffer:
        """The image, or a dense copy if it cannot be viewed as rows."""
        if views.has_even_groups(image, self.groups):
            return image
        self.copy(image, dense := self.scratch(image))
        return dense

    def as_read(self, image: Buffer, with_copies: bool) -> Buffer:
        """What `viewable` gives, for `main`. Its copy is made at once, or else is only a layout."""
        if views.has_even_groups(image, self.groups):
            return image
        if not with_copies:
            return planned_copy(image, image.shape)
        start_copy(Copy(image, dense := self.scratch(image)))()
        return dense

    def copy(self, source: Buffer, destination: Buffer) -> None:
        self.launches.append(start_copy(Copy(source, destination)))

    def arguments(self, by_channel: bool = False, **images: Any) -> Arguments:
        """For the row functions, with those of `images` that are arrays as rows."""
        arguments = {"eps": self.taken["eps"], "activation": self.taken["activation"].value}
        for name in PARAMETERS:
            given = self.taken[name]
            is_array = isinstance(given, Buffer)
            arguments[name] = views.per_group(given, self.groups, by_channel) if is_array else None
        rows = {
            name: views.rows(image, self.groups, by_channel) if isinstance(image, Buffer) else image
            for name, image in images.items()
        }
        return rows | arguments

    def layout(
        self, results: list[str], pack: Callable[..., Any], parameters: Collection[str] = PARAMETERS
    ) -> Layout:
        """`results` names the argument that each is like."""
        image = (0, *range(-1, -len(self.x.shape), -1))

        def labels(name: str, array: Buffer) -> tuple[int | None, ...]:
            if name in parameters:
                return (-1 if array.size == self.x.shape[1] else None,) * len(array.shape)
            axes = zip(image[::-1], array.shape[::-1], self.x.shape[::-1], strict=False)
            return tuple(label if length == full else None for label, length, full in axes)[::-1]

        arrays = {
            name: labels(name, value) for name, value in self.taken.items() if isinstance(value, Buffer)
        }
        like = [(arrays[name], self.taken[name].dtype) for name in results]
        shapes = [self.taken[name].shape for name in results]
        return Layout(arrays, like, pack, shapes, image, flattens_rows=False)

    def results(self, layout: Layout, out: Any) -> list[Buffer]:
        given = [None] * len(layout.results) if out is None else take_out(out, layout, self.taken)[0]
        wanted = zip(
            given, layout.shapes, layout.results, result_axes(layout, self.order(layout)), strict=True
        )
        return [each or allocate(self.model, shape, dtype, axes) for each, shape, (_, dtype), axes in wanted]

    def order(self, layout: Layout) -> Labels:
        return self.taken[ORDER].value if ORDER in self.taken else order_of(layout, self.taken)

    def separate_results(self, layout: Layout, out: Any) -> list[Buffer]:
        """For a gradient, which also needs scratch."""
        if out is not None and take_out(out, layout, self.taken)[1]:
            raise ArgumentError(
                "out overlaps an argument, which group_norm's gradient reads twice; pass other memory"
            )
        check_scratch(self.model)
        return self.results(layout, out)

    def writable(self, result: Buffer) -> Buffer:
        """The result, or scratch if it cannot be viewed as rows. `finish` follows the write."""
        return result if views.has_even_groups(result, self.groups) else self.scratch(result)

    def finish(self, image: Buffer, result: Buffer) -> None:
        if image is not result:
            self.copy(image, result)

    def write(
        self,
        result: Buffer,
        function: OpBase,
        arguments: Arguments,
        schedule: Schedule | None,
        others: int = 0,
    ) -> list[Buffer]:
        """Start a function whose last result is an image, and return its `others`."""
        image = self.writable(result)
        results = self.start(
            function, arguments, schedule, [*[None] * others, views.rows(image, self.groups)]
        )
        self.finish(image, result)
        return results[:others]
