"""Looks for a failing case, shrinks it, and raises its error with the code that replays it."""

import bisect
import math
import random
import sys
from collections.abc import Callable
from typing import Any

import hypothesis
import numpy as np
from hypothesis import Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from credit_numba.errors import ArgumentError
from credit_numba.kernel.integers import as_count
from credit_numba.testing.cases import Case, Cases, resized

# Hypothesis would shrink for minutes, and each run may be a simulation or a compilation.
_MAX_SHRINKING_RUNS = 100
_EXAMPLES_PER_UNTRIED_KIND = 2  # Hypothesis starts with the smallest case


def explore(
    cases: Cases,
    strategy: Callable[[Cases], st.SearchStrategy[Case]],
    run: Callable[[Case], None],
    examples: int,
    seed: int,
    every_kind: bool,
) -> None:
    """Twenty draws usually miss three of the ten kinds of values, so `every_kind` goes on to those."""
    __tracebackhide__ = True
    tried: list[Case] = []

    def record(case: Case) -> None:
        __tracebackhide__ = True
        tried.append(case)
        run(case)

    search(strategy(cases), record, examples, seed)
    while every_kind and (rest := cases.with_untried_values(tried)):
        search(strategy(rest), record, _EXAMPLES_PER_UNTRIED_KIND, seed + len(tried))


def search(cases: st.SearchStrategy[Case], run: Callable[[Case], None], examples: int, seed: int) -> None:
    __tracebackhide__ = True
    # A case runs once, so a race on a GPU that comes and goes is still reported.
    outcomes: dict[str, Exception | None] = {}
    first: Exception | None = None
    runs_left = _MAX_SHRINKING_RUNS

    def fails(case: Case) -> bool:
        __tracebackhide__ = True
        nonlocal first, runs_left
        if (key := as_code(case)) not in outcomes:
            outcomes[key] = None
            runs_left -= first is not None
            try:
                if runs_left >= 0:
                    run(case)
            except Exception as error:
                first = first or error
                # Shrinking must not slide from a race to, say, a launch that is refused.
                outcomes[key] = error if type(error) is type(first) else None
        return outcomes[key] is not None

    # In one long search Hypothesis mostly mutates earlier cases, and 30 of them may hold no long array.
    # So each search has only the smallest case, which runs once, and one that is drawn afresh.
    settings = hypothesis.settings(
        max_examples=min(as_count("examples", examples), 2),
        phases=(Phase.generate, Phase.shrink),
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
    )
    source = random.Random(as_count("seed", seed, least=0))
    for _ in range(examples):
        if (smallest := _find(cases, fails, settings, source)) is not None or len(outcomes) >= examples:
            break
    if smallest is None:
        return
    error = outcomes[as_code(smallest)]
    assert error is not None, "find returns a case that fails"
    raise with_replay(error, smallest)


def run_or_shorten(case: Case, name: str, simplest: Case, run: Callable[[Case], None]) -> None:
    """Runs a case that was not drawn, which Hypothesis cannot shrink. If it fails, `name` is bisected."""
    __tracebackhide__ = True
    failures: list[tuple[Exception, Case]] = []

    def fails(tried: Case) -> bool:
        __tracebackhide__ = True
        try:
            run(tried)
        except Exception as error:
            if not failures or type(error) is type(failures[0][0]):
                failures.append((error, tried))
                return True
        return False

    if not fails(case):
        return
    if fails(plain := resized(simplest, **case["sizes"])):
        case = plain
    lengths = range(1, case["sizes"][name])
    bisect.bisect_left(lengths, True, key=lambda length: fails(resized(case, **{name: length})))
    error, case = failures[-1]
    error.add_note(
        f"\n{name} follows the launch. If the kernel need not take this length, limit it in sizes=."
    )
    raise with_replay(error, case)


def with_replay(error: Exception, case: Case) -> Exception:
    error.add_note(f"\nTo run only this case, add to the check's arguments:\n    replay={as_code(case)}")
    return error


def _find(
    cases: st.SearchStrategy[Case],
    fails: Callable[[Case], bool],
    settings: hypothesis.settings,
    source: random.Random,
) -> Case | None:
    __tracebackhide__ = True
    try:
        return hypothesis.find(cases, fails, settings=settings, random=source)
    except Unsatisfiable:
        raise ArgumentError(
            "no case could be drawn; loosen the filters on sizes and arguments, or with capacity=True use a "
            "function and a schedule that keep a row on chip"
        ) from None
    except NoSuchExample:
        return None


def as_code(value: Any) -> str:
    """Like `repr`, but it can be evaluated for NaN, infinities and arrays too."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_code(key)}: {as_code(item)}" for key, item in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(as_code, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(as_code, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.ndarray | np.generic):
        scalar = "[()]" * isinstance(value, np.generic)
        return f"np.array({as_code(value.tolist())}, {value.dtype.name!r}){scalar}"
    if isinstance(value, np.dtype):
        return f"np.dtype({value.name!r})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def describe_arguments(arguments: dict[str, Any]) -> str:
    lines = ["\nThe arguments before the call:"]
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            shown = np.array2string(value, sys.maxsize, precision=4, threshold=12).replace("\n", "")
            lines.append(f"    {name}: {value.dtype}{list(value.shape)} = {shown}")
        else:
            lines.append(f"    {name} = {value!r}")
    return "\n".join(lines)
