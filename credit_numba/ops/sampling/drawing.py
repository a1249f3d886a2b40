"""A draw from the tokens that the filters keep. `fraction(i)` is a row's i-th random number.

Top-p needs no threshold. If it removes the drawn token, it removes all after it, so the next draw is from the
tokens before.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.ops.sampling.kept import Candidates, Token, masked
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.primitives.draw import SEARCHED_WIDTHS, draw, mass_unit, searched_draw
from credit_numba.rowwise.primitives.group_weights import GROUP, group_weights
from credit_numba.rowwise.primitives.index import pick, take
from credit_numba.rowwise.primitives.loop import loop

Fraction = Callable[[Any], Any]
# The groups' masses are rounded, so top-p's goal is lowered by one part in 2**20: no token that the exact
# sums remove is drawn. A bound on the mass before a token is raised by one part in 2**12 of the total.
_GOAL_BITS, _BOUND_BITS = 20, 12
_MOST_TRIES = 8
_REREAD_SHARE = 0.3  # of the rows, about, under top-p. It is for the cost model.


def drawn(left: Candidates, fraction: Fraction) -> tuple[Candidates, Any]:
    """The same candidates in the form that the draw took, and the place of a kept token."""
    if not left.is_sorted and left.logits.dtype == FLOAT32 and left.logits.size in SEARCHED_WIDTHS:
        left = left.with_top_from(left.logits.size // GROUP * GROUP)
        return left, _by_groups(left, fraction)
    if left.is_sorted or left.options.top_p is None:
        place = draw(masked(left.mask(), left.masses(left.logits)), fraction(0))[0]
    else:
        place = _by_tokens(left, fraction)
    if left.is_sorted or left.options.may_be_greedy:
        place = np.where(left.is_greedy, 0 if left.is_sorted else np.argmax(left.logits), place)
    return left, place


def _is_open(count: Any, place: Any, is_open: Any) -> Any:
    return is_open


def _by_tokens(left: Candidates, fraction: Fraction) -> Any:
    masses = left.masses(left.logits)

    def check(count: Any, place: Any, _: Any) -> tuple[Any, Any]:
        is_before = left.token(place).follows(left.logits, left.columns)  # so they pass the other filters
        other, mass = draw(masked(is_before, masses), fraction(count + 1), goal)
        return np.where(mass < goal, place, other), mass >= goal

    place, total = draw(masked(left.before_top_p(), masses), fraction(0))
    goal = left.goal(total if left.options.min_p is None else left.own_masses.sum())
    return loop(_is_open, check, masses.graph, [place, left.can_draw], usual=1)[0]


def _by_groups(left: Candidates, fraction: Fraction) -> Any:
    """The row is read again only if the groups cannot show that the filters keep the token."""
    has_top_p, has_min_p = left.options.top_p is not None, left.options.min_p is not None
    groups = _Groups(left, left.in_top_k)
    if has_min_p:
        place, total = _passing_min_p(left, groups, fraction), groups.masses.sum()
    else:
        place, total = groups.draw(fraction, 0, left.options.may_be_greedy)
    if has_top_p:
        goal = left.goal(total)
        goal = np.where(goal > total, goal, goal - (goal >> _GOAL_BITS))
    elif not has_min_p:
        return place

    def is_in_doubt(groups: _Groups, token: Token) -> Any:
        if not has_top_p:
            return lift(total.graph, False)
        return groups.most_mass_before(token) + (total >> _BOUND_BITS) >= goal

    def check(count: Any, place: Any, _: Any) -> tuple[Any, Any]:
        token = left.token(place)
        is_before = token.follows(left.logits, left.columns)
        earlier = _Groups(left, is_before & left.passes_min_p(left.logits) if has_min_p else is_before)
        least = np.where(left.passes_min_p(token.logit), goal, 1) if has_top_p else 1
        other, mass = earlier.draw(fraction, count + _MOST_TRIES, least=least)
        is_removed = mass >= least
        return np.where(is_removed, other, place), is_removed & is_in_doubt(earlier, left.token(other))

    is_open = is_in_doubt(groups, token := left.token(place)) | np.logical_not(left.passes_min_p(token.logit))
    state = [place, is_open & left.can_draw & ~left.is_greedy]
    return loop(_is_open, check, total.graph, state, usual=_REREAD_SHARE if has_top_p else 0)[0]


def _passing_min_p(left: Candidates, groups: "_Groups", fraction: Fraction) -> Any:
    """Unless all of a few draws fail. They skip the groups that min-p empties, so most pass."""

    def attempt(count: Any, *_: Any) -> tuple[Any, Any]:
        place, _ = groups.draw(fraction, count, left.options.may_be_greedy)
        return place, ~left.passes_min_p(pick(left.logits, place)) & (count < _MOST_TRIES - 1)

    graph = left.logits.graph
    return loop(_is_open, attempt, graph, [lift(graph, 0), lift(graph, True)], usual=1)[0]


class _Groups:
    """The maximum and the mass of each group of the tokens under a mask, from one read of the row."""

    def __init__(self, left: Candidates, mask: Any) -> None:
        self._left = left
        self._row: Any = left.logits if mask is True else np.where(mask, left.logits, -np.inf)
        self._graph, count = left.logits.graph, left.logits.size // GROUP
        self._tops, sums = group_weights(self._row[: count * GROUP], left.scale)
        if left.logits.size % GROUP:
            rest, numbers = self._row[count * GROUP :], self._numbers(count + 1)
            self._tops = np.where(numbers < count, take(self._tops, numbers), top := rest.max())
            # In fixed point, since the order of a sum depends on the row's address.
            own = left.masses(rest, top).sum().astype(FLOAT32) * (1 / mass_unit(left.logits.size))
            sums = np.where(numbers < count, take(sums, numbers), own)
        self.masses = left.masses(self._tops, times=sums)

    def _numbers(self, count: int) -> Any:
        return Tracer(self._graph, self._graph.columns(count))

    def most_mass_before(self, token: Token) -> Any:
        return masked(self._tops >= token.logit, self.masses).sum() - self._left.masses(token.logit)

    def draw(self, fraction: Fraction, turn: Any, may_be_greedy: bool = False, least: Any = 1) -> Any:
        """A token's place, and the total mass. With less than `least`, the place means nothing."""
        left = self._left

        def one_of(masses: Any, logits: Any, number: int, least: Any) -> tuple[Any, Any]:
            share = fraction(2 * turn + number)
            if may_be_greedy:
                masses = np.where(left.is_greedy, logits == left.top, masses)
                share = np.where(left.is_greedy, 0, share)
            return searched_draw(masses, share, least)

        group, total = one_of(masked(left.passes_min_p(self._tops), self.masses), self._tops, 0, least)
        columns = group * GROUP + self._numbers(GROUP)
        logits = np.where(columns < self._row.size, take(self._row, columns), -np.inf)
        # Against the group's own maximum, since all its masses might round to 0 against the row's.
        member, _ = one_of(left.masses(logits, pick(self._tops, group)), logits, 1, 1)
        return group * GROUP + member, total
