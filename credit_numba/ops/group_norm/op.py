"""The op and its gradient."""

import inspect
from typing import Any

from credit_numba.dispatch.allocation import refuses_captured_scratch
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.ops import checks
from credit_numba.ops.group_norm import views
from credit_numba.ops.group_norm.channel_axis import ImagesOp
from credit_numba.ops.group_norm.channels_last.call import ChannelsLast, channels_last
from credit_numba.ops.group_norm.functions import (
    PARAMETERS,
    moments_and_gradient,
    normalise_group,
    with_known_moments,
)
from credit_numba.ops.group_norm.higher import HigherGradient
from credit_numba.ops.group_norm.images import Images
from credit_numba.ops.layer_norm import Moments
from credit_numba.rowwise.autodiff.derivative import check_upstream, check_variable, missing_upstream
from credit_numba.rowwise.autodiff.origin import Origin
from credit_numba.rowwise.gradients import grad
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.runtime.call import Pending
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import blank_results
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, impl
from credit_numba.rowwise.schedule import Schedule, checked


def _signature(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    activation: str | None = None,
    *,
    axis: int = 1,
) -> Any: ...


class GroupNorm(ImagesOp):
    """PyTorch's group normalisation of `[batch, channels, ...]`, and then SiLU if `activation="silu"`.

    `axis` is that of the channels, so `axis=-1` takes `[batch, ..., channels]`.
    """

    def layout_of(self, arguments: Arguments) -> Layout:
        return Images(arguments).layout(["x"], lambda results: results[0])

    def start_on(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        images = Images(arguments)
        layout = images.layout(["x"], lambda results: results[0])
        (y,) = images.results(layout, out)
        _normalise(images, y, schedule, has_out=out is not None)
        return Pending([y], images.launch, layout.pack)

    def main_of(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool
    ) -> tuple[Any, Arguments]:
        images = Images(arguments)
        layout = images.layout(["x"], lambda results: results[0])
        if tiled := channels_last(
            images, schedule, [images.x, *blank_results(layout, images.order(layout))], True
        ):
            return tiled, {}
        return impl(normalise_group).main(images.arguments(x=images.as_read(images.x, with_copies)), schedule)

    def differentiate(self, origin: Origin) -> OpImpl:
        return _Gradient(origin)


def _normalise(images: Images, y: Buffer, schedule: Schedule | None, has_out: bool = False) -> None:
    tiled = channels_last(images, schedule, [images.x, y], True)
    if tiled and has_out and refuses_captured_scratch(images.model) and not checked(schedule).strip:
        # Groups of one channel are rows as they stand, which need no scratch, so a graph can capture them.
        are_rows = all(views.has_even_groups(each, images.groups) for each in (images.x, y))
        tiled = None if are_rows and not tiled.plan(None, schedule).tiling.is_held else tiled
    if tiled and tiled.backend:
        images.launches.append(tiled.start(schedule))
    else:
        images.write(y, normalise_group, images.arguments(x=images.viewable(images.x)), schedule)


class _Gradient(GroupNorm):
    """As rows, it takes one kernel over the groups for `x`, and one over the channels for the parameters."""

    keeps_moments = True

    def __init__(self, origin: Origin) -> None:
        super().__init__("group_norm_grad", origin.signature, origin)
        if unknown := set(origin.names) - {"x", *PARAMETERS}:
            raise ArgumentError(
                f"wrt names {unknown.pop()}, but group_norm has gradients for x, weight and bias"
            )
        self._of = origin

    def _taken(self, arguments: Arguments) -> tuple[Images, Layout, Any]:
        """With the upstream gradient as a number, or as an array of the image's shape."""
        images, origin = Images(arguments), self._of
        for name in origin.names:
            check_variable(name, images.taken[name])
        name, *others = origin.upstream_names(arguments)
        if others or checks.is_none(upstream := images.taken[name]):
            raise missing_upstream(origin)
        check_upstream(name, upstream, images.x.shape)
        if isinstance(upstream, Buffer):
            upstream = upstream.broadcast(images.x.shape)
        values = ["x"] * origin.with_value
        layout = images.layout(
            [*values, *origin.names], lambda flat: origin.packed(flat[0], flat[len(values) :])
        )
        return images, layout, upstream

    def layout_of(self, arguments: Arguments) -> Layout:
        return self._taken(arguments)[1]

    def _named(self, results: list[Buffer]) -> dict[str, Buffer]:
        return dict(zip(self._of.names, results[self._of.with_value :], strict=True))

    def _by_group(self, images: Images, x: Buffer, upstream: Any) -> Arguments:
        return images.arguments(x=x, upstream=upstream) | {"wants_x": "x" in self._of.names}

    def main_of(
        self, arguments: Arguments, schedule: Schedule | None, with_copies: bool
    ) -> tuple[Any, Arguments]:
        images, layout, upstream = self._taken(arguments)
        gradients = self._named(blank_results(layout, images.order(layout)))
        if tiled := _tiled(images, _beside(images.x, upstream), gradients, schedule):
            return tiled, {}
        x = images.as_read(images.x, with_copies)
        upstream = images.as_read(upstream, with_copies) if isinstance(upstream, Buffer) else upstream
        return impl(moments_and_gradient).main(self._by_group(images, x, upstream), schedule)

    def start_on(self, arguments: Arguments, schedule: Schedule | None, out: Any) -> Pending:
        images, layout, upstream = self._taken(arguments)
        results = images.separate_results(layout, out)
        if self._of.with_value:
            _normalise(images, results[0], Schedule(batch_invariant=checked(schedule).batch_invariant))
        gradients, beside = self._named(results), _beside(images.x, upstream)
        if (tiled := _tiled(images, beside, gradients, schedule)) and tiled.backend:
            if beside is not upstream:  # a thread reads an upstream's element before it writes the gradient's
                images.copy(upstream, copy := gradients.get("x") or images.scratch(beside, _axes(images.x)))
                tiled = _tiled(images, copy, gradients, schedule)
                assert tiled is not None
            images.launches.append(
                tiled.start(schedule, [gradients[name] for name in gradients if name != "x"])
            )
        else:
            self._start_rows(images, upstream, gradients, schedule)
        return Pending(results, images.launch, layout.pack)

    def _start_rows(
        self, images: Images, upstream: Any, gradients: dict[str, Buffer], schedule: Schedule | None
    ) -> None:
        x = images.viewable(images.x)
        upstream = images.viewable(upstream) if isinstance(upstream, Buffer) else upstream
        by_group = self._by_group(images, x, upstream)
        if "x" in gradients:
            moments = images.write(
                gradients.pop("x"), moments_and_gradient, by_group, schedule, others=len(Moments._fields)
            )
        else:
            moments = images.start(moments_and_gradient, by_group, schedule, None)
        if gradients:
            by_channel = images.arguments(by_channel=True, x=x, upstream=upstream)
            by_channel |= zip(Moments._fields, map(views.per_channel, moments), strict=True)
            targets = [views.per_group(each, images.groups, by_channel=True) for each in gradients.values()]
            images.start(grad(with_known_moments, tuple(gradients)), by_channel, None, targets)

    def differentiate(self, origin: Origin) -> OpImpl:
        return HigherGradient(origin)


def _axes(x: Buffer) -> list[int]:
    """Those of a dense, channels-last image with its pixels in the order of `x`'s."""
    return [0, *sorted(range(2, len(x.shape)), key=lambda axis: -x.strides[axis]), 1]


def _beside(x: Buffer, upstream: Any) -> Any:
    """The upstream, or else the layout of a copy that can be read in step with channels-last `x`."""
    if not isinstance(upstream, Buffer) or views.by_pixel([x, upstream]):
        return upstream
    return blank(x.shape, upstream.dtype, _axes(x))


def _tiled(
    images: Images, upstream: Any, gradients: dict[str, Buffer], schedule: Schedule | None
) -> ChannelsLast | None:
    if not isinstance(upstream, Buffer):
        return None
    result, sums = [gradients["x"]] if "x" in gradients else [], [name for name in gradients if name != "x"]
    return channels_last(images, schedule, [images.x, upstream, *result], bool(result), sums)


group_norm = Op(GroupNorm("group_norm", inspect.signature(_signature)))
group_norm.__doc__ = GroupNorm.__doc__
