import json
import sys

import pytest

from bench.__main__ import main
from bench.harness.results import FormatError, Timing, Trial
from bench.rows import cli
from bench.rows.points import MAIN_POINTS, Point
from bench.rows.results import FORMAT_VERSION, load, save


@pytest.fixture
def saved(results, tmp_path):
    sweep = [Trial({"warps": 4}, ms=0.25), Trial({"warps": 8}, failure="out of registers")]
    results.points[MAIN_POINTS[0]]["triton"] = Timing({"warps": 4}, failure="wrong answer", sweep=sweep)
    save(results, tmp_path / "rows.json")
    return tmp_path / "rows.json"


def test_round_trip(results, saved):
    assert load(saved) == results


def test_another_format_version_is_refused(saved):
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(FormatError, match="format version"):
        load(saved)


@pytest.mark.parametrize("text", ["", "[]", "{}", json.dumps({"format_version": FORMAT_VERSION})])
def test_other_files_are_refused(saved, text):
    saved.write_text(text)
    with pytest.raises(FormatError, match="not a result"):
        load(saved)


def test_tables_are_redrawn_without_torch_or_matplotlib(saved, tmp_path, monkeypatch):
    for name in ("torch", "triton", "matplotlib"):
        monkeypatch.setitem(sys.modules, name, None)
    assert main(["rows", "--from-json", str(saved), "--output", str(tmp_path / "new")]) == 0
    markdown = (tmp_path / "new" / "rows.md").read_text()
    assert "| failed" in markdown
    assert "out of registers" in markdown


def test_a_run_without_torch_says_so(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert main(["rows"]) == 2
    assert "torch" in capsys.readouterr().err


def test_filters_apply_to_the_extra_points_too():
    filters = ["--workloads", "lars_step", "--widths", "65536"]
    main_point, extra_point = Point("lars_step", 65536), Point("lars_step", 65536, "bfloat16")
    assert cli.select_points(cli.parse(filters)) == [main_point, extra_point]
    assert cli.select_points(cli.parse([*filters, "--no-extra"])) == [main_point]
