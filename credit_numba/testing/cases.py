"""Cases as plain data: the strategy that draws one, and the arguments that it stands for."""

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.buffer import aligned_empty
from credit_numba.testing import strategies
from credit_numba.testing.arguments import LEADING, Generated, In
from credit_numba.testing.choices import Names, as_dtype, chosen_dtypes, chosen_names
from credit_numba.testing.memory import LAYOUTS, lay_out
from credit_numba.testing.values import KINDS

Case = dict[str, Any]
_MAX_LENGTH_OF_SEVERAL = 70  # lengths multiply, so only one of them may be long
_MOST_ROWS = max(map(math.prod, strategies.LEADING_SHAPES))


class Cases:
    """`arguments` holds generated arrays, Hypothesis strategies and constants, by parameter name."""

    def __init__(
        self,
        arguments: Mapping[str, Any],
        sizes: Mapping[str, Any] | None,
        dtypes: Any,
        values: Names,
        layouts: Names,
        max_width: int,
    ) -> None:
        self.arguments = dict(arguments)
        self._dtypes = [dtype.name for dtype in chosen_dtypes(dtypes)]
        kinds = chosen_names("values", values, KINDS)
        self._kinds = {name: each.kinds or kinds for name, each in arguments.items() if isinstance(each, In)}
        self._layouts = chosen_names("layouts", layouts, LAYOUTS)
        shapes = [each.size_names for each in arguments.values() if isinstance(each, Generated)]
        self.size_names = list(dict.fromkeys(name for shape in shapes for name in shape))
        lengths = [name for name in self.size_names if name != LEADING]
        longest = max_width if len(lengths) == 1 else _MAX_LENGTH_OF_SEVERAL
        self._sizes: dict[str, st.SearchStrategy[Any]] = {
            name: st.sampled_from(strategies.LEADING_SHAPES)
            if name == LEADING
            else strategies.widths(longest)
            for name in self.size_names
        }
        self.given_sizes = {
            LEADING if name is ... else name: _size_strategy(name, given)
            for name, given in (sizes or {}).items()
        }
        self._sizes |= self.given_sizes
        self.open_sizes = [name for name in lengths if name not in self.given_sizes]

    def keep_rows_apart(self, width: str, max_width: int) -> None:
        """Where rows differ in length, none is drawn so short that it reads as one value per row."""
        lasts = {each.last for each in self.arguments.values() if isinstance(each, Generated)} - {1}
        for name in lasts & self._sizes.keys() - self.given_sizes.keys() if len(lasts) > 1 else ():
            is_long = name == width and lasts.issuperset(set(self.size_names) - {LEADING})
            lengths = strategies.widths((max_width if is_long else _MAX_LENGTH_OF_SEVERAL) - _MOST_ROWS)
            self._sizes[name] = lengths.map(lambda length: length + _MOST_ROWS)

    def check_sizes_are_used(self, *users: Any) -> None:
        """A misspelt name would leave the real one at its default. `users` may be functions of the sizes."""
        functions: list[Any] = [each for each in users if inspect.isfunction(each)]
        for argument in self.arguments.values():
            functions += argument.functions if isinstance(argument, Generated) else []
        used = {
            *self.size_names,
            *(name for each in functions for name in inspect.signature(each).parameters),
        }
        unused = [name for name in self.given_sizes if name not in used and name != LEADING]
        if unused and set(self.size_names) - {LEADING, *self.given_sizes}:
            raise ArgumentError(
                f"sizes has {unused[0]!r}, which no shape or function names; "
                f"the shapes have {', '.join(self.size_names)}"
            )

    def with_untried_values(self, tried: Sequence[Case]) -> "Cases | None":
        """Cases in which each array has a kind of values that it has not had yet, if any is left."""
        untried = {}
        for name, kinds in self._kinds.items():
            had = {case["arguments"][name]["values"] for case in tried}
            if left := [kind for kind in kinds if kind not in had]:
                untried[name] = left[:1]
        narrowed = copy.copy(self)
        narrowed._kinds = self._kinds | untried  # noqa: SLF001
        return narrowed if untried else None

    def strategy(self) -> st.SearchStrategy[Case]:
        drawn = {name: self._drawn(name) for name in self.arguments}
        return _in_order(
            sizes=_in_order(**self._sizes),
            dtype=st.sampled_from(self._dtypes),
            arguments=_in_order(**{name: each for name, each in drawn.items() if each is not None}),
            data=st.integers(0, 2**16),
            interleaving=strategies.interleavings(),
        )

    def _drawn(self, name: str) -> st.SearchStrategy[Any] | None:
        argument = self.arguments[name]
        if not isinstance(argument, Generated):
            return argument if isinstance(argument, st.SearchStrategy) else None
        layouts = st.sampled_from(argument.layouts or self._layouts)
        if isinstance(argument, In):
            return _in_order(values=st.sampled_from(self._kinds[name]), layout=layouts)
        return _in_order(layout=layouts)

    def check_replay(self, case: Any, *more_keys: str) -> None:
        keys = {"sizes", "dtype", "arguments", "data", "interleaving", *more_keys}
        drawn = {name for name in self.arguments if self._drawn(name) is not None}
        if not (
            isinstance(case, dict)
            and set(case) == keys
            and set(case["sizes"]) == set(self._sizes)
            and set(case["arguments"]) == drawn
        ):
            raise ArgumentError(
                f"replay is {case!r}, which is no case of this check; paste the dictionary that its failure "
                "printed, and keep the call's other arguments"
            )

    def build(self, case: Case) -> dict[str, Any]:
        """Fresh arguments, which are the same each time."""
        built = {}
        for position, (name, argument) in enumerate(self.arguments.items()):
            if isinstance(argument, Generated):
                random, dtype = np.random.default_rng([case["data"], position]), as_dtype(case["dtype"])
                built[name] = argument.build(case["sizes"], dtype, random, **case["arguments"][name])  # type: ignore[attr-defined]
            else:
                value = case["arguments"].get(name, argument)
                built[name] = lay_out(value, "dense") if isinstance(value, np.ndarray) else value
        return built

    def elements(self, case: Case) -> int:
        arrays = [each for each in self.arguments.values() if isinstance(each, Generated)]
        return sum(math.prod(array.shape(case["sizes"])) for array in arrays)

    def blanks(self, case: Case) -> dict[str, Any]:
        """Dense arrays that are never touched, so that even very wide ones cost nothing."""
        return {
            name: aligned_empty(argument.shape(case["sizes"]), argument.dtype(as_dtype(case["dtype"])))
            if isinstance(argument, Generated)
            else case["arguments"].get(name, argument)
            for name, argument in self.arguments.items()
        }


def resized(case: Case, /, **sizes: Any) -> Case:
    return case | {"sizes": case["sizes"] | sizes}


def _in_order(**fields: st.SearchStrategy[Any]) -> st.SearchStrategy[dict[str, Any]]:
    """`st.fixed_dictionaries` shuffles its keys, and a printed case should always read the same way."""
    return st.tuples(*fields.values()).map(lambda values: dict(zip(fields, values, strict=True)))


def _size_strategy(name: Any, given: Any) -> st.SearchStrategy[Any]:
    if isinstance(given, st.SearchStrategy):
        return given
    is_leading = name in (..., LEADING)
    listed = isinstance(given, list | range) or (isinstance(given, tuple) and not is_leading)
    options = given if listed else [given]
    lengths = [each for shape in options for each in (shape if isinstance(shape, tuple) else [shape])]
    if (
        not options
        or any(isinstance(option, tuple) != is_leading for option in options)
        or not all(isinstance(length, int | np.integer) and length >= 0 for length in lengths)
    ):
        one = "a tuple of lengths" if is_leading else "a length of 0 or more"
        raise ArgumentTypeError(f"sizes[{name!r}] is {given!r}; give {one}, a list of them, or a strategy")
    return st.sampled_from(options)
