"""Images and their parameters as rows, with no copies."""

import math
from collections.abc import Sequence

from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.targets.cuda.schedule.addressing import merge_leading


def _one_group(image: Buffer, groups: int) -> Buffer:
    """A group's axes, merged as far as they can be, and then one of length 1."""
    shape = (image.shape[1] // groups, *image.shape[2:], 1)
    return merge_leading([image._replace(shape=shape, strides=(*image.strides[1:], 0))])[0]


def has_even_groups(image: Buffer, groups: int) -> bool:
    """Whether a group's elements are evenly spaced in memory, as a row's are. Channels last are not."""
    return image.size == 0 or len(_one_group(image, groups).shape) == 2


def rows(image: Buffer, groups: int, by_channel: bool = False) -> Buffer:
    """As `[batch, groups, elements]`, or `[batch, groups, channels of a group, pixels]`."""
    (batch, channels, *spatial), (batch_stride, channel_stride, *_) = image.shape, image.strides
    each, pixels = channels // groups, math.prod(spatial)
    if image.size == 0:  # no rows, since rows of width 0 are an error
        batch, pixels = 0, 1
    step = _one_group(image, groups).strides[0]
    shape, strides = ((each, pixels), (channel_stride, step)) if by_channel else ((each * pixels,), (step,))
    return image._replace(
        shape=(batch, groups, *shape), strides=(batch_stride, each * channel_stride, *strides)
    )


def by_pixel(images: Sequence[Buffer]) -> list[Buffer] | None:
    """As `[batch, pixels, channels]`, if each one's channels lie together and its pixels evenly apart."""
    (batch, channels, *spatial), strides = images[0].shape, images[0].strides
    if not batch or channels < 2 or math.prod(spatial) < 2:
        return None
    if any(each.strides[1] != each.dtype.itemsize or min(each.strides) < 0 for each in images):
        return None
    axes = [*sorted(range(2, len(strides)), key=lambda axis: -strides[axis]), 1]
    merged = merge_leading([each.with_axes(axes) for each in images])
    if len(merged[0].shape) > 2:
        return None
    return [
        each._replace(shape=(batch, *each.shape), strides=(image.strides[0] * (batch > 1), *each.strides))
        for image, each in zip(images, merged, strict=True)
    ]


def per_group(parameter: Buffer, groups: int, by_channel: bool = False) -> Buffer:
    """As `[groups, channels of a group]`, with a last axis of 1 beside rows that are channels."""
    (channels,), (stride,), unit = parameter.shape, parameter.strides, [1] * by_channel
    each = channels // groups
    return parameter._replace(shape=(groups, each, *unit), strides=(each * stride, stride, *unit))


def per_channel(statistic: Buffer) -> Buffer:
    """A group's value, for each of its channels."""
    return statistic._replace(shape=(*statistic.shape, 1, 1), strides=(*statistic.strides, 0, 0))
