"""The saved sweep of column sums opens whole, and is the one that the shipped constants came from."""

from pathlib import Path

import numpy as np

from bench.sums import fit, points, results
from credit_numba.cost import persistent

SAVED = Path(__file__).parents[2] / "bench/results/sums.json"


def test_it_round_trips_and_gives_the_saved_table(tmp_path):
    saved = results.load(SAVED)
    results.save(saved, tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == SAVED.read_text()
    assert fit.report(saved, persistent.fitted()) == SAVED.with_name("sums.md").read_text()
    np.testing.assert_allclose(fit.fit(saved), persistent.fitted(), rtol=0.05)


def test_every_choice_was_timed():
    """If this fails, the documented accuracy is stale: run `python -m bench sums` again."""
    saved = results.load(SAVED)
    assert all(points.plan_of(job).schedule in saved.seconds(job) for job in points.FIT + points.HELD_OUT)
