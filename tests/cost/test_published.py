"""The figures here and in credit_h100.csv are the CREDIT authors' own, from their H100.

Li, Huang and Ogras, arXiv:2609.01864; github.com/zhengxiongli08/CREDIT.
"""

import csv
from pathlib import Path

import numpy as np
import pytest

import credit_numba as credit
from credit_numba.cost.published import Counts, Rates, crossover, predict, screen
from credit_numba.rowwise.explain.crossover import counts_of
from credit_numba.rowwise.runtime.op_impl import impl

RATES = Rates(132, 1.98e9, shared_read=20.89, shared_store=27.67, remote_store=21.37)
COUNTS = {
    "layer_norm_backward": Counts(32, 12, 4, (2, 2)),
    "weighted_variance_backward": Counts(40, 24, 12, (2, 1, 2)),
    "pearson_backward": Counts(24, 8, 8, (2, 3)),
    "softmax_logits_backward": Counts(28, 16, 8, (1, 1, 1)),
    "lars_step": Counts(32, 12, 12, (2,)),
    "quantize_rows": Counts(9, 4, 4, (1,)),
}
ROWS = list(csv.DictReader(Path(__file__).with_name("credit_h100.csv").read_text().splitlines()))


def prediction(row):
    # An empty time marks a cluster too small to hold the row.
    control = {size: float(ms) / 1e3 for size in (2, 4, 8) if (ms := row[f"control_p{size}_ms"])}
    shape = int(row["rows"]), int(row["cols"])
    return predict(float(row["one_block_ms"]) / 1e3, *shape, COUNTS[row["workload"]], RATES, control)


def test_the_authors_predictions_and_their_28_of_30():
    verdicts = [prediction(row).pays for row in ROWS]
    assert verdicts == [row["predicted_profitable"] == "1" for row in ROWS]
    measured = [float(row["cluster_ms"]) < float(row["one_block_ms"]) for row in ROWS]
    assert (np.equal(verdicts, measured).sum(), len(ROWS)) == (28, 30)


def test_crossovers():
    by_width = [
        {int(row["cols"]): prediction(row) for row in ROWS if row["workload"] == name} for name in COUNTS
    ]
    assert list(map(crossover, by_width)) == [8192, 8192, 16384, 16384, 8192, 32768]
    assert crossover({4096: by_width[0][4096]}) is None


def test_each_term_against_a_case_worked_by_hand():
    """3 waves of 400-byte slices, at 1 Hz. The row arrives at 20 bytes a cycle, and is stored at 10."""
    rates = Rates(4, 1.0, shared_read=40, shared_store=10, remote_store=6)
    result = predict(150.0, 5, 200, Counts(12, 9, 4, (1, 2)), rates, control={2: 7.0, 4: -1.0})
    assert result.terms[2] == pytest.approx((112.5, 7, 30, 60, 6))
    assert result.terms[4] == pytest.approx((112.5, 0, 25, 50, 30))
    assert result.cluster == 2


@pytest.mark.parametrize(
    ("function", "counts", "reason"),
    [
        (lambda x: x / x.sum(), Counts(12, 4, 4, (1,)), ""),
        (lambda x: x.var(), Counts(8, 4, 4, (1, 1)), ""),
        (lambda x: 2 * x, Counts(8, 0, 0, ()), "it is elementwise"),
        (lambda x: x.max() - x.min(), Counts(4, 0, 0, (2,)), "it reads each row once"),
    ],
)
def test_counts_and_screening_come_from_the_trace(function, counts, reason):
    op = credit.rowwise(function)
    program = impl(op).plan(impl(op).take((np.ones((2, 8), np.float32),), {}), None).compilation.program
    assert counts_of(program) == counts
    assert (screen(counts) or "").split(",")[0] == reason
