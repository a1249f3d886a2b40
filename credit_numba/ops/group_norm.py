"""Group normalisation: row functions on two views of one image batch, by groups and by channels."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.dispatch.libraries import allocate
from credit_numba.errors import ArgumentError, ArgumentTypeError, RowFunctionError
from credit_numba.intrinsics.convert import FLOAT_DTYPES
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import as_integer
from credit_numba.ops import checks
from credit_numba.ops.layer_norm import Moments, affine, moments
from credit_numba.rowwise import refusals
from credit_numba.rowwise.addressing import merge_leading
from credit_numba.rowwise.arguments import take
from credit_numba.rowwise.call import Pending
from credit_numba.rowwise.derivative import check_upstream, check_variable, missing_upstream
from credit_numba.rowwise.function import row_op, rowwise
from credit_numba.rowwise.gradients import grad
from credit_numba.rowwise.layout import Layout
from credit_numba.rowwise.op import Arguments, Op, Origin
from credit_numba.rowwise.out import take_out
from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.tracer import call

_PARAMETERS = ("weight", "bias")


@rowwise
def _normalise(
    x: Any, weight: Any, bias: Any, eps: Any, activation: Any, shift: Any, offset: Any, variance: Any
) -> Any:
    checks.choice("activation", activation, None, "silu")
    scale = affine(1 / np.sqrt(variance + eps), weight)
    y = Moments(shift, offset, variance).scaled(x, scale, bias)
    return y * call("expit", y) if activation else y


@row_op(segments=_PARAMETERS)
def _group_norm(x: Any, weight: Any, bias: Any, eps: Any, activation: Any) -> Any:
    return _normalise(x, weight, bias, eps, activation, *moments(x))


@row_op(segments=_PARAMETERS)
def _group_norm_grad(
    x: Any, weight: Any, bias: Any, eps: Any, activation: Any, upstream: Any, wants_x: bool
) -> Any:
    """The moments, which the parameters' gradients need, and the gradient of `x` if it is wanted."""
    return *moments(x), *[grad(_group_norm)(x, weight, bias, eps, activation, upstream=upstream)] * wants_x


@rowwise
def _copy(x: Any) -> Any:
    return x.astype(x.dtype)


class _Images:
    """One call's arguments, checked, with the launches that it has gathered so far."""

    def __init__(self, arguments: Arguments) -> None:
        self.taken: dict[str, Any] = {name: take(name, value) for name, value in arguments.items()}
        self.x = x = self.taken["x"]
        if not (isinstance(x, Buffer) and len(x.shape) >= 2 and x.dtype in FLOAT_DTYPES):
            raise ArgumentTypeError(f"x is {checks.shown(x)}; pass floats with shape [batch, channels, ...]")
        groups, channels = as_integer("groups", arguments["groups"]), x.shape[1]
        if groups < 1 or channels % groups:
            raise ArgumentError(f"groups is {groups}; use a divisor of the {channels} channels")
        for name in _PARAMETERS:
            given = self.taken[name]
            if not checks.is_none(given) and not (isinstance(given, Buffer) and given.shape == (channels,)):
                raise ArgumentError(
                    f"{name} is {checks.shown(given)}; pass one value per channel, with shape {(channels,)}"
                )
        if isinstance(self.taken["eps"], Buffer):
            raise ArgumentTypeError(f"eps is {checks.shown(self.taken['eps'])}; pass a number")
        checks.number(self.taken, "eps", least=0)
        checks.choice("activation", arguments["activation"], None, "silu")
        self.groups, self.launches = groups, list[Callable[[], None]]()

    def start(self, function: Op, arguments: Arguments, schedule: Schedule | None, out: Any) -> list[Buffer]:
        pending = function._start(arguments, schedule, out)
        self.launches.append(pending.launch)
        return pending.results

    def launch(self) -> None:
        for launch in self.launches:
            launch()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        arrays = [value for value in self.taken.values() if isinstance(value, Buffer)]
        return allocate(max(arrays, key=lambda array: array.device is not None), shape, dtype)

    def viewable(self, image: Buffer) -> Buffer:
        """The image, or a dense copy if its groups are not evenly spaced in memory, as with channels last."""
        if _has_even_groups(image, self.groups):
            return image
        return self.start(_copy, {"x": image}, None, self.allocate(image.shape, image.dtype))[0]

    def arguments(self, x: Buffer, by_channel: bool = False) -> Arguments:
        def per_group(parameter: Any) -> Any:
            if not isinstance(parameter, Buffer):
                return None
            (channels,), (stride,), unit = parameter.shape, parameter.strides, [1] * by_channel
            each = channels // self.groups
            return parameter._replace(
                shape=(self.groups, each, *unit), strides=(each * stride, stride, *unit)
            )

        parameters = {name: per_group(self.taken[name]) for name in _PARAMETERS}
        options = {"eps": self.taken["eps"], "activation": self.taken["activation"].value}
        return {"x": self.rows(x, by_channel), **parameters, **options}

    def rows(self, image: Buffer, by_channel: bool = False) -> Buffer:
        """As `[batch, groups, elements]`, or `[batch, groups, channels of a group, pixels]`."""
        (batch, channels, *spatial), (batch_stride, channel_stride, *_) = image.shape, image.strides
        each, pixels = channels // self.groups, math.prod(spatial)
        step = _one_group(image, self.groups).strides[0]
        shape, strides = (
            ((each, pixels), (channel_stride, step)) if by_channel else ((each * pixels,), (step,))
        )
        return image._replace(
            shape=(batch, self.groups, *shape), strides=(batch_stride, each * channel_stride, *strides)
        )

    def layout(self, results: list[str], pack: Callable[..., Any]) -> Layout:
        """`results` names the argument that each is like."""
        image = (0, *range(-1, -len(self.x.shape), -1))

        def labels(name: str, array: Buffer) -> tuple[int | None, ...]:
            if name in _PARAMETERS:
                return (-1,)
            axes = zip(image[::-1], array.shape[::-1], self.x.shape[::-1], strict=False)
            return tuple(label if length == full else None for label, length, full in axes)[::-1]

        arrays = {
            name: labels(name, value) for name, value in self.taken.items() if isinstance(value, Buffer)
        }
        like = [(arrays[name], self.taken[name].dtype) for name in results]
        return Layout(arrays, like, pack, [self.taken[name].shape for name in results], image)

    def results(self, layout: Layout, out: Any) -> list[Buffer]:
        given = [None] * len(layout.results) if out is None else take_out(out, layout, self.taken)[0]
        wanted = zip(given, layout.shapes, layout.results, strict=True)
        return [self.allocate(shape, dtype) if each is None else each for each, shape, (_, dtype) in wanted]

    def write(
        self, result: Buffer, function: Op, arguments: Arguments, schedule: Schedule | None, others: int = 0
    ) -> list[Buffer]:
        """Start a function whose last result is an image, and return its `others`."""
        is_direct = _has_even_groups(result, self.groups)
        image = result if is_direct else self.allocate(result.shape, result.dtype)
        results = self.start(function, arguments, schedule, [*[None] * others, self.rows(image)])
        if not is_direct:
            self.start(_copy, {"x": image}, None, result)
        return results[:others]


def _one_group(image: Buffer, groups: int) -> Buffer:
    """A group's axes, merged as far as they can be, and then one of length 1."""
    shape = (image.shape[1] // groups, *image.shape[2:], 1)
    return merge_leading([image._replace(shape=shape, strides=(*image.strides[1:], 0))])[0]


def _has_even_groups(image: Buffer, groups: int) -> bool:
    return image.size == 0 or len(_one_group(image, groups).shape) == 2


def _signature(
    x: Any,
    groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    activation: str | None = None,
) -> Any: ...


class GroupNorm(Op):
    """PyTorch's group normalisation of `[batch, channels, ...]`, and then SiLU if `activation="silu"`."""

    def _layout(self, arguments: Arguments) -> Layout:
        return _Images(arguments).layout(["x"], lambda results: results[0])

    def _start(self, arguments: Arguments, schedule: Schedule | None, out: Any, skip: Any = None) -> Pending:
        images = _Images(arguments)
        layout = images.layout(["x"], lambda results: results[0])
        (y,) = images.results(layout, out)
        images.write(y, _group_norm, images.arguments(images.viewable(images.x)), schedule)
        return Pending([y], images.launch, layout.pack)

    def _main(self, arguments: Arguments, schedule: Schedule | None) -> tuple[Any, Arguments]:
        images = _Images(arguments)
        return _group_norm._main(images.arguments(_as_read(images.x, images.groups)), schedule)

    def _inline(self, arguments: Arguments, out: Any) -> Any:
        raise refusals.refusal("group_norm takes whole images, and the body sees one row; use layer_norm")

    def _differentiate(self, origin: Origin) -> Op:
        return _Gradient(origin)


def _as_read(image: Buffer, groups: int) -> Buffer:
    """The layout that the kernel will see."""
    return (
        image
        if _has_even_groups(image, groups)
        else blank(image.shape, image.dtype)._replace(device=image.device)
    )


class _Gradient(GroupNorm):
    """One kernel over the groups for `x`, and one over the channels for the parameters."""

    def __init__(self, origin: Origin) -> None:
        super().__init__("group_norm_grad", origin.signature, origin)
        if unknown := set(origin.names) - {"x", *_PARAMETERS}:
            raise ArgumentError(
                f"wrt names {unknown.pop()}, but group_norm has gradients for x, weight and bias"
            )
        self._of = origin

    def _taken(self, arguments: Arguments) -> tuple[_Images, Layout, Any]:
        """With the upstream gradient as a number, or as an array of the image's shape."""
        images, origin = _Images(arguments), self._of
        for name in origin.names:
            check_variable(name, images.taken[name])
        name, *others = origin.upstream_names(arguments)
        if others or checks.is_none(upstream := images.taken[name]):
            raise missing_upstream(origin)
        check_upstream(name, upstream, images.x.shape)
        values = ["x"] * origin.with_value
        layout = images.layout(
            [*values, *origin.names], lambda flat: origin.packed(flat[0], flat[len(values) :])
        )
        return (
            images,
            layout,
            upstream.broadcast(images.x.shape) if isinstance(upstream, Buffer) else upstream,
        )

    def _layout(self, arguments: Arguments) -> Layout:
        return self._taken(arguments)[1]

    def _main(self, arguments: Arguments, schedule: Schedule | None) -> tuple[Any, Arguments]:
        images, _, upstream = self._taken(arguments)
        rows = images.rows(_as_read(upstream, images.groups)) if isinstance(upstream, Buffer) else upstream
        own = {"upstream": rows, "wants_x": "x" in self._of.names}
        return _group_norm_grad._main(images.arguments(_as_read(images.x, images.groups)) | own, schedule)

    def _start(self, arguments: Arguments, schedule: Schedule | None, out: Any, skip: Any = None) -> Pending:
        images, layout, upstream = self._taken(arguments)
        results, x = images.results(layout, out), images.viewable(images.x)
        if out is not None and take_out(out, layout, images.taken)[1]:
            raise ArgumentError(
                "out overlaps an argument, which group_norm's gradient reads twice; pass other memory"
            )
        gradients = dict(zip(self._of.names, results[self._of.with_value :], strict=True))
        upstream = images.viewable(upstream) if isinstance(upstream, Buffer) else upstream

        def upstream_rows(by_channel: bool) -> Any:
            return images.rows(upstream, by_channel) if isinstance(upstream, Buffer) else upstream

        if self._of.with_value:
            images.write(results[0], _group_norm, images.arguments(x), None)
        by_group = images.arguments(x) | {"upstream": upstream_rows(False), "wants_x": "x" in gradients}
        if "x" in gradients:
            statistics = images.write(gradients.pop("x"), _group_norm_grad, by_group, schedule, others=3)
        else:
            statistics = images.start(_group_norm_grad, by_group, schedule, None)
        if gradients:
            by_channel = images.arguments(x, by_channel=True) | {"upstream": upstream_rows(True)}
            for name, each in zip(Moments._fields, statistics, strict=True):
                by_channel[name] = each._replace(shape=(*each.shape, 1, 1), strides=(*each.strides, 0, 0))
            targets = [
                each._replace(**_shaped_as(by_channel[name], each)) for name, each in gradients.items()
            ]
            images.start(_normalise._gradient(tuple(gradients)), by_channel, None, targets)
        return Pending(results, images.launch, layout.pack)

    def _differentiate(self, origin: Origin) -> Op:
        raise RowFunctionError(
            "group_norm's gradient cannot be differentiated again; use layer_norm on a reshaped array"
        )


def _shaped_as(model: Buffer, dense: Buffer) -> dict[str, Any]:
    return {"shape": model.shape, "strides": blank(model.shape, dense.dtype).strides}


group_norm = GroupNorm("group_norm", inspect.signature(_signature))
