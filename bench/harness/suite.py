"""What a suite tells the runner, and the tasks that the runner gives it."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar

from bench.harness.results import Record, Results, library_of

# The module that each peer needs. Every other contender is ours.
PEERS = {
    "torch": "torch",
    "compile": "torch",
    "numba": "numba",
    "numpy": "numpy",
    "triton": "triton",
    "quack": "quack",
    "liger": "liger_kernel",
    "cce": "cut_cross_entropy",
    "cupy": "cupy",
    "flashinfer": "flashinfer",
    "sglang": "sglang",
}


class CannotRunError(RuntimeError):
    """The machine or the options rule out the whole run."""


def positive(text: str) -> int:
    """An option's type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def dimensions(shape: Sequence[int]) -> str:
    """A shape as part of a point's name."""
    return "x".join(map(str, shape))


def is_ours(contender: str) -> bool:
    return library_of(contender) not in PEERS


@dataclass(eq=False)
class Task:
    """Contenders that share a process at one point. If one breaks the process, the rest go again."""

    point: Any  # anything with a `name`
    contenders: list[str]
    is_alone: bool = False  # it runs first, in a process that has run nothing, while the rest are idle
    dropped: dict[str, str] = field(default_factory=dict)  # why each of these was left out
    is_repeat: bool = False
    suspect_file: Path = field(init=False)  # names the contender at work, and outlasts a crash

    def records(self) -> dict[str, Record]:
        return {name: Record(self.point.name, name) for name in self.contenders}

    @contextmanager
    def suspecting(self, contender: str) -> Iterator[None]:
        """Blame the contender if the body raises, or if the process ends in it."""
        self.suspect_file.write_text(contender)
        yield
        self.clear_suspect()

    def clear_suspect(self) -> None:
        self.suspect_file.unlink(missing_ok=True)

    def recover(self, reason: str) -> str | None:
        """Drop and return the suspect. With none, go again, then without the peers, then give up."""
        suspect = self.suspect_file.read_text() if self.suspect_file.exists() else None
        self.clear_suspect()
        if suspect in self.contenders:
            self.drop([suspect], reason)
            return suspect
        if self.is_repeat:
            peers = [name for name in self.contenders if not is_ours(name)]
            self.drop(peers or self.contenders, f"the task failed as a whole: {reason}")
        self.is_repeat = True
        return None

    def drop(self, names: Sequence[str], reason: str) -> None:
        self.dropped |= {name: reason for name in names if name in self.contenders}
        self.contenders = [name for name in self.contenders if name not in self.dropped]


class Sharing(Enum):
    """How a suite's tasks share the machine."""

    TURNS = auto()  # all workers `prepare` at once, and then each task is timed while the rest are idle
    TURNS_AND_EXIT = auto()  # the same, with a process for each task, which ends after its turn
    ONE_PROCESS = auto()  # no workers: the tasks run in order, in the suite's `session`


class Suite:
    """A subclass's docstring is its help. Instances are pickled to the workers."""

    sharing = Sharing.TURNS
    device = "cuda"
    has_ceiling = False
    alone: ClassVar[tuple[type, ...]] = ()  # the kinds of point whose tasks run alone
    distributions: ClassVar[tuple[str, ...]] = ()  # whose versions are saved, beside the usual ones
    folder: Path  # where the results go

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        pass

    def points(self) -> Sequence[Any]:
        """In the order of the tables."""
        raise NotImplementedError

    def contenders(self, point: Any) -> Sequence[str]:
        raise NotImplementedError

    def tasks(self, point: Any, contenders: list[str]) -> list[Task]:
        return [Task(point, contenders, isinstance(point, self.alone))]

    def turn(self, task: Task) -> Any:
        """Compiled tasks are timed in this order."""
        return 0

    def session(self, tasks: Sequence[Task], until: float) -> AbstractContextManager[Any]:
        """Surrounds the run, in the main process. Compiling ahead must end at `time.monotonic() == until`."""
        return nullcontext()

    def prepare(self, task: Task) -> None:
        """Compile what `measure` will need, in the same worker."""

    def measure(self, task: Task) -> list[Record]:
        raise NotImplementedError

    def review(self, fresh: Results) -> None:
        """Check the records so far against each other."""
