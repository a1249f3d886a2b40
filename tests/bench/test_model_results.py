"""The saved sweep opens whole, its verdicts can fail, and the chooser is still the one that it judged."""

import dataclasses
import gzip
import json
from pathlib import Path

import pytest

from bench.harness.results import FormatError
from bench.model import points, tables, traffic
from bench.model.results import load, save

SAVED = Path(__file__).parents[2] / "bench/results/model.json.gz"


@pytest.fixture(scope="module")
def saved():
    return load(SAVED)


def verdicts(results):
    return {name: passed for name, _, _, passed in tables.figures(results)}


def test_it_round_trips_and_gives_the_saved_tables(saved, tmp_path):
    save(saved, tmp_path / "again.json.gz")
    assert gzip.decompress((tmp_path / "again.json.gz").read_bytes()) == gzip.decompress(SAVED.read_bytes())
    assert tables.render(saved) == SAVED.with_name("model.md").read_text()


def test_the_chooser_is_the_one_that_was_measured(saved):
    """If this fails, the documented accuracy is stale: run `python -m bench model` again."""
    assert all(
        point.plan(points.REFERENCE).ranking().legal[0].schedule() == saved.sweeps[point].chosen
        for point in points.HELD_OUT
    )


@pytest.mark.parametrize(
    ("slowdown", "near", "worst"), [(1.02, True, True), (1.05, False, True), (1.2, False, False)]
)
def test_the_choosers_verdicts(saved, slowdown, near, worst):
    def with_slowdown(sweep):
        return dataclasses.replace(
            sweep, seconds=dict.fromkeys(sweep.seconds, 1.0) | {sweep.chosen: slowdown}
        )

    sweeps = {point: with_slowdown(saved.sweeps[point]) for point in points.HELD_OUT}
    found = verdicts(dataclasses.replace(saved, sweeps=sweeps, controls={}))
    assert (found["Held-out choices within 3% of the best"], found["Worst held-out choice"]) == (near, worst)


def test_another_format_version_is_refused(tmp_path):
    (path := tmp_path / "model.json.gz").write_bytes(
        gzip.compress(json.dumps({"format_version": 2}).encode())
    )
    with pytest.raises(FormatError, match="format version 2"):
        load(path)


def test_nsight_computes_output():
    lines = ["==PROF== Connected", '"ID","Metric Name","Metric Value"']
    for launch in range(12):
        lines += [
            f'"{launch}","dram__bytes_read.sum","1,000"',
            f'"{launch}","dram__bytes_write.sum","{launch}"',
        ]
    assert traffic.parse("\n".join(lines))[points.TRAFFIC[1]] == {"clustered": 1002, "rereading": 1003}
    with pytest.raises(RuntimeError, match="11 launches"):
        traffic.parse("\n".join(lines[:-2]))
