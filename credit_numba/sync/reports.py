"""The host's end of a fault: the memory that a kernel reports it in, and the error that it becomes."""

import atexit
import mmap
import sys
import threading
import time
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver as cu

from credit_numba.errors import CreditError, DeadlockError, OutOfBoundsError
from credit_numba.gpu import driver
from credit_numba.intrinsics.convert import INT64
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.sync import semaphores
from credit_numba.sync.semaphores import NO_FAULT, Fault

_SECONDS_BETWEEN_LOOKS = 0.1


class Producer(NamedTuple):
    array: str
    name: str
    tiles: tuple[int, int]


class Description(NamedTuple):
    """What an error says of a stage. It outlives the pipeline, which a run or a CUDA graph may do too."""

    name: str
    tiles: tuple[int, int]
    producers: tuple[Producer, ...]
    time_limit: float | None


_lock = threading.Lock()
_labels: dict[Description, int] = {}
_on_gpus: dict[Backend, "Report"] = {}


def label_of(stage: Description) -> int:
    """The number by which a kernel names its stage in a report."""
    with _lock:
        return _labels.setdefault(stage, len(_labels))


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
        """A GPU stays stopped, so its error stays too. A simulated one starts afresh."""
        if self._words[0] == NO_FAULT:
            return None
        self._is_told, fault = True, Fault(*self._words.tolist())
        if self.buffer.device is None:
            self._words[:] = 0
        return _error(fault, self.buffer.device)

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


def _error(fault: Fault, device: int | None) -> CreditError:
    stage = list(_labels)[fault.label]
    who, tile = f"tile {fault.own_row, fault.own_column} of {stage.name}", (fault.row, fault.column)
    too_slow = "raise time_limit, or leave it out"
    if fault.kind == semaphores.NOT_STARTED:
        message = f"{stage.name} had not started all its blocks after {stage.time_limit:g} s; {too_slow}"
    elif fault.source == semaphores.OWN_TILES:
        message = f"{who} posted tile {tile}, outside its {stage.tiles} tiles"
    else:
        array, producer, tiles = stage.producers[fault.source]
        if fault.kind == semaphores.NO_SUCH_TILE:
            message = f"{who} waited for tile {tile} of {array}, outside the {tiles} tiles of {producer}"
        elif fault.kind == semaphores.OUT_OF_TIME:
            message = (
                f"{who} waited {stage.time_limit:g} s for tile {tile} of {array}, from {producer}; {too_slow}"
            )
        else:
            message = (
                f"{who} waited for tile {tile} of {array}, but every block of {producer} has exited; "
                f"make {producer} post every tile, from each of the tile's blocks"
            )
    if device is not None:
        message += f". This stopped all work on GPU {device}, which the process cannot use again"
    return (OutOfBoundsError if fault.kind == semaphores.NO_SUCH_TILE else DeadlockError)(message)
