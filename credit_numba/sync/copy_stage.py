"""`Copy`: a stage that the copy engine runs, and the checks of what it copies."""

import math
from typing import Any, NoReturn

from credit_numba.errors import ArgumentError, ArgumentTypeError, brief
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.integers import as_count
from credit_numba.sync.stage import AnyStage, as_name, unknown_height

# Each is two driver calls, and a stream whose queue is full blocks the host.
MAX_BANDS = 256


class Copy(AnyStage):
    """Copies an array to pinned host memory or to another GPU, band by band, as its tiles are posted.

    It uses no multiprocessor. Give it one `Dependency`, on `source`.

    source, destination: the pipeline's names for two C-contiguous arrays of one shape and dtype.
    tile_rows: the rows of `source` in each of its producer's tiles, counting over all axes but the last.
        Leave it out after a `RowStage`.
    bands: the most copies that it makes. Each moves whole rows of tiles.
    """

    def __init__(
        self,
        source: str,
        destination: str,
        tile_rows: int | None = None,
        *,
        bands: int = 16,
        name: str | None = None,
    ) -> None:
        for what, value in (("source", source), ("destination", destination)):
            if not isinstance(value, str):
                raise ArgumentTypeError(f"{what} is a {type(value).__name__}; pass its name in the pipeline")
        if source == destination:
            raise ArgumentError(f"source and destination are both {brief(source)}; name two arrays")
        self.source, self.destination = self.arguments = source, destination
        self.name, self.outputs = as_name(name, "copy"), (destination,)
        self._tile_rows = None if tile_rows is None else as_count("tile_rows", tile_rows)
        self._bands = as_count("bands", bands)
        if self._bands > MAX_BANDS:
            raise ArgumentError(f"bands is {self._bands:,}, over the limit of {MAX_BANDS}; use fewer")

    def __repr__(self) -> str:
        return f"<stage {self.call_text}, up to {self._bands} bands>"

    def call(self, backend: Backend, named: dict[str, Any]) -> NoReturn:
        raise AssertionError("a copy has no kernel")

    def band_height(self, producer: AnyStage) -> int:
        """The rows of tiles in each band."""
        return -(-producer.tiles[0] // self._bands)

    def check_height(self, producer: AnyStage, array: str) -> None:
        if producer.tile_height is None and self._tile_rows is None:
            raise unknown_height(self, producer, array)
        if self._tile_rows and producer.tile_height not in (None, self._tile_rows):
            raise ArgumentError(
                f"tile_rows is {self._tile_rows}, but the tiles of {producer.name} have a height of "
                f"{producer.tile_height}; leave it out of {self.name}"
            )
        if self.source not in producer.outputs:
            raise ArgumentError(
                f"{producer.name} does not write {self.source}, so it cannot release {self.name}; "
                f"copy one of {', '.join(producer.outputs)}"
            )

    def check_arrays(self, producer: AnyStage, named: dict[str, Any]) -> None:
        for name in self.arguments:
            if not isinstance(array := named[name], Buffer):
                raise ArgumentTypeError(f"{name} is {brief(array)}, but {self.name} copies arrays; pass one")
            if array.order != "C":
                raise ArgumentError(
                    f"{name} has shape {array.shape} and strides {array.strides}, but {self.name} moves "
                    "each band as one run of bytes; pass a C-contiguous array"
                )
        source, destination = named[self.source], named[self.destination]
        if (source.shape, source.dtype) != (destination.shape, destination.dtype):
            raise ArgumentError(
                f"{self.destination} is {destination.shape} of {destination.dtype}, but {self.source} is "
                f"{source.shape} of {source.dtype}; a copy converts nothing, so make them alike"
            )
        if not destination.writable:
            raise ArgumentError(
                f"{self.name} writes to {self.destination}, which is read-only, immutable or a lazy view; "
                "pass a writable NumPy, CuPy, PyTorch or Numba array for it"
            )
        if source.size:
            self.step(producer, source)

    def step(self, producer: AnyStage, source: Buffer) -> int:
        """The elements in a row of the producer's tiles."""
        if producer.tile_height == 1:  # a row stage checks that each result has a part for each row
            return source.size // producer.tiles[0]
        tile_rows, shape = self._tile_rows or 1, source.shape
        rows = math.prod(shape[:-1] if len(shape) > 1 else shape)
        if -(-rows // tile_rows) != producer.tiles[0]:
            raise ArgumentError(
                f"{self.source} has {rows:,} rows, and tile_rows is {tile_rows}, but {producer.name} has "
                f"{producer.tiles} tiles; give {self.name} the height of those tiles, which must cover "
                f"{self.source}"
            )
        return source.size // rows * min(tile_rows, rows)
