"""One job: prepare every contender, then with the GPU to itself weigh, time and check them."""

import time
from collections.abc import Sequence

import torch

from bench.harness.gpu_lock import busy_host, gpu_lock, nobody_warming_up, quiet_host
from bench.harness.timing import (
    EAGER_ROUNDS,
    QUIET_SECONDS,
    Calls,
    Replay,
    Restore,
    Tensors,
    synchronises,
    time_eagerly,
    time_interleaved,
)
from bench.ops.attempts import Attempt
from bench.ops.check import WrongAnswerError, errors_of, within_rounding
from bench.ops.forms import Form
from bench.ops.inputs import rotating_inputs
from bench.ops.jobs import OPS, Job
from bench.ops.prepare import prepare
from bench.ops.results import Cell, JobResult


def measure_job(attempt: Attempt) -> JobResult:
    result = JobResult({name: Cell() for name in attempt.contenders})
    held_before = gpu_lock.seconds_held
    try:
        with busy_host():
            forms = prepare(attempt, result)
            with nobody_warming_up(), gpu_lock.held():
                # A call of its own, so that its buffers are gone before the next process takes the GPU.
                _compete(attempt, forms, result.cells)
        with quiet_host(), gpu_lock.held():
            _compete_eagerly(attempt, forms, result.cells)
    except torch.OutOfMemoryError:
        attempt.clear_suspect()  # other processes hold memory too
        raise
    result.gpu_seconds = gpu_lock.seconds_held - held_before
    return result


def _compete(attempt: Attempt, forms: dict[str, Form], cells: dict[str, Cell]) -> None:
    stage = _Stage(attempt.job)
    runners = {}
    for name, form in forms.items():
        with attempt.suspecting(name):
            runners[name] = stage.runner(form, cells[name])
            runners[name].run()
            torch.cuda.synchronize()
    for name, samples in zip(runners, time_interleaved(list(runners.values())), strict=True):
        cells[name].samples_ms = samples
    for name, runner in runners.items():
        with attempt.suspecting(name):
            _check(attempt.job, stage.input_sets, runner, cells[name])


def _compete_eagerly(attempt: Attempt, forms: dict[str, Form], cells: dict[str, Cell]) -> None:
    stage = _Stage(attempt.job)
    timed = {name: (stage.inputs_of(forms[name]), ms) for name in forms if (ms := cells[name].ms)}
    time.sleep(QUIET_SECONDS)
    for _ in range(EAGER_ROUNDS):
        for name, ((input_sets, restore), ms) in timed.items():
            with attempt.suspecting(name):
                restore()
                wall, host = time_eagerly(forms[name].call, input_sets, ms)
            cells[name].wall_samples_ms.append(wall)
            cells[name].host_samples_ms.append(host)


class _Stage:
    """A job's inputs, and the memory that its contenders share, since they run one at a time."""

    def __init__(self, job: Job) -> None:
        self._input_names = OPS[job.op].inputs
        self.input_sets = rotating_inputs(job)
        self._pool = torch.cuda.graph_pool_handle()
        self._copies: dict[int, list[torch.Tensor]] = {}

    def inputs_of(self, form: Form) -> tuple[list[Tensors], Restore]:
        input_sets = [list(form.adapt(inputs)) for inputs in self.input_sets]
        originals_and_copies = []
        if form.overwrites:
            index = self._input_names.index(form.overwrites)
            for inputs, copy in zip(input_sets, self._copies_of(index), strict=True):
                originals_and_copies.append((inputs[index], copy))
                inputs[index] = copy

        def restore() -> None:
            for original, copy in originals_and_copies:
                copy.copy_(original)

        return [tuple(inputs) for inputs in input_sets], restore

    def runner(self, form: Form, cell: Cell) -> Calls:
        """Also records the form's peak memory, and whether it could be captured."""
        own_sets, restore = self.inputs_of(form)
        cell.peak_bytes = _peak_bytes(form, own_sets[0])
        cell.captured = not synchronises(form.call, own_sets[0])
        if cell.captured:
            return Replay(form.call, own_sets, restore, self._pool)
        return Calls(form.call, own_sets, restore)

    def _copies_of(self, index: int) -> list[torch.Tensor]:
        if index not in self._copies:
            self._copies[index] = [inputs[index].clone() for inputs in self.input_sets]
        return self._copies[index]


def _peak_bytes(form: Form, inputs: Tensors) -> int:
    """As requested from PyTorch's allocator, before it rounds up. The inputs count."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    form.call(*inputs)
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    return peak - before + sum(tensor.nbytes for tensor in inputs)


def _check(job: Job, input_sets: Sequence[Tensors], runner: Calls, cell: Cell) -> None:
    # As in the timings, the run that counts follows one of its own: our loss remembers its last upstream.
    runner.restore()
    runner.run()
    runner.replay_over_poison()
    try:
        cell.errors = errors_of(job, input_sets, runner.output_sets)
    except WrongAnswerError as error:
        cell.failure = f"wrong answer: {error}"
    else:
        cell.accurate = within_rounding(cell.errors, runner.output_sets[0])
