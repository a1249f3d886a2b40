"""Compile a job's contenders, while other processes compile theirs."""

import gc
import importlib
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import exit_if_hung, gpu_lock, settle, warming_up
from bench.harness.timing import Replay, synchronises
from bench.ops.attempts import Attempt
from bench.ops.forms import Form
from bench.ops.inputs import random_inputs
from bench.ops.jobs import library_of, variant_of
from bench.ops.results import Cell, JobResult

# Inductor takes and frees the GPU lock, and with it the lock's own watchdog.
TUNING_SECONDS = 200


def prepare(attempt: Attempt, result: JobResult) -> dict[str, Form]:
    """The forms that work. Those that raise get their reason in `result`."""
    forms: dict[str, Form] = {}
    for name in attempt.contenders:
        if library_of(name) == "eager":
            # Nothing to compile, and too hungry to run beside others.
            forms[name] = _load(attempt, name)
    with warming_up():
        for name in attempt.contenders:
            if library_of(name) not in ("eager", "compile"):
                with attempt.suspecting(name), _stopwatch(result.cells[name]), exit_if_hung():
                    forms |= _warm_up(attempt, name, result)
                    settle()
    for name in attempt.contenders:
        if library_of(name) == "compile":
            with attempt.suspecting(name), _stopwatch(result.cells[name]), _exit_after(TUNING_SECONDS):
                forms |= _tune(attempt, name, result.cells[name])
                # Tracing leaves reference cycles that could hold gigabytes.
                gc.collect()
                with gpu_lock.held():
                    settle()
    return forms


def _load(attempt: Attempt, contender: str) -> Form:
    # Imported here so that a library loads, and can fail, only where it is used.
    library = library_of(contender)
    module = importlib.import_module(f"bench.ops.{library}" + ("" if library == "ours" else "_peer"))
    return module.form(attempt.job.op, variant_of(contender))


def _warm_up(attempt: Attempt, contender: str, result: JobResult) -> dict[str, Form]:
    try:
        form = _load(attempt, contender)
        inputs = form.adapt(random_inputs(attempt.job))
        form.call(*inputs)
        can_be_captured = not synchronises(form.call, inputs)
    except Exception as error:
        result.cells[contender].failure = _reason(attempt, contender, error)
        return {}
    if can_be_captured:
        # A failed capture ends the attempt, which costs less now than after torch.compile has tuned.
        rehearsal = Replay(form.call, [inputs])
        rehearsal.run()
        torch.cuda.synchronize()
    if contender == "ours":
        try:
            result.schedules = importlib.import_module("bench.ops.ours").schedules(attempt.job.op, inputs)
        except Exception as error:
            report_failure(f"{attempt.job.name}, listing the schedules", error)
    return {contender: form}


def _tune(attempt: Attempt, contender: str, cell: Cell) -> dict[str, Form]:
    try:
        form = _load(attempt, contender)
        with gpu_lock.held():
            inputs = random_inputs(attempt.job)
        form.call(*inputs)
    except Exception as error:
        cell.failure = _reason(attempt, contender, error)
        return {}
    return {contender: form}


def _reason(attempt: Attempt, contender: str, error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        raise error  # no fault of the contender's, so the job is repeated
    return report_failure(f"{attempt.job.name}, {contender}", error).reason


@contextmanager
def _stopwatch(cell: Cell) -> Iterator[None]:
    started = time.perf_counter()
    yield
    cell.prepare_seconds = time.perf_counter() - started


@contextmanager
def _exit_after(seconds: int) -> Iterator[None]:
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
