"""The report: the targets, and every ratio."""

from collections.abc import Callable, Sequence

from bench.harness import markdown
from bench.pipelines.points import Point
from bench.pipelines.results import AUTO, OP_STREAM, STREAMS, TORCH, WAIT_KERNEL, WEIGHTS_LAST, Results, fixed

OPS = {"mlp": "MLP", "attention_block": "Attention block", "conv_pair": "Convolutions"}
_WANTED_GAINS = {"mlp": 1.10, "attention_block": 1.05, "conv_pair": 1.10}
_POLICIES = ("row", "tile")


class Report:
    def __init__(self, results: Results) -> None:
        self._points = results.points

    def of(self, op: str) -> list[Point]:
        return [point for point in self._points if point.op == op]

    def ms(self, point: Point, name: str) -> float:
        timing = self._points[point].timings.get(name)
        return (timing and timing.ms) or float("nan")

    def gain(self, point: Point, name: str, over: str) -> float:
        return self.ms(point, over) / self.ms(point, name)

    def semaphores(self, point: Point, named: Callable[[str], str] = str) -> float:
        return max(self.gain(point, named(policy), named("stream")) for policy in _POLICIES)

    def row(self, point: Point, times: Sequence[str], ratios: Sequence[tuple[str, str]]) -> list[str]:
        cells = [f"{1e3 * self.ms(point, name):,.1f}" for name in times]
        cells += [f"{self.gain(point, *pair):.2f}" for pair in ratios]
        return [point.name, *[cell.replace("nan", "") for cell in cells]]

    def targets(self) -> list[list[str]]:
        rows = []

        def add(what: str, found: str, is_met: bool) -> None:
            rows.append([what, found, "met" if is_met else "MISSED"])

        if ratios := [self.gain(point, AUTO, TORCH) for point in self.of("mlp") if point.batch >= 256]:
            what = "MLP over PyTorch from batch 256: 0.9× everywhere, and ahead once"
            add(what, f"{min(ratios):.3f} to {max(ratios):.3f}×", min(ratios) >= 0.9 and max(ratios) > 1)
        for op, wanted in _WANTED_GAINS.items():
            for tiles, named in (("fixed tiles", fixed), ("each side's best tiles", str)):
                if gains := sorted([self.semaphores(point, named) for point in self.of(op)], reverse=True):
                    count = sum(gain >= wanted for gain in gains)
                    what = f"{OPS[op]}, {tiles}: semaphores {wanted:.2f}× over stream order at two sizes"
                    add(what, f"{count} of {len(gains)}; at most {gains[0]:.3f}×", count >= 2)
        for what, name in (('sync="stream"', OP_STREAM), ("the sweep's best stream order", "stream")):
            ratios = [self.gain(point, AUTO, name) for point in self._points]
            under = sum(ratio < 0.98 for ratio in ratios)
            add(
                f"auto never under 0.98× {what}",
                f"{min(ratios):.3f} to {max(ratios):.3f}×; {under} under",
                not under,
            )
        return rows

    def best_tiles(self, op: str) -> str:
        header = (
            "batch",
            "PyTorch, µs",
            "stream, µs",
            "auto, µs",
            "dependent",
            "row",
            "tile",
            "auto",
            "auto over PyTorch",
            "auto takes",
        )
        ratios = [*[(name, "stream") for name in ("dependent", *_POLICIES, AUTO)], (AUTO, TORCH)]
        return markdown.table(
            header,
            [
                [
                    *self.row(point, (TORCH, "stream", AUTO), ratios),
                    self._points[point].timings[AUTO].config["form"],
                ]
                for point in self.of(op)
            ],
        )

    def fixed_tiles(self, op: str) -> str:
        ratios = [(fixed(name), fixed("stream")) for name in ("dependent", *_POLICIES)]
        ratios += [(fixed("tile"), WEIGHTS_LAST), (fixed("row"), TORCH)]
        header = "batch", "stream, µs", "dependent", "row", "tile", "gain of +R", "row over PyTorch"
        return markdown.table(header, [self.row(point, [fixed("stream")], ratios) for point in self.of(op)])

    def streams(self) -> str:
        header = "op", "batch", "dependent launch, µs", "streams, µs", "gain of +W"
        rows = [
            [point.op, *self.row(point, ("row", STREAMS), [(STREAMS, WAIT_KERNEL)])] for point in self._points
        ]
        return markdown.table(header, rows)


def report(results: Results) -> str:
    tables = Report(results)
    sections = {"Targets": markdown.table(("target", "measured", ""), tables.targets())}
    for op, title in OPS.items():
        sections[f"{title}, each column with its best tiles"] = tables.best_tiles(op)
        sections[f"{title}, with fixed tiles"] = tables.fixed_tiles(op)
    sections["Row semaphores on two or three streams"] = tables.streams()
    preamble = (
        f"bfloat16, on {results.environment['card']}. The method is in docs/performance.md.\n"
        "A column with a policy's name is its speed over stream order. A choice gives each product's\n"
        "rows x columns / splits / stages, then the rows in a band, and what a stage waits for."
    )
    return markdown.document("Pipelines", preamble, sections)
