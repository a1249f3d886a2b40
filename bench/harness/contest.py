"""The usual kind of suite: compile each contender, then time them in turns by graph replay and check them."""

import functools
import gc
import math
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from bench.harness import timing
from bench.harness.failure import report_failure
from bench.harness.gpu_lock import exit_if_hung, gpu_lock, settle
from bench.harness.results import Record, library_of
from bench.harness.suite import Suite, Task
from bench.harness.timing import Call, Calls, Replay, Restore, Tensors, synchronises, time_interleaved

# Each output's error, and whether all are within their tolerances.
Verdict = tuple[dict[str, float], bool]
Prepared = tuple[dict[str, Record], dict[str, list["Form"]]]

_prepared: dict[tuple[str, ...], Prepared] = {}


class WrongAnswerError(Exception):
    """Worse than inaccurate, so its time does not count."""


class Form(NamedTuple):
    """One way to do a job. `call` takes the inputs and returns the outputs."""

    call: Call
    config: str = ""
    overwrites: int | None = None  # the input that it writes over
    adapt: Callable[[Tensors], Tensors] = tuple  # converts the inputs once, outside the timings
    uses_torch_stream: bool = True  # if not, it cannot be captured
    # It times kernels as it warms up, and takes the GPU lock for that.
    tunes: bool = False


class Contest(Suite):
    has_ceiling = True
    rounds = timing.FINAL_ROUNDS
    least_calls = 1  # in a replay. With more, the gap between replays counts for less.
    eager_rounds = 0  # in an eager loop, by the wall clock
    warm_up_seconds = 200
    # These get no warm-up. They compile little, and need too much memory to run beside other processes.
    left_cold: Sequence[str] = ("torch", "cupy")

    def forms(self, point: Any, contender: str) -> list[Form]:
        """The quickest of them counts."""
        raise NotImplementedError

    def inputs(self, point: Any) -> Tensors:
        """New random ones."""
        raise NotImplementedError

    def warm_up_inputs(self, point: Any) -> Tensors:
        return self.inputs(point)

    def input_sets(self, point: Any) -> list[Tensors]:
        """Enough that none is still cached when its turn comes again."""
        count = math.ceil(timing.REPLAY_BYTES / (point.least_bytes or math.inf))
        return [self.inputs(point) for _ in range(max(self.least_calls, count))]

    def check(self, point: Any, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        raise NotImplementedError

    def is_timed_eagerly(self, contender: str) -> bool:
        return self.eager_rounds > 0

    def rest_cycles(self, point: Any) -> int:
        """How long the GPU takes a `timing.rest` before each replay, if at all."""
        return 0

    def prepare(self, task: Task) -> None:
        """Compile while other processes compile. A contender that raises gets the reason in its record."""
        records, forms = task.records(), {}
        with _blaming_nobody_for_memory(task):
            for name, record in records.items():
                with task.suspecting(name), exit_if_hung(self.warm_up_seconds), _recording_failure(record):
                    forms[name] = self.forms(task.point, name)
            for name in [name for name in forms if library_of(name) not in self.left_cold]:
                with task.suspecting(name):
                    forms[name] = self._warm_up(task.point, forms[name], records[name])
        working = {name: own for name, own in forms.items() if own and not records[name].failure}
        _prepared[task.point.name, *task.contenders] = records, working

    def _warm_up(self, point: Any, forms: list[Form], record: Record) -> list[Form]:
        working = []
        for form in forms:
            watchdog = _exit_after if form.tunes else exit_if_hung
            # Filling gigabytes would disturb another process's tuning.
            inputs_of = gpu_lock.held()(self.inputs) if form.tunes else self.warm_up_inputs
            candidate = form.config if len(forms) > 1 else None
            with watchdog(self.warm_up_seconds), _recording_failure(record, candidate):
                form.call(*form.adapt(inputs_of(point)))
                working.append(form)
            gc.collect()  # tracing leaves reference cycles that could hold gigabytes
            with exit_if_hung():
                settle()
        if forms and not working:
            record.failure = record.failure or "no candidate ran"
        return working

    def measure(self, task: Task) -> list[Record]:
        if (key := (task.point.name, *task.contenders)) not in _prepared:
            self.prepare(task)  # its worker was replaced
        records, candidates = _prepared.pop(key)
        with _blaming_nobody_for_memory(task):
            with gpu_lock.held():
                forms = self._compete(task, candidates, records)
            eager = {n: form for n, form in forms.items() if records[n].is_timed and self.is_timed_eagerly(n)}
            if eager:
                with gpu_lock.held():
                    self._compete_eagerly(task, eager, records)
        return list(records.values())

    def _compete(
        self, task: Task, candidates: dict[str, list[Form]], records: dict[str, Record]
    ) -> dict[str, Form]:
        stage, forms, runners = _Stage(self.input_sets(task.point)), {}, {}
        for name, own in candidates.items():
            with task.suspecting(name):
                forms[name] = stage.quickest(own, records[name])
                runners[name] = stage.runner(forms[name], records[name])
                if cycles := self.rest_cycles(task.point):
                    runners[name].restore = functools.partial(timing.rest, self.device, cycles)
                runners[name].run()
                torch.cuda.synchronize()
        for name, samples in zip(runners, time_interleaved(list(runners.values()), self.rounds), strict=True):
            records[name].figures |= {"ms": samples, "least_bytes": task.point.least_bytes}
        for name, runner in runners.items():
            with task.suspecting(name):
                # As in the timings, the run that counts follows another: our loss remembers its upstream.
                runner.restore()
                runner.run()
                runner.replay_over_poison()
                try:
                    verdict = self.check(task.point, name, stage.input_sets, runner.output_sets)
                    records[name].errors, records[name].accurate = verdict
                except WrongAnswerError as error:
                    records[name].failure = f"wrong answer: {error}"
        return forms

    def _compete_eagerly(self, task: Task, forms: dict[str, Form], records: dict[str, Record]) -> None:
        stage = _Stage(self.input_sets(task.point))
        inputs = {name: stage.inputs_of(form) for name, form in forms.items()}
        time.sleep(timing.QUIET_SECONDS)
        for _ in range(min(self.eager_rounds, timing.EAGER_ROUNDS)):
            for name, (input_sets, restore) in inputs.items():
                with task.suspecting(name):
                    restore()
                    times = timing.time_eagerly(forms[name].call, input_sets, records[name]["ms"])
                for figure, ms in zip(("wall_ms", "host_ms"), times, strict=True):
                    records[name].figures.setdefault(figure, []).append(ms)


class _Stage:
    """A point's inputs, and the memory that its contenders share, since they run one at a time."""

    def __init__(self, input_sets: list[Tensors]) -> None:
        self.input_sets = input_sets
        self._pool = torch.cuda.graph_pool_handle()
        self._copies: dict[int, list[torch.Tensor]] = {}

    def inputs_of(self, form: Form) -> tuple[list[Tensors], Restore]:
        input_sets = [list(form.adapt(inputs)) for inputs in self.input_sets]
        originals_and_copies = []
        if (index := form.overwrites) is not None:
            if index not in self._copies:
                self._copies[index] = [inputs[index].clone() for inputs in self.input_sets]
            for inputs, copy in zip(input_sets, self._copies[index], strict=True):
                originals_and_copies.append((inputs[index], copy))
                inputs[index] = copy

        def restore() -> None:
            for original, copy in originals_and_copies:
                copy.copy_(original)

        return [tuple(inputs) for inputs in input_sets], restore

    def quickest(self, forms: Sequence[Form], record: Record) -> Form:
        if len(forms) == 1:
            return forms[0]
        times = []
        for form in forms:
            (samples,) = time_interleaved([Replay(form.call, *self.inputs_of(form))], timing.SWEEP_ROUNDS)
            times.append(statistics.median(samples))
            record.sweep[form.config] = times[-1]
        return forms[times.index(min(times))]

    def runner(self, form: Form, record: Record) -> Calls:
        """Also records the form's peak memory, and whether it could be captured."""
        own_sets, restore = self.inputs_of(form)
        record.config, record.figures["peak_bytes"] = form.config, _peak_bytes(form, own_sets[0])
        record.captured = form.uses_torch_stream and not synchronises(form.call, own_sets[0])
        if record.captured:
            return Replay(form.call, own_sets, restore, self._pool)
        return Calls(form.call, own_sets, restore)


def _peak_bytes(form: Form, inputs: Tensors) -> int:
    """As requested from PyTorch's allocator, before it rounds up. The inputs count."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    form.call(*inputs)
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    return peak - before + sum(tensor.nbytes for tensor in inputs)


@contextmanager
def _recording_failure(record: Record, candidate: str | None = None) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise  # other processes hold memory too, so the task is repeated
    except Exception as error:
        reason = report_failure(f"{record.point}, {record.contender}", error).reason
        if candidate is None:
            record.failure = reason
        else:
            record.sweep[candidate] = reason


@contextmanager
def _blaming_nobody_for_memory(task: Task) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        task.clear_suspect()
        raise


@contextmanager
def _exit_after(seconds: int) -> Iterator[None]:
    """`exit_if_hung` for Inductor, which takes and frees the GPU lock, and with it that watchdog."""
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
