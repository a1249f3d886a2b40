"""The rule for `vmap`: one call for all the samples where that is possible, and otherwise a loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from credit_numba.intrinsics.convert import INT64
from credit_numba.rowwise.frontend.definition import is_integer_array
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.transforms.leading_axis import as_leading_axis
from credit_numba.rowwise.transforms.samples import Samples, chain, own_arguments


def batched(samples: Samples) -> Sequence[Any]:
    """What a loop over the samples would give, with the samples on axis 0 of each result."""
    framework, layout, root = samples.framework, samples.layout, next(chain(samples.op))
    if samples.size == 0:
        return [
            framework.zeros((0, *shape), dtype, samples.arguments)
            for shape, (_, dtype) in zip(layout.shapes, layout.results, strict=True)
        ]
    if not isinstance(root, RowFunction):
        return _moved(samples, 1) if layout.result_moves else _as_more_images(samples)
    own = own_arguments(samples.op, root, samples.arrays)
    if layout.result_moves and sum([bool(each.shape) for each in own.values()]) > 1:
        return _moved(samples, -1)
    is_reduced = root.watched is None and samples.one.get("reduction") in ("mean", "sum")
    results = _as_unreduced(samples, root) if is_reduced else as_leading_axis(samples, root)
    if results is not None:
        return results
    return framework.loop(samples.apply, {name: samples.arguments[name] for name in samples.mapped})


def _moved(samples: Samples, axis: int) -> list[Any]:
    """With one more axis, arrays of lower rank would not line up with `axis`, so they all move first."""
    framework, layout, size = samples.framework, samples.layout, samples.size
    arguments = samples.arguments | {"axis": axis}
    for name, move in layout.argument_moves.items():
        whole = move.stacked(size) if name in samples.mapped else move
        arguments[name] = whole.apply(arguments[name], framework.broadcast, framework.permute)
    results = zip(batched(replace(samples, arguments=arguments)), layout.result_moves, strict=True)
    return [
        move.stacked(size).undo(result, framework.permute).reshape((size, *move.shape))
        for result, move in results
    ]


def _as_unreduced(samples: Samples, root: RowFunction) -> list[Any] | None:
    """A shipped loss or its first gradient, from each row's loss. A kernel's sum would mix the samples."""
    origin, size, cast = samples.op.origin, samples.size, samples.framework.cast
    if origin is not None and origin.op is not root:
        return None
    unreduced = replace(samples, arguments=samples.arguments | {"reduction": "none"})
    of_rows = root.layout(own_arguments(samples.op, root, unreduced.one))
    rows, dtype = math.prod(of_rows.shapes[0]), of_rows.results[0][1]
    if not rows or (divisor := _divisor(samples, rows, dtype)) is None:
        return None
    if origin is not None:
        (name,) = origin.upstream_names(samples.arguments)
        upstream = samples.arguments[name]
        upstream = 1.0 if upstream is None and name == origin.keyword else upstream
        if upstream is not None:
            upstream = (cast(upstream, dtype) if name in samples.arrays else upstream) / divisor
            mapped = {*samples.mapped, name} if getattr(upstream, "ndim", 0) else samples.mapped
            unreduced = replace(unreduced, arguments=unreduced.arguments | {name: upstream}, mapped=mapped)
    results = as_leading_axis(unreduced, root)
    if results is not None and (origin is None or origin.with_value):
        results[0] = results[0].reshape((size, rows)).sum(1) / divisor
    return results


def _divisor(samples: Samples, rows: int, dtype: Any) -> Any:
    """What each sample's sum is divided by, or None if that takes more than a count."""
    arguments, cast = samples.arguments, samples.framework.cast
    if arguments["reduction"] == "sum":
        return 1
    if "target" not in arguments or (
        "target" in samples.arrays and not is_integer_array(samples.one["target"])
    ):
        return rows
    if arguments["weight"] is not None or "target" not in samples.arrays:
        return None
    is_counted = cast(samples.for_each("target"), INT64) != arguments["ignore_index"]
    return cast(is_counted.reshape((samples.size, rows)).sum(1), dtype)


def _as_more_images(samples: Samples) -> list[Any]:
    """For `group_norm`. Samples are more images, or more groups if each has parameters of its own."""
    framework, size, layout, image = samples.framework, samples.size, samples.layout, samples.one["x"].shape
    # The upstream of an image may be broadcast, and so lack axes. That of a parameter's gradient may too.
    shapes = {name: each.shape for name, each in samples.arrays.items()}
    for gradient in chain(samples.op):
        if (origin := gradient.origin) is not None:
            results = origin.op.layout(own_arguments(samples.op, origin.op, samples.one)).shapes
            pairs = zip(origin.upstream_names(samples.one), results, strict=True)
            shapes |= {name: shape for name, shape in pairs if name in shapes}
    parameters = {name for name, shape in shapes.items() if len(shape) == 1}
    by_channel = bool(parameters & {*samples.mapped, *samples.differentiated})

    def merged(name: str) -> Any:
        shape, own = shapes[name], samples.one[name].shape
        array = samples.for_each(name).reshape((size, *[1] * (len(shape) - len(own)), *own))
        array = framework.broadcast(array, (size, *shape))
        if by_channel and name not in parameters:
            return array.swapaxes(0, 1).reshape((image[0], size * image[1], *image[2:]))
        return array.reshape((size * shape[0], *shape[1:]))

    def separated(result: Any, shape: tuple[int, ...]) -> Any:
        if by_channel and len(shape) > 1:
            return result.reshape((image[0], size, *image[1:])).swapaxes(0, 1)
        return result.reshape((size, *shape))

    arguments = {name: merged(name) for name in shapes if by_channel or name not in parameters}
    groups = samples.arguments["groups"] * (size if by_channel else 1)
    return list(map(separated, samples.apply(arguments | {"groups": groups}), layout.shapes))
