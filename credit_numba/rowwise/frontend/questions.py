"""Specialising on numbers: what a body asked about its scalar arguments, and the answers that it got.

A run of the body holds for every call that gives the same answers, whatever its numbers are.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.cache import BoundedCache
from credit_numba.rowwise.ir.host_part import HostPart
from credit_numba.rowwise.ir.node import Node

Run = TypeVar("Run")
_MOST_ANSWERS = 256  # that are remembered for one question


class Question:
    """The value of a node that depends on no array."""

    def __init__(self, nodes: list[Node], position: int) -> None:
        self._host = HostPart(nodes, [position], ())

    def value(self, arguments: dict[str, Any]) -> Any:
        return self._host(arguments)[0].item()

    def answer(self, arguments: dict[str, Any]) -> str:
        """As text, since -0.0 equals 0.0 and NaN equals nothing."""
        return repr(self.value(arguments))


class Answered(NamedTuple):
    question: Question
    answer: str


class Questions:
    """Answers a body from one call's arguments, and remembers what it asked."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        # A recorded body keeps its graph, and so this, long after the call's arrays should be freed.
        self._arguments = {name: each for name, each in arguments.items() if not isinstance(each, Buffer)}
        self._values: dict[int, Any] = {}
        self.answered: list[Answered] = []

    def __call__(self, nodes: list[Node], position: int) -> Any:
        if position not in self._values:
            question = Question(nodes, position)
            self._values[position] = question.value(self._arguments)
            self.answered.append(Answered(question, repr(self._values[position])))
        return self._values[position]


def agree(answered: Sequence[Answered], arguments: dict[str, Any]) -> bool:
    """In order, since a question may make sense only after the earlier answers."""
    return all(question.answer(arguments) == answer for question, answer in answered)


class Runs(Generic[Run]):
    """For each layout, a tree of questions with a run at each leaf."""

    def __init__(self) -> None:
        self._trees: BoundedCache[Any] = BoundedCache()

    def __bool__(self) -> bool:
        return bool(self._trees)

    def find(self, layout: Hashable, arguments: dict[str, Any]) -> tuple[Run, Sequence[Answered]] | None:
        entry = self._trees.get(layout)
        while isinstance(entry, _Fork):
            entry = entry.branches.get(entry.question.answer(arguments))
        return entry

    def add(self, layout: Hashable, run: Run, answered: Sequence[Answered]) -> None:
        branches, key = self._trees, layout
        for question, answer in answered:
            if not isinstance(fork := branches.get(key), _Fork):
                fork = branches.add(key, _Fork(question, BoundedCache(_MOST_ANSWERS)))
            branches, key = fork.branches, answer
        branches.add(key, (run, answered))


class _Fork(NamedTuple):
    question: Question
    branches: BoundedCache[Any]
