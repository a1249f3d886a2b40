import json
import shutil

import pytest

from bench.page import cli, ops, pipelines, plots, rows
from bench.page.markers import MarkerError, fill
from bench.page.saved import Saved


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(cli.RESULTS, tmp_path, dirs_exist_ok=True)
    shutil.copy(cli.PAGE, tmp_path / "page.md")
    return tmp_path


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_the_page_and_its_plots_are_up_to_date(capsys):
    assert cli.main(["--check"]) == 0, capsys.readouterr().err


def test_a_new_run_puts_the_page_out_of_date_until_it_is_rewritten(copy, capsys, monkeypatch):
    monkeypatch.setattr(plots, "NAMES", ["ops"])  # the other is slow to draw
    edit(copy / "ops.json", lambda run: run["jobs"][0]["cells"]["ours"].update(samples_ms=[12.345]))
    paths = ["--results", str(copy), "--page", str(copy / "page.md")]
    assert cli.main(["--check", *paths]) == 1
    stale = [line.split()[0] for line in capsys.readouterr().err.splitlines()]
    assert stale == [str(copy / "page.md"), str(copy / "ops.png")]
    assert cli.main(paths) == 0
    assert "| 12.345 " in (copy / "page.md").read_text()
    assert cli.main(["--check", *paths]) == 0


def test_a_partial_or_wrong_run_shows(copy):
    def spoil(run):
        del run["jobs"][1:]
        run["jobs"][0]["cells"]["ours"]["accurate"] = False

    edit(copy / "ops.json", spoil)
    for name in ("rows.json", "pipelines.json"):
        edit(copy / name, lambda run: run.update(points=run["points"][:1]))
    saved = Saved(copy)
    assert "(WRONG)" in ops.overview(saved) and "not measured" in ops.losses(saved)
    assert "points measured)" in rows.summary(saved)
    assert "not measured" in pipelines.ranges(saved) and "nan" not in pipelines.ranges(saved)


def test_missing_results_leave_the_page_alone(copy, capsys):
    (copy / "pipelines.json").unlink()
    assert cli.main(["--results", str(copy), "--page", str(copy / "page.md")]) == 2
    assert "pipelines.json" in capsys.readouterr().err
    assert (copy / "page.md").read_bytes() == cli.PAGE.read_bytes()


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("<!-- generated: b --><!-- end -->", "nothing generates"),
        ("prose", "has no"),
        ("<!-- generated: a --> prose", "exactly one"),
        ("<!-- end --><!-- generated: a --><!-- end -->", "before any block"),
    ],
)
def test_bad_markers_are_refused(page, complaint):
    with pytest.raises(MarkerError, match=complaint):
        fill(page, {"a": "new"})
