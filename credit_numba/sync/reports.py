"""The host's end of a fault: the memory that a kernel reports it in, and the error that it becomes."""

import atexit
import itertools
import mmap
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.errors import CreditError, DeadlockError, OutOfBoundsError
from credit_numba.gpu import driver
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.sync import semaphores
from credit_numba.sync.lines import Line, shown
from credit_numba.sync.semaphores import NO_FAULT, Fault

_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_DESCRIPTIONS = 2**28
POST_ONCE = "post once from each block, with the row and column of stage.tile()"


class Producer(NamedTuple):
    array: str
    name: str
    post_lines: tuple[Line, ...]


class Description(NamedTuple):
    """What an error says of a stage. It outlives the pipeline, which a run or a CUDA graph may do too."""

    name: str
    post_lines: tuple[Line, ...]
    producers: tuple[Producer, ...]
    time_limit: float | None


_lock = threading.Lock()
_descriptions: dict[Description, int] = {}
_labels: "weakref.WeakValueDictionary[int, Label]" = weakref.WeakValueDictionary()
_serials = itertools.count()
_on_gpus: dict[Backend, "Report"] = {}


class Label:
    """A kernel names its stage in a report by this `number`.

    `tiles` has those of each producer, and then the stage's own. They are forgotten with the label, so that
    endless new sizes take no more memory.
    """

    def __init__(self, stage: Description, tiles: Sequence[tuple[int, int] | None]) -> None:
        self.tiles = tiles
        with _lock:
            serial = next(_serials)
            self.number = serial * _MOST_DESCRIPTIONS + _descriptions.setdefault(stage, len(_descriptions))
            _labels[serial] = self


class Report:
    """Host memory in which a kernel can leave a `Fault`.

    The page is the process's and only lent to the driver, so it stays readable whatever becomes of the GPU.
    """

    def __init__(self, device: int | None) -> None:
        self._words = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), INT64, len(Fault._fields))
        self._is_told = False
        pointer = self._words.ctypes.data
        if device is not None:
            with driver.on_device(device), driver.outside_any_graph():
                driver.checked(cu.cuMemHostRegister(pointer, mmap.PAGESIZE, cu.CU_MEMHOSTREGISTER_DEVICEMAP))
                pointer = int(driver.checked(cu.cuMemHostGetDevicePointer(pointer, 0)))
        self.buffer: Buffer = blank(self._words.shape, INT64)._replace(
            pointer=pointer, device=device, owner=self._words
        )

    def take_error(self) -> CreditError | None:
        fault = self.take_fault()
        return fault and error_of(fault, self.buffer.device)

    def take_fault(self) -> Fault | None:
        """A GPU stays stopped, so its fault stays too. A simulated one starts afresh."""
        if self._words[0] == NO_FAULT:
            return None
        self._is_told, fault = True, Fault(*self._words.tolist())
        if self.buffer.device is None:
            self._words[:] = 0
        return fault

    def print_if_untold(self) -> None:
        with _lock:
            if not self._is_told and (error := self.take_error()):
                print(f"credit_numba: {type(error).__name__}: {error}", file=sys.stderr, flush=True)


def report_for(backend: Backend) -> Report:
    """A GPU's pipelines share one, since the first fault stops them all."""
    if backend.device is None:
        return Report(None)
    with _lock:
        if backend not in _on_gpus:
            _on_gpus[backend] = Report(backend.device)
            if len(_on_gpus) == 1:
                # The library that meets the stopped GPU knows no reason, and we may never be called again.
                threading.Thread(target=_watch, name="credit_numba pipeline reports", daemon=True).start()
                atexit.register(_print_untold)
        return _on_gpus[backend]


def _watch() -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        _print_untold()


def _print_untold() -> None:
    for report in list(_on_gpus.values()):
        if report.buffer.owner[0] != NO_FAULT:
            report.print_if_untold()


def error_of(
    fault: Fault, device: int | None, parts: Sequence[str] = (), fix: str | None = None
) -> CreditError:
    """A simulation may know the `parts` under the headline and the `fix`, which are otherwise guessed."""
    serial, number = divmod(fault.label, _MOST_DESCRIPTIONS)
    stage, label = list(_descriptions)[number], _labels.get(serial)
    name, tile = shown(stage.name), (fault.row, fault.column)
    lines: Sequence[Line]
    who, lines, likely = (
        f"tile {fault.own_row, fault.own_column} of {name}",
        (),
        "raise time_limit, or leave it out",
    )
    all_tiles = f"{label.tiles[fault.source]} tiles" if label else "tiles"
    if fault.kind == semaphores.NOT_STARTED:
        headline = f"{name} had not started all its blocks after {stage.time_limit:g} s"
    elif fault.source == semaphores.OWN_TILES:
        headline, lines = f"{who} posted tile {tile}, outside its {all_tiles}", stage.post_lines
        likely = "post the row and column of stage.tile()"
    else:
        source = stage.producers[fault.source]
        array, producer = shown(source.array), shown(source.name)
        band = f"{name} waited for {rows_of_tiles(*tile)} of {array}"
        if fault.kind == semaphores.NO_SUCH_TILE:
            headline = f"{who} waited for tile {tile} of {array}, outside the {all_tiles} of {producer}"
            likely = f"wait only for tiles that {producer} has, and skip those past an edge"
        elif fault.kind == semaphores.OUT_OF_TIME:
            headline = f"{who} waited {stage.time_limit:g} s for tile {tile} of {array}, from {producer}"
        elif fault.kind == semaphores.BAND_OVERPOSTED:
            headline = f"{band}, which {producer} posted too often, so it may have copied them too soon"
            lines, likely = source.post_lines, POST_ONCE
        else:
            waited = (
                band
                if fault.kind == semaphores.BAND_INCOMPLETE
                else f"{who} waited for tile {tile} of {array}"
            )
            headline = f"{waited}, but every block of {producer} has exited"
            lines, likely = source.post_lines, how_to_post(source.name)
    if device is not None:
        headline += f". This stopped all work on GPU {device}, which the process cannot use again"
    message = "\n".join([headline, *(parts or map(str, lines)), f"Likely fix: {fix or likely}."])
    return (OutOfBoundsError if fault.kind == semaphores.NO_SUCH_TILE else DeadlockError)(message)


def how_to_post(producer: str) -> str:
    return (
        f"in {shown(producer)}, call stage.post(row, column) after the tile's last write, "
        "on every path and in every block"
    )


def rows_of_tiles(first: int, last: int) -> str:
    return f"the tiles in row {first}" if first == last else f"the tiles in rows {first} to {last}"
