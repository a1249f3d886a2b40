"""One run of the user's program, in this process."""

import atexit
import io
import os
import runpy
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from cuda import pathfinder
from numba.core import config

from credit_numba.check.allocations import Heap
from credit_numba.check.device import Device
from credit_numba.check.driver import Driver
from credit_numba.check.journal import Entry, Journal, is_reported
from credit_numba.check.kernels import Kernels
from credit_numba.errors import RaceError
from credit_numba.location import is_in_package
from credit_numba.sim.options import Options

_heap = Heap()
_installed: list[tuple[Driver, Kernels]] = []


def run_program(command: list[str], options: Options, journal_path: Path, compiles: bool = True) -> Any:
    """Runs `[script, ...]` or `["-m", module, ...]`, and returns its exit status.

    Numba stays on the simulated device afterwards, so this needs a process of its own.
    """
    journal = Journal(journal_path)
    device = Device(options, journal, _heap)
    driver, kernels = _install(device)
    driver.device = device
    kernels.compiles = compiles and _has_toolkit()
    try:
        return _run_as_main(command)
    except Exception as error:
        if is_reported(error):
            journal.write(Entry("stopped"))
        else:
            _print_traceback(error)
        return 1
    finally:
        if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
            _finish(device)
        else:
            atexit.register(_finish, device)


def _install(device: Device) -> tuple[Driver, Kernels]:
    if not _installed:
        driver = Driver(device)
        _installed.append((driver, kernels := Kernels(driver)))
        driver.install()
        kernels.install()
        _override_settings()
    return _installed[0]


def _has_toolkit() -> bool:
    try:
        for library in ("nvvm", "nvrtc"):
            pathfinder.load_nvidia_dynamic_lib(library)
    except pathfinder.DynamicLibNotFoundError:
        return False
    return True


def _override_settings() -> None:
    """Numba rereads the environment as it compiles, and a program may have asked for Numba's simulator."""
    reloader = config._env_reloader
    process = reloader.process_environ
    forced = {"NUMBA_ENABLE_CUDASIM": "0", "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
    reloader.process_environ = lambda environment: process(environment | forced)
    reloader.update(force=True)


def _run_as_main(command: list[str]) -> Any:
    try:
        if command[0] == "-m":
            sys.argv = command[1:]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = list(command)
            sys.path.insert(0, str(Path(command[0]).resolve().parent))
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except SystemExit as end:
        return end.code or 0
    return 0


def _finish(device: Device) -> None:
    """After a crash too, since a missing wait may be its cause."""
    try:
        device.finish()
    except RaceError:  # it is in the journal
        device.journal.write(Entry("stopped"))


def _print_traceback(error: Exception) -> None:
    """As Python would, from the program's first frame."""
    step = error.__traceback__
    while step and (is_in_package(step.tb_frame.f_code) or step.tb_frame.f_globals is vars(runpy)):
        step = step.tb_next
    traceback.print_exception(type(error), error, step)


class _ReplayedInput(io.RawIOBase):
    """Gives what earlier runs have read, then reads on and adds to the record."""

    def __init__(self, record: Path) -> None:
        self._record = record.open("r+b", buffering=0)
        self._source = io.FileIO(os.dup(0))  # with descriptor 0, input() would read a terminal directly

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._source.fileno()

    def isatty(self) -> bool:
        return self._source.isatty()

    def readinto(self, buffer: Any) -> int:
        if not (count := self._record.readinto(buffer)):
            count = self._source.readinto(buffer) or 0
            self._record.write(buffer[:count])
        return count


def replay_input(record: Path) -> None:
    if sys.stdin is not None:
        replayed = io.BufferedReader(_ReplayedInput(record))
        sys.stdin = io.TextIOWrapper(replayed, sys.stdin.encoding, sys.stdin.errors)
