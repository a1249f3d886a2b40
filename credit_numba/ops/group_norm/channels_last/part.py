"""One thread's vectors of a strip: where they are, and sweeps over them. Everything here is a macro."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from credit_numba.intrinsics import copy_groups
from credit_numba.intrinsics.arithmetic import maximum, minimum, where
from credit_numba.intrinsics.control import loop
from credit_numba.intrinsics.convert import FLOAT32, cast, cast_all
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.ops.group_norm.channels_last.tiling import VECTORS_AT_ONCE, Tiling


class Sizes(NamedTuple):
    strips: Any
    strips_per_image: Any
    pixels: Any
    parts: Any
    span: Any  # pixels in a part
    steps: Any


class Image(NamedTuple):
    """A flat array, and its strides in elements. Channels have the stride 1."""

    elements: Any
    image_stride: Any
    pixel_stride: Any


class Strip(NamedTuple):
    number: Any
    image: Any
    channel: Any  # its first


class Part:
    """A held vector is copied and read by one thread alone, so it needs no barrier."""

    def __init__(
        self, tiling: Tiling, sizes: Sizes, thread: Any, part: Any, inputs: Sequence[Image], backwards: bool
    ) -> None:
        self._tiling, self._sizes, self._inputs, self._lanes = tiling, sizes, inputs, tiling.work.lanes
        self.thread, self.number = thread, part
        self.row, self.column = divide(thread, tiling.across)
        first, stop = part * sizes.span + self.row, minimum((part + 1) * sizes.span, sizes.pixels)
        count = maximum(stop - first + (tiling.down - 1), as_index(0)) // tiling.down
        self.count = where(self.row < tiling.down, count, as_index(0))
        self._first = first + (self.count - 1) * tiling.down if backwards else first
        self._stride = -tiling.down if backwards else tiling.down
        if tiling.is_held:
            offset, _, dtype = tiling.arrays()["vectors"]
            length = sizes.steps * (len(inputs) * tiling.threads * self._lanes)
            self._held = dynamic_shared(offset, (length,), dtype, "vectors")

    def strip(self, number: Any) -> Strip:
        image, across = divide(number, self._sizes.strips_per_image)
        return Strip(number, image, across * self._tiling.channels)

    def channel(self, strip: Strip) -> Any:
        """The first of this thread's."""
        return strip.channel + self.column * self._lanes

    def first_pixel(self, strip: Strip, channel: Any) -> Any:
        x = self._inputs[0]
        return x.elements[strip.image * x.image_stride + channel]

    def _index(self, image: Image, strip: Strip, step: Any) -> Any:
        start = strip.image * image.image_stride + self._first * image.pixel_stride + self.channel(strip)
        return start + step * (self._stride * image.pixel_stride)

    def _slot(self, which: int, step: Any) -> Any:
        return ((step * len(self._inputs) + which) * self._tiling.threads + self.thread) * self._lanes

    def fetch(self, strip: Strip, steps: Sequence[Any]) -> None:
        """Starts copying those vectors of each input to shared memory."""
        for step, (which, image) in itertools.product(steps, enumerate(self._inputs)):
            nbytes, source = self._lanes * self._tiling.work.dtype.itemsize, self._index(image, strip, step)
            copy_groups.copy_async(self._held, self._slot(which, step), image.elements, source, nbytes)

    def fetch_all(self, strip: Strip) -> None:
        loop(0, self.count, 1, lambda step, _: self.fetch(strip, [step]))

    def wait(self) -> None:
        copy_groups.copy_commit()
        copy_groups.copy_wait(0)

    def load(self, strip: Strip, step: Any, which: int = 0) -> list[Any]:
        if self._tiling.is_held:
            vector = load_vector(self._held, self._slot(which, step), self._lanes)
        else:
            image = self._inputs[which]
            vector = load_vector(image.elements, self._index(image, strip, step), self._lanes)
        return [cast(each, FLOAT32) for each in vector]

    def store(self, image: Image, strip: Strip, step: Any, values: Sequence[Any]) -> None:
        store_vector(
            image.elements, self._index(image, strip, step), cast_all(values, self._tiling.work.dtype)
        )

    def sweep(
        self,
        strip: Strip,
        inputs: int,
        use: Callable[..., Any],
        state: Any = None,
        steps: Any = None,
        after: Callable[[Sequence[Any]], None] | None = None,
    ) -> Any:
        """`state = use(step, state, *vectors)`. A batch is loaded first, and `after` then gets its steps."""
        start, stop = steps or (0, self.count)

        def batch_of(count: int) -> Callable[[Any, Any], Any]:
            def batch(first: Any, state: Any) -> Any:
                loaded = [
                    [self.load(strip, first + at, which) for which in range(inputs)] for at in range(count)
                ]
                for at, vectors in enumerate(loaded):
                    state = use(first + at, state, *vectors)
                if after is not None:
                    after([first + at for at in range(count)])
                return state

            return batch

        whole = stop - ((stop - start) & (VECTORS_AT_ONCE - 1))
        state = loop(start, whole, VECTORS_AT_ONCE, batch_of(VECTORS_AT_ONCE), state)
        return loop(whole, stop, 1, batch_of(1), state)
