"""A run's times, and their file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.harness.results import Timing, load_document, read_timings, save_document, write_timings
from bench.pipelines.points import Point
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined.workload import Choice, Link

FORMAT_VERSION = 1
LINKS: tuple[Link, ...] = ("stream", "dependent", "row", "tile")
# The contenders beside the best choice for each link.
TORCH, AUTO, OP_STREAM = "PyTorch", "auto", 'sync="stream"'
WEIGHTS_LAST, STREAMS, WAIT_KERNEL = "tile without +R", "streams", "streams without +W"


def fixed(link: str) -> str:
    return f"fixed {link}"


@dataclass
class Measured:
    timings: dict[str, Timing]
    sweep: dict[Choice, float]  # milliseconds


@dataclass
class Results:
    environment: dict[str, str]
    points: dict[Point, Measured]


def describe(choice: Choice) -> str:
    first, second = ("{}x{}/{}/{}".format(*tiling) for tiling in choice[:2])
    return f"{first} {second} {choice.band} {choice.link}"


def _parse(text: str) -> Choice:
    *tilings, band, link = text.split()
    first, second = (Tiling(*map(int, each.replace("x", "/").split("/"))) for each in tilings)
    return Choice(first, second, int(band), link)  # type: ignore[arg-type]


def save(results: Results, path: Path) -> None:
    points = [
        point._asdict()
        | {"timings": write_timings(each.timings)}
        | {"sweep": {describe(choice): round(ms, 6) for choice, ms in each.sweep.items()}}
        for point, each in results.points.items()
    ]
    save_document({"environment": results.environment, "points": points}, FORMAT_VERSION, path)


def load(path: Path) -> Results:
    def read(document: dict[str, Any]) -> Results:
        points = {
            Point(entry["op"], entry["batch"], entry["side"]): Measured(
                read_timings(entry["timings"]), {_parse(text): ms for text, ms in entry["sweep"].items()}
            )
            for entry in document["points"]
        }
        return Results(document["environment"], points)

    return load_document(path, FORMAT_VERSION, read)
