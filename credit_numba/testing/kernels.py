"""`check_kernel`: a `credit.jit` kernel or a pipeline against NumPy."""

import math
import random
from collections.abc import Callable, Mapping
from typing import Any

from credit_numba.dispatch.jit import Kernel
from credit_numba.errors import ArgumentError, DeviceError, warn
from credit_numba.gpu.compiler import compilation_key, compile_kernel
from credit_numba.kernel.launch import Launch
from credit_numba.sync.pipeline import Pipeline
from credit_numba.sync.stage import KernelCall
from credit_numba.testing.arguments import InOut, Out
from credit_numba.testing.backends import Target
from credit_numba.testing.cases import Case, Cases, resized
from credit_numba.testing.choices import Names
from credit_numba.testing.coverage import Coverage
from credit_numba.testing.reach import telling_lengths
from credit_numba.testing.reference import Reference, assert_unchanged
from credit_numba.testing.search import describe_arguments, explore, run_or_shorten, with_replay
from credit_numba.testing.subjects import Subject, resolved, subject_of

_SHORT = 2  # the other sizes while one is long, since lengths multiply


def check_kernel(
    kernel: Kernel | Pipeline | Callable[..., Pipeline],
    reference: Callable[..., Any],
    *arguments: Any,
    launch: tuple[Any, ...] | Callable[..., tuple[Any, ...]] | None = None,
    keywords: Mapping[str, Any] | None = None,
    sizes: Mapping[Any, Any] | None = None,
    dtypes: Any = "float32",
    values: Names = "normal",
    layouts: Names = "dense",
    tolerance: float | None = None,
    examples: int = 30,
    seed: int = 0,
    backend: str = "simulator",
    simulator: Mapping[str, Any] | None = None,
    replay: Case | None = None,
) -> Coverage:
    """Launch `kernel` on generated cases. Raise the error of the smallest that fails, or say what ran.

    kernel: a `credit.jit` kernel, a `sync.Pipeline`, or a function of the sizes that returns a pipeline.
    reference: takes every argument but the `Out` arrays, with float arrays as float64. It returns the final
        values of the `Out` and `InOut` arrays, in order, with None for one that is only scratch.
    arguments, keywords: `In`, `Out` and `InOut` arrays, Hypothesis strategies, functions of the sizes, and
        constants. A pipeline takes only `keywords`.
    launch: what goes in a kernel's brackets, or a function of the sizes that returns it.

    After `examples` cases, a size with no entry in `sizes` goes on to the lengths that fill the launch's
    blocks, clusters and grid. Numba then compiles the kernel for the types of every case.
    The other options are those of `check_rowwise`.
    """
    __tracebackhide__ = True
    subject = subject_of(kernel, arguments, keywords or {}, launch)
    named = subject.arguments
    if not any(isinstance(argument, Out | InOut) for argument in named.values()):
        raise ArgumentError(
            "no argument is an Out or an InOut, so nothing would be compared; mark the results"
        )
    by_name = tuple(name for name in keywords or {} if not isinstance(named[name], Out))
    expected, target = Reference(reference, tolerance, by_name), Target(backend, simulator)
    cases = Cases(named, sizes, dtypes, values, layouts, target.max_length)
    cases.check_sizes_are_used(kernel, launch, *named.values())
    check = _Check(subject, cases, expected, target)
    if replay is None:
        explore(cases, Cases.strategy, check.run, examples, seed, every_kind=not target.is_gpu)
        check.follow_the_launch(random.Random(seed))
        expected.require_evidence()
    else:
        cases.check_replay(replay)
        check.run(replay)
    simulate = None if target.is_gpu else check.launch
    launches = [launch for each in check.launches for launch in each]
    return Coverage(check.passed, check.compile(), check.left_out, subject.name, launches, simulate)


class _Check:
    def __init__(self, subject: Subject, cases: Cases, expected: Reference, target: Target) -> None:
        self._subject, self._cases, self._expected, self._target = subject, cases, expected, target
        self._arch = target.arch
        self.passed: list[Case] = []
        self.launches: list[list[Launch]] = []  # of each case that passed
        self.left_out: dict[str, list[int]] = {}

    def _values(self, case: Case, built: dict[str, Any]) -> dict[str, Any]:
        return {name: resolved(each, case["sizes"]) for name, each in built.items()}

    def _calls(self, case: Case, built: dict[str, Any]) -> list[KernelCall]:
        return self._subject.calls(case["sizes"], self._values(case, built), self._arch)

    def launch(self, case: Case) -> Any:
        """Returns the arguments as the launch leaves them."""
        __tracebackhide__ = True
        values = self._values(case, self._cases.build(case))
        with self._target.running(case["interleaving"]):
            self._subject.run(case["sizes"], values)
        return values

    def run(self, case: Case) -> None:
        __tracebackhide__ = True
        named, before = self._subject.arguments, self._values(case, self._cases.build(case))
        inputs = {name: value for name, value in before.items() if not isinstance(named[name], Out)}
        written = [name for name, argument in named.items() if isinstance(argument, Out | InOut)]
        try:
            after = self.launch(case)
            assert_unchanged({name: value for name, value in before.items() if name not in written}, after)
            self._expected.compare(inputs, {name: after[name] for name in written}, before)
        except Exception as error:
            error.add_note(describe_arguments(before))
            raise
        self.passed.append(case)
        self.launches.append([call.launch for call in self._subject.calls(case["sizes"], before, self._arch)])

    def follow_the_launch(self, source: random.Random) -> None:
        """Runs each size that the user left open at the telling lengths that the draws fell short of."""
        __tracebackhide__ = True
        drawn, launches = list(self.passed), list(self.launches)
        threads = [max((each.threads * each.cluster_size for each in own), default=0) for own in launches]
        model = resized(drawn[threads.index(max(threads))], **dict.fromkeys(self._cases.open_sizes, _SHORT))
        most_threads = max(self._target.max_threads, *map(_threads, launches))
        for name in self._cases.open_sizes:

            def launches_at(length: int, name: str = name) -> list[Launch]:
                found = self._launches_if_accepted(resized(model, **{name: length}))
                return found if found and _threads(found) <= most_threads else []

            longest = max(case["sizes"][name] for case in drawn)
            for length in telling_lengths(launches_at, launches):
                case = resized(source.choice(drawn), **model["sizes"] | {name: length})
                if length <= longest or self._launches_if_accepted(case) == []:
                    continue
                if launches_at(length):
                    run_or_shorten(case, name, drawn[0], self.run)
                else:
                    self.left_out.setdefault(name, []).append(length)

    def _launches_if_accepted(self, case: Case) -> list[Launch] | None:
        """None if the arrays are too large to try, and no launches if the sizes are refused."""
        try:
            if self._cases.elements(case) > self._target.max_elements:
                return None
            return [call.launch for call in self._calls(case, self._cases.blanks(case))]
        except Exception:  # the user's own functions of the sizes may refuse them in any way
            return []

    def compile(self) -> int | None:
        """How many signatures compile to PTX, which has checks that the simulator lacks."""
        __tracebackhide__ = True
        signatures = set()
        for case in self.passed:
            for source, _, arguments in self._calls(case, self._cases.build(case)):
                signatures.add((source.function, compilation_key(arguments, self._arch)))
                try:
                    if not self._target.is_gpu:
                        compile_kernel(source, arguments, self._arch)
                except DeviceError as error:
                    warn(f"{self._subject.name} was not compiled to PTX: {error}")
                    return None
                except Exception as error:
                    error.add_note("\nEvery case passed in the simulator, but this one does not compile.")
                    raise with_replay(error, case) from None
        return len(signatures)


def _threads(launches: list[Launch]) -> int:
    return sum(math.prod(launch.grid) * launch.threads for launch in launches)
