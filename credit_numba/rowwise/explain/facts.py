"""What `op.explain` returns: the facts behind a call's schedule."""

import dataclasses
import functools
import os
from typing import Any

from credit_numba.cost import published
from credit_numba.cost.terms import LIMITS
from credit_numba.dispatch.entry_point import entry_point
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.explain import crossover
from credit_numba.rowwise.explain import text as report
from credit_numba.rowwise.explain.plot import save_plot
from credit_numba.rowwise.explain.sweeps import sweeps_of, tables_of
from credit_numba.rowwise.ir.steps import Fold
from credit_numba.rowwise.runtime.plan import Plan
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

FORMAT_VERSION = 1
_REDUCTION_NAMES = {"add": "sum", "multiply": "product", "maximum": "max", "minimum": "min"}


def _reduction_name(fold: Fold) -> str:
    return _REDUCTION_NAMES.get(fold.operation, fold.operation)


class Explanation:
    """Print it for a report. `schedule` is the choice, `as_dict()` has everything, and `plot` draws it."""

    def __init__(self, name: str, plan: Plan, place: str | None = None) -> None:
        if plan.is_empty or plan.batch.rows * plan.batch.width == 0:
            raise ArgumentError(
                "the arrays are empty, so no kernel runs; pass at least one row and one column"
            )
        self._name, self._plan, self._place = name, plan, place
        self._profile, self._limits = plan.target.costs.profile, plan.target.limits
        self.schedule = plan.schedule

    @entry_point
    def __repr__(self) -> str:
        return report.render(self.as_dict())

    @entry_point
    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save the predicted time against the width, in the format that the path's suffix names."""
        save_plot(self.as_dict(), os.fspath(path))

    @entry_point
    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON. Times are in seconds."""
        plan, program = self._plan, self._plan.compilation.program
        traffic = program.traffic(plan.sizes)
        least_bytes = plan.batch.rows * plan.width * traffic.least
        share = 1 if plan.width == plan.batch.width else plan.width / plan.batch.width
        return {
            "format_version": FORMAT_VERSION,
            "function": self._name,
            "rows": plan.batch.rows,
            "width": plan.batch.width,
            "runs": self._place,
            "device": {
                "name": self._profile.name,
                "profile": plan.target.costs.origin,
                "estimated": self._profile.measured is None,
            },
            "passes": self._passes(),
            "sweeps": sweeps_of(plan),
            "tables": tables_of(plan),
            "scratch_bytes": sum(each.size * each.dtype.itemsize for each in plan.scratch),
            "bytes_per_element": {name: nbytes * share for name, nbytes in traffic._asdict().items()},
            "screened_out": published.screen(crossover.counts_of(program, plan.sizes)),
            "ceiling_seconds": least_bytes / self._profile.copy_bandwidth,
            "schedule": dataclasses.asdict(self.schedule),
            "tuned": plan.is_tuned,
            **self._candidates(),
            **self._clusters(),
        }

    def _passes(self) -> list[dict[str, Any]]:
        program, names = self._plan.compilation.program, self._plan.compilation.input_names
        return [
            {
                "reads": list(dict.fromkeys(names[position] for position in each.inputs)),
                "reductions": [_reduction_name(program.nodes[at].primitive) for at in each.reductions],
            }
            for each in program.all_passes
        ]

    def _candidates(self) -> dict[str, Any]:
        plan, ranking = self._plan, self._plan.ranking()

        def described(variant: Variant) -> dict[str, Any]:
            return {
                "schedule": dataclasses.asdict(variant.schedule(plan.wanted.batch_invariant)),
                "on_chip": [plan.compilation.input_names[position] for position in variant.kept]
                + ["a computed row"] * bool(variant.retain_with_row),
            }

        legal = [
            described(variant)
            | {
                "seconds": float(seconds),
                "limited_by": LIMITS[limit],
                "blocks_per_multiprocessor": int(occupancy),
                "waves": float(waves),
                "memory_bytes_per_element": float(memory_bytes),
            }
            for variant, seconds, limit, occupancy, waves, memory_bytes in zip(
                ranking.legal, *ranking.estimates, strict=True
            )
        ]
        illegal = [described(variant) | {"reason": reason} for variant, reason in ranking.illegal]
        return {"candidates": legal, "illegal": illegal}

    @functools.cached_property
    def _against_width(self) -> list[crossover.AtWidth]:
        problem = self._plan.problem._replace(program=self._plan.compilation.program)
        return crossover.against_width(problem, self._profile, self._limits, self._plan.batch.width)

    def _clusters(self) -> dict[str, Any]:
        curve = self._against_width
        problem = self._plan.problem._replace(program=self._plan.compilation.program)
        paper = crossover.paper_prediction(problem, self._profile, self._limits)
        return {
            "crossover": crossover.first_paying_width(curve),
            "against_width": [{"width": point.width, "seconds": dict(point.seconds)} for point in curve],
            "published_model": {
                "terms": [
                    {"cluster": size, **terms._asdict(), "gain": terms.gain}
                    for size, terms in paper.terms.items()
                ],
                "cluster_pays": paper.pays,
                "crossover": published.crossover({point.width: point.paper for point in curve}),
            },
        }
