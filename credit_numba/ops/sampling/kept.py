"""The tokens that the filters keep. They are always the first few in the order of `topk`."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from credit_numba.collectives.smallest import MOST_SMALLEST
from credit_numba.ops.sampling.options import Options
from credit_numba.ops.topk import first_of, ranking_keys
from credit_numba.rowwise.frontend.promotion import as_float, converted
from credit_numba.rowwise.frontend.tracer import Tracer, bind
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.functions.reductions import columns
from credit_numba.rowwise.primitives.draw import Mass, mass_unit
from credit_numba.rowwise.primitives.index import pick, take
from credit_numba.rowwise.primitives.keys import FromKey, tying_keys
from credit_numba.rowwise.primitives.loop import loop

# A probability this close to a filter's bound counts as at the bound. Logits and exponentials are rounded.
_SLACK = 2.0**-20
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class Token(NamedTuple):
    logit: Any
    column: Any

    def follows(self, logits: Any, columns: Any) -> Any:
        """For each of those tokens, whether this one comes after it."""
        return (logits > self.logit) | ((logits == self.logit) & (columns < self.column))

    def is_not_before(self, logits: Any, columns: Any) -> Any:
        return self._replace(column=self.column + 1).follows(logits, columns)


class Candidates:
    """What top-k leaves: a short, sorted row if it can, and otherwise the whole row with a mask."""

    def __init__(self, logits: Any, options: Options) -> None:
        self.options, top_k, row = options, options.top_k, stop_gradient(logits)
        self.is_sorted = isinstance(top_k, int) and top_k <= MOST_SMALLEST
        self.in_top_k: Any = True
        if self.is_sorted:
            self.columns = first_of(ranking_keys(row), top_k)
            self.differentiable = as_float(take(logits, self.columns, is_unique=True))
        else:
            self.columns, self.differentiable = columns(row), as_float(logits)
        self.logits = stop_gradient(self.differentiable)
        if top_k is not None and not self.is_sorted:
            last = self.token(np.argsort(ranking_keys(row), stable=True)[top_k - 1])
            self.in_top_k = last.is_not_before(self.logits, self.columns)
        self.top = self.logits[0] if self.is_sorted else self.logits.max()
        self.is_greedy = options.temperature == 0
        self.divisor = np.where(self.is_greedy, 1, options.temperature)
        self._largest = float(np.finfo(self.logits.dtype).max)
        self._differentiable_scale = np.minimum(math.log2(math.e) / self.divisor, self._largest)
        self.scale = converted(stop_gradient(self._differentiable_scale), self.logits.dtype)

    def with_top_from(self, split: int) -> "Candidates":
        """The same, with the maximum taken on each side of that column, by passes that read only one side."""
        other = copy.copy(self)
        if split < self.logits.size:
            other.top = np.maximum(self.logits[:split].max(), self.logits[split:].max())
        return other

    @property
    def are_numbers(self) -> Any:
        return self.options.are_valid & ~np.isnan(self.top)

    @property
    def can_draw(self) -> Any:
        return self.are_numbers & (self.top > -np.inf)

    def token(self, place: Any) -> Token:
        return Token(pick(self.logits, place), pick(self.columns, place))

    def log2_weights(self, logits: Any, top: Any = None) -> Any:
        """Against `top`, or the largest logit. Those at +inf, whose gap is NaN, share the probability."""
        return np.fmin((logits - (self.top if top is None else top)) * self.scale, 0)

    def masses(self, logits: Any, top: Any = None, times: Any = None) -> Any:
        """Probabilities in fixed point, unnormalised. Their sums are exact, and so the same in any batch."""
        weights, graph = self.log2_weights(logits, top), logits.graph
        unit: Any = Tracer(graph, graph.constant(mass_unit(self.logits.size), weights.dtype))
        return bind(Mass(), weights, unit if times is None else converted(unit * times, weights.dtype))

    def log_probability(self, place: Any, mask: Any) -> Any:
        """Of the token at that place, among those under the mask. It has a gradient."""
        is_counted = mask & (self.logits > -np.inf)
        gaps = np.minimum(self.differentiable, self._largest) - np.minimum(self.top, self._largest)
        scaled: Any = np.where(is_counted, gaps, 0) * self._differentiable_scale
        total = np.where(is_counted, np.exp2(scaled), 0).sum()
        return np.where(self.is_greedy, 0, (pick(scaled, place) - np.log2(total)) * math.log(2))

    @property
    def own_masses(self) -> Any:
        return masked(self.in_top_k, self.masses(self.logits))

    def goal(self, total: Any) -> Any:
        """Top-p keeps a token if those before it have less mass than this."""
        top_p = stop_gradient(self.options.top_p)
        share = converted(
            np.ceil(converted(total, _FLOAT64) * converted(top_p, _FLOAT64) * (1 - _SLACK)), _INT64
        )
        return np.where(top_p < 1, np.maximum(share, 1), total + 1)

    def passes_min_p(self, logits: Any) -> Any:
        """It does not depend on what the other filters remove."""
        if self.options.min_p is None:
            return True
        return self.log2_weights(logits) >= np.log2(self.options.min_p) - _SLACK

    def before_top_p(self) -> Any:
        """The mask of top-k and min-p."""
        return self.in_top_k if self.options.min_p is None else self.in_top_k & self.passes_min_p(self.logits)

    def mask(self) -> Any:
        """That of all the filters. A greedy row keeps more than its first token."""
        if self.options.top_p is None:
            return self.before_top_p()
        masses = self.own_masses
        goal = self.goal(masses.sum())
        if self.is_sorted:
            return self.before_top_p() & (np.cumsum(masses) - masses < goal)
        return self.before_top_p() & self._last_within(goal).is_not_before(self.logits, self.columns)

    def exact_mask(self) -> Any:
        if not self.options.may_be_greedy:
            return self.mask()
        first = self.columns[0] if self.is_sorted else np.argmax(self.logits)
        return np.where(self.is_greedy, self.columns == first, self.mask())

    def _last_within(self, goal: Any) -> Token:
        """The last token that has less than `goal` before it, by narrowing a range of logits around it."""
        logits, masses = self.logits, self.own_masses

        def narrowed(_: Any, low: Any, high: Any, above: Any) -> tuple[Any, Any, Any]:
            """The token's logit is from `low` to `high`, and `above` is the mass beyond `high`."""
            lowest = np.where(logits >= low, logits, np.inf).min()
            highest = np.where(logits <= high, logits, -np.inf).max()
            for pivot in _pivots(low, high):
                mass = np.where(logits > pivot, masses, 0).sum()
                is_upper = (mass < goal) & (pivot <= high)
                high, above = np.where(is_upper, pivot, high), np.where(is_upper, mass, above)
                low = np.where((mass >= goal) & (pivot >= low), _from_key(tying_keys(pivot) + 1, pivot), low)
            return np.maximum(low, lowest), np.minimum(high, highest), above

        def is_open(_: Any, low: Any, high: Any, above: Any) -> Any:
            return (low < high) & needs_search

        needs_search = self.can_draw & (goal <= masses.sum())
        lowest = np.where(masses > 0, logits, np.inf).min()
        _, logit, above = loop(is_open, narrowed, logits.graph, [lowest, self.top, goal * 0])
        ties = (goal - above - 1) // np.maximum(self.masses(logit), 1) + 1
        column = (np.cumsum(logits == logit) < ties).sum()
        return Token(np.where(needs_search, logit, -np.inf), np.where(needs_search, column, logits.size))


def masked(mask: Any, masses: Any) -> Any:
    return masses if mask is True else np.where(mask, masses, 0)


def _from_key(key: Any, like: Any) -> Any:
    return bind(FromKey(like.dtype), key)


def _pivots(low: Any, high: Any) -> list[Any]:
    """From `low` to under `high`. The middle key halves the floats between them, however those are spread."""
    first, last = tying_keys(low), tying_keys(high)
    middle = _from_key((first >> 1) + (last >> 1) + (first & last & 1), low)
    thirds = [low * share + high * (1 - share) for share in (1 / 3, 2 / 3)]
    return [middle, *[np.where((each >= low) & (each < high), each, low) for each in thirds]]
