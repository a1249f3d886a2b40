"""What `group_norm.explain` returns for these kernels."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

from credit_numba.cost import devices
from credit_numba.errors import ArgumentError
from credit_numba.ops.group_norm.channels_last.plan import Plan
from credit_numba.ops.group_norm.channels_last.tiling import Tiling
from credit_numba.rowwise.explain.facts import FORMAT_VERSION, Explanation
from credit_numba.rowwise.schedule import Schedule

_SHOWN = 8
_TIMES = {1: "once", 2: "twice", 3: "three times"}


class TilingExplanation(Explanation):
    def __init__(
        self,
        name: str,
        plan: Plan,
        ranking: Sequence[tuple[Tiling, float]],
        costs: devices.Source,
        place: str | None,
    ) -> None:
        self._name, self._tiled, self._ranking, self._costs = name, plan, ranking, costs
        self._place, self.schedule = place, plan.schedule

    def __repr__(self) -> str:
        facts = self.as_dict()
        lines = [
            f"{self._name}: {facts['rows']:,} x {facts['width']:,} on {facts['device']['name']}",
            f"Its costs are from {facts['device']['profile']}.",
            *[f"This call runs {self._place}."] * bool(self._place),
            "Its channels lie together in memory, so each strip of neighbouring groups is read together.",
            f"\n{'Tuned' if facts['tuned'] else 'Chosen'}: {self.schedule}",
            f"The ceiling is {1e6 * facts['ceiling_seconds']:,.1f} us. Predicted times:",
            *[
                f"  {1e6 * each['seconds']:9,.1f} us  reads x {_TIMES[each['reads']]:11}  "
                f"{Schedule(**each['schedule'])}"
                for each in facts["candidates"][:_SHOWN]
            ],
        ]
        return "\n".join(lines)

    def plot(self, path: str | os.PathLike[str]) -> None:
        raise ArgumentError(
            "a channels-last group_norm has no curve against the width; "
            "print its explanation, or plot that of a C-ordered x"
        )

    def as_dict(self) -> dict[str, Any]:
        plan, profile = self._tiled, self._costs.profile
        work, images, pixels, groups = plan.problem
        rows, width, itemsize = images * groups, pixels * work.each, work.dtype.itemsize
        inputs, least = ["x", "upstream"][: work.inputs], itemsize * (work.inputs + work.writes_image)
        return {
            "format_version": FORMAT_VERSION,
            "function": self._name,
            "rows": rows,
            "width": width,
            "runs": self._place,
            "device": {
                "name": profile.name,
                "profile": self._costs.origin,
                "estimated": profile.measured is None,
            },
            "passes": [
                {
                    "reads": ["x"] if each == "moments" else inputs,
                    "reductions": ["sum"] * 2 * (each != "write"),
                }
                for each in work.passes
            ],
            "sweeps": [
                {
                    "length": width,
                    "gathers": [],
                    "tables": [],
                    "steps": [],
                    "loop_depth": 0,
                    "writes": each == "write",
                }
                for each in work.passes
            ],
            "tables": [],
            "scratch_bytes": sum(
                math.prod(each.shape) * each.dtype.itemsize for each in plan.scratch if each
            ),
            "bytes_per_element": {
                "least": least,
                "reread": itemsize * work.rereads,
                "retained": itemsize * work.inputs,
            },
            "screened_out": None,
            "ceiling_seconds": rows * width * least / profile.copy_bandwidth,
            "schedule": dataclasses.asdict(self.schedule),
            "tuned": plan.is_tuned,
            "candidates": [
                {
                    "schedule": dataclasses.asdict(tiling.schedule),
                    "on_chip": inputs * tiling.is_held,
                    "seconds": seconds,
                    "reads": 1 if tiling.is_held else len(work.passes),
                }
                for tiling, seconds in self._ranking
            ],
            "illegal": [],
            "crossover": None,
            "against_width": [],
            "published_model": {"terms": [], "cluster_pays": None, "crossover": None},
        }
