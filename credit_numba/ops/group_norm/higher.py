"""Second and higher derivatives. They come from a row function that has its parameters inside the row."""

from typing import Any

from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer
from credit_numba.ops import checks
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.channel_axis import ImagesOp, origins
from credit_numba.ops.group_norm.functions import PARAMETERS, normalise_to_any_order
from credit_numba.ops.group_norm.images import Images
from credit_numba.rowwise.autodiff.derivative import check_count, check_upstream, check_variable
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, impl
from credit_numba.rowwise.schedule import Schedule


class HigherGradient(ImagesOp):
    """Each upstream and result is like the image or like a parameter, and is viewed as that is."""

    def __init__(self, origin: Origin) -> None:
        super().__init__(f"{origin.op.name}_grad", origin.signature, origin)
        self._origins = origins(origin)
        self._function: OpImpl = impl(normalise_to_any_order)
        for each in self._origins:
            self._function = self._function.gradient(each.wrt, each.with_value)

    def _taken(self, arguments: Arguments) -> tuple[Images, Layout, Arguments]:
        """With the upstreams, broadcast to their results' shapes."""
        images, results = Images(arguments), ["x"]
        taken, upstreams = images.taken, dict[str, Any]()
        for origin in self._origins:
            for name in origin.names:
                _check_variable(name, taken.get(name), upstreams.get(name))
            names = origin.upstream_names(arguments)
            check_count(origin, len(names), len(results))
            for name, like in zip(names, results, strict=True):
                upstream, shape = taken[name], taken[like].shape
                check_upstream(name, upstream, shape)
                upstreams[name] = (
                    upstream.broadcast(shape) if isinstance(upstream, Buffer) else arguments[name]
                )
            results = [*results * origin.with_value, *origin.names]
        parameters = [name for name, each in upstreams.items() if isinstance(each, Buffer) and _is_flat(each)]
        layout = images.layout(results, self._pack, [*PARAMETERS, *parameters])
        return images, layout, upstreams

    def _pack(self, flat: Any) -> Any:
        remaining = iter(flat)

        def packed(origins: list[Origin]) -> Any:
            if not origins:
                return next(remaining)
            value = packed(origins[:-1]) if origins[-1].with_value else None
            return origins[-1].packed(value, [next(remaining) for _ in origins[-1].names])

        return packed(self._origins)

    def layout_of(self, arguments: Arguments) -> Layout:
        return self._taken(arguments)[1]

    def _rows(self, images: Images, upstreams: dict[str, Any], viewable: Any) -> Arguments:
        arguments = images.arguments(x=viewable(images.x))
        for name, each in upstreams.items():
            is_image = isinstance(each, Buffer) and not _is_flat(each)
            arguments[name] = _viewed(viewable(each) if is_image else each, images.groups)
        return arguments

    def main_of(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool
    ) -> tuple[Any, Arguments]:
        images, _, upstreams = self._taken(arguments)
        rows = self._rows(images, upstreams, lambda image: images.as_read(image, with_copies))
        return self._function.main(rows, schedule)

    def start_on(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        images, layout, upstreams = self._taken(arguments)
        results = images.separate_results(layout, out)
        written = [each if _is_flat(each) else images.writable(each) for each in results]
        rows, targets = (
            self._rows(images, upstreams, images.viewable),
            [_viewed(each, images.groups) for each in written],
        )
        images.launches.append(self._function.start(rows, schedule, targets).launch)
        for image, result in zip(written, results, strict=True):
            images.finish(image, result)
        return Pending(results, images.launch, layout.pack)

    def differentiate(self, origin: Origin) -> OpImpl:
        return HigherGradient(origin)


def _is_flat(array: Buffer) -> bool:
    return len(array.shape) == 1


def _viewed(value: Any, groups: int) -> Any:
    if not isinstance(value, Buffer):
        return value
    return views.per_group(value, groups) if _is_flat(value) else views.rows(value, groups)


def _check_variable(name: str, given: Any, broadcast: Any) -> None:
    check_variable(name, given)
    if not isinstance(given, Buffer) or (broadcast is not None and broadcast.shape != given.shape):
        raise ArgumentError(
            f"{name} is {checks.shown(given)}, but group_norm has gradients for x, weight, bias, and "
            "upstreams that have their results' whole shapes; leave it out of wrt, or broadcast it"
        )
