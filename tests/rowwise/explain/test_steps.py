"""`explain` of functions with more than elementwise work and reductions."""

import json

import numpy as np
import pytest

import credit_numba as credit

X = np.empty((64, 4096), np.float32)


def facts_of(function, x=X, **options):
    explanation = credit.rowwise(function).explain(x, device="h100", **options)
    return json.loads(json.dumps(explanation.as_dict(), allow_nan=False)), str(explanation)


@pytest.mark.parametrize(
    ("function", "step"),
    [
        (lambda x: np.cumsum(x), "scan"),
        (lambda x: x - np.median(x), "selection"),
        (lambda x: np.sort(x), "sort"),
    ],
)
def test_steps_are_named(function, step):
    facts, text = facts_of(function)
    assert len(facts["sweeps"]) == len(facts["passes"])
    assert step in [name for sweep in facts["sweeps"] for name in sweep["steps"]]
    assert step in text


def test_bytes_are_per_element_of_the_width_whatever_is_swept():
    facts, text = facts_of(lambda x: np.diff(x))
    assert (facts["format_version"], facts["width"]) == (1, 4096)
    assert [sweep["length"] for sweep in facts["sweeps"]] == [4095]
    assert facts["bytes_per_element"]["least"] == pytest.approx(8 * 4095 / 4096)
    assert "1. over 4,095 elements, reads x; writes the results" in text


def test_tables_say_where_they_are():
    facts, text = facts_of(lambda x: np.sort(x))
    assert facts["tables"] == [{"length": 4096, "dtype": "int32", "place": "shared memory"}]
    assert facts["scratch_bytes"] == 0
    facts, text = facts_of(lambda x: np.sort(x), np.empty((2, 2**21), np.float32))
    assert facts["scratch_bytes"] >= 2 * 2**21 * 4
    assert "table 1: 2,097,152 of int32, in device memory" in text
