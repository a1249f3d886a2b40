"""The tables and plots, from the saved results."""

import copy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bench.__main__ import main
from bench.harness.results import FormatError, Results, load, save
from bench.report import pages, pipelines, rows, training

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "bench/results"
SOFTMAX = "softmax/4096x128256"


def saved(suite):
    return load(RESULTS / f"{suite}.json", suite)


def test_the_pages_and_their_plots_are_up_to_date(capsys):
    assert main(["page", "--check"]) == 0, capsys.readouterr().out


def test_a_new_run_puts_the_page_out_of_date_until_it_is_rewritten(tmp_path, capsys):
    for path in [*RESULTS.glob("language.*"), RESULTS / "selection.png"]:
        shutil.copy(path, tmp_path)
    (page := tmp_path / "page.md").write_text("a <!-- generated: language.jobs --> old <!-- end --> b")
    options = ["--results", str(tmp_path), "--page", str(page)]
    (results := saved("language")).records[0].figures["ms"] = 12.345
    save(results, tmp_path / "language.json")
    assert main(["page", "--check", *options]) == 1
    stale = [Path(line.split()[0]).name for line in capsys.readouterr().out.splitlines()]
    assert stale == ["language.md", "page.md", "selection.png"]
    assert main(["page", *options]) == main(["page", "--check", *options]) == 0
    assert "| 12.345 " in page.read_text() and page.read_text().endswith("<!-- end --> b")


def test_tables_are_redrawn_without_torch_or_matplotlib(tmp_path):
    script = "import sys; sys.modules.update(torch=None, matplotlib=None); from bench.__main__ import main; "
    arguments = ["rows", "--from-json", str(RESULTS / "rows.json"), "--output", str(tmp_path)]
    subprocess.run([sys.executable, "-c", f"{script} sys.exit(main({arguments}))"], check=True, cwd=ROOT)
    assert (tmp_path / "rows.md").read_text() == (RESULTS / "rows.md").read_text()


def test_a_cell_says_what_went_wrong():
    def line():
        return " ".join(training.ops(results).splitlines()[2].split())

    results = Results("ops", {SOFTMAX: saved("ops").points[SOFTMAX]})
    run = results.at(SOFTMAX).run
    run.ceiling_gb_per_s = 3032.0
    times = {"ours": 0.7, "torch": 1.435, "compile": 1.155, "quack": 0.7, "liger": 1.127}
    for name, record in results.points[SOFTMAX].items():
        record.run, record.figures["ms"] = run, times[name.partition(":")[0]]
    assert line().endswith("| 0.700 | 99% | 2.05× | 1.65× | 1.00× | 1.61× |")
    results.at(SOFTMAX, "torch").accurate = False
    results.at(SOFTMAX, "quack").failure = "crashed"
    results.at(SOFTMAX, "liger").run = copy.copy(results.runs[0])
    assert line().endswith("| 2.05×‡ | 1.65× | fails | 1.61×† |")
    results.at(SOFTMAX).accurate = False
    assert "0.700 (WRONG)" in line() and "1.65×" not in line()


def test_a_failed_peer_is_not_a_point_won():
    results = saved("rows")
    for records in results.points.values():
        records["ours"].figures["ms"] = 1e-3
    results.at("lars_step/65536/float32", "triton").failure = "crashed"
    assert "29 of 30 (29 of 30 points measured)" in rows.summary(results)


def test_a_partial_run_leaves_gaps():
    results = saved("pipelines")
    results.points = {"mlp/1": {"ours": results.at("mlp/1")}}
    results.at("mlp/1").figures["ms"] = 0.1166
    assert " ".join(pipelines.batches(results).splitlines()[2].split()) == "| MLP | 1 | 116.6 |"
    assert pipelines.ranges(results) == ""


def test_a_suite_with_no_results_has_no_table_or_plot(tmp_path):
    names = ("sampling", "sampling.normal", "sampling.png")
    (page := tmp_path / "page.md").write_text(
        "".join(f"<!-- generated: {each} -->old<!-- end -->" for each in names)
    )
    text = pages.fill(page, {suite: Results(suite) for suite in pages.TABLES}, tmp_path)
    assert "no saved results" in text and "old" not in text and "|" not in text and "![" not in text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("<!-- generated: b --><!-- end -->", "nothing generates"),
        ("<!-- generated: ops --> prose", "exactly one"),
        ("<!-- end --><!-- generated: ops --><!-- end -->", "before any block"),
    ],
)
def test_bad_markers_are_refused(text, complaint, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(FormatError, match=complaint):
        pages.fill(page, {}, tmp_path)
