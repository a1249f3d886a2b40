import pytest

from bench.rows.points import EXTRA_POINTS, MAIN_POINTS, WORKLOADS
from bench.rows.results import Ceiling, FirstCall, Results, Timing


@pytest.fixture
def results():
    """A complete run on a card of 1,000 GB/s, with every contender at a fixed share of that."""
    shares = {"ours": 1.0, "one_block": 0.9, "two_barrier": 0.96, "torch_compile": 0.5, "triton": 0.8}

    def timing(point, contender):
        return Timing({"cluster": 4}, [point.least_bytes / 1e9 / shares[contender]], [1e-7])

    return Results(
        {"card": "Test card"},
        Ceiling(10**9, {"slow": Timing(samples_ms=[2.0]), "fast": Timing(samples_ms=[0.9, 1.0, 5.0])}),
        {name: FirstCall(1.5, 0, 2 << 20) for name in WORKLOADS},
        {point: {name: timing(point, name) for name in shares} for point in MAIN_POINTS}
        | {point: {"ours": timing(point, "ours")} for point in EXTRA_POINTS},
    )
