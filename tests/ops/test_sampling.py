"""`ops.filter_logits` and `ops.sample` against a float64 sort."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import credit_numba as credit
from credit_numba import ops
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.sampling import ops as sampling
from credit_numba.ops.sampling.drawing import _Groups
from credit_numba.ops.sampling.kept import Candidates
from credit_numba.ops.sampling.options import options_of
from credit_numba.rowwise.frontend.tracer import Tracer
from tests.support.compare import BFLOAT16
from tests.support.logits import ROWS, kept_in_order, logits_of
from tests.support.routes import numpy_route

NEAR = 2e-5  # a probability this close to a bound may fall on either side
OPTIONS = {
    "temperature": st.sampled_from([0.3, 1.0, 2.5]),
    "top_k": st.integers(1, 60),
    "top_p": st.sampled_from([0.0, 0.1, 0.5, 0.9, 0.99]),
    "min_p": st.sampled_from([0.01, 0.3, 1.0]),
}
# Each compiles kernels of its own.
FORMS = ["temperature", "top_k top_p", "top_p", "min_p", "top_k min_p", "top_p min_p", "per_row"]
SMALL = credit.Schedule(2, 32)


def options_for(data, form, rows):
    if form != "per_row":
        return {name: data.draw(OPTIONS[name]) for name in dict.fromkeys(["temperature", *form.split()])}
    off = {"temperature": [0.0], "top_k": [0, 10**6], "top_p": [1.0], "min_p": [0.0]}
    values = {
        name: [data.draw(OPTIONS[name] | st.sampled_from(off[name])) for _ in range(rows)] for name in off
    }
    return {
        name: np.array(each, np.int32 if name == "top_k" else np.float32) for name, each in values.items()
    }


def check(x, options, **more):
    filtered = ops.filter_logits(x, **options, **more).astype(np.float64)
    tokens, logprobs = ops.sample(x, **options, seed=5, logprob=True, **more)
    for at, row in enumerate(x):
        own = {name: np.broadcast_to(each, len(x))[at].item() for name, each in options.items()}
        top_p, min_p = own.get("top_p", 1), own.get("min_p", 0)
        fewest, most = (
            kept_in_order(row, **own | {"top_p": top_p * near if top_p < 1 else 1, "min_p": min_p / near})[0]
            for near in (1 - NEAR, 1 + NEAR)
        )
        count = (filtered[at] > -np.inf).sum()
        kept = most[:count]
        assert count >= len(fewest) and sorted(kept) == np.flatnonzero(filtered[at] > -np.inf).tolist()
        scaled = row[kept].astype(np.float64) / (own["temperature"] or 1)
        np.testing.assert_allclose(
            filtered[at, kept], scaled, rtol=2**-8 if x.itemsize < 4 else 3e-7, atol=1e-7
        )
        assert tokens[at] in kept
        weights = np.exp(scaled - scaled[0])
        assert logprobs[at] == pytest.approx(np.log(weights[kept == tokens[at]][0] / weights.sum()), abs=2e-5)
    return tokens


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(
    st.data(),
    st.sampled_from([1, 2, 7, 100, 2500]),
    st.sampled_from([np.float32, np.float16, BFLOAT16, np.float64]),
)
def test_kept_sets_on_the_numpy_route(form, data, width, dtype):
    x, options = logits_of(ROWS, width, width, dtype), options_for(data, form, len(ROWS))
    with numpy_route():
        np.testing.assert_array_equal(check(x, options), ops.sample(x, **options, seed=5))


@pytest.mark.parametrize("form", ["top_k top_p", "top_p min_p", "per_row"])
@settings(max_examples=2)
@given(st.data(), st.sampled_from(list(ROWS)))
def test_kept_sets_in_the_simulator(form, data, kind):
    with credit.simulate():
        check(logits_of([kind], 250), options_for(data, form, 1), schedule=SMALL)


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "dtype"), [(50257, np.float32), (32000, BFLOAT16)])
@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=10)
@given(st.data(), st.integers(0, 99))
def test_kept_sets_on_the_gpu(form, width, dtype, data, seed):
    check(logits_of(ROWS, width, seed, dtype), options_for(data, form, len(ROWS)))


def chi_squared(row, tokens, options, bins=1000):
    """The p-value of these draws from one row."""
    draws, (kept, probabilities) = len(tokens), kept_in_order(row, **options)
    counts = np.bincount(np.asarray(tokens), minlength=len(row))
    assert counts[kept].sum() == draws
    # Unlikely tokens are pooled, so that each bin expects about its share of the draws or more.
    _, bins = np.unique(np.floor(bins * (np.cumsum(probabilities) - probabilities)), return_inverse=True)
    return stats.chisquare(np.bincount(bins, counts[kept]), np.bincount(bins, draws * probabilities)).pvalue


FILTERS = [
    {},
    {"temperature": 2.0, "top_p": 0.6},
    {"top_k": 5, "top_p": 0.95, "temperature": 3.0},
    {"min_p": 0.05},
]


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_a_million_draws_follow_the_filtered_distribution(options):
    row = logits_of(["normal"], 8)[0] / 2
    with numpy_route():
        tokens = ops.sample(np.broadcast_to(row, (10**6, 8)), **options, seed=11)
    assert chi_squared(row, tokens, options) > 0.001


# A row of groups and a rest. The last two reject most first draws.
WIDE_FILTERS = [{}, {"top_p": 0.9}, {"top_p": 0.3, "min_p": 0.01}, {"min_p": 0.9, "temperature": 30.0}]


@pytest.mark.parametrize("options", WIDE_FILTERS, ids=str)
def test_draws_by_groups_follow_the_filtered_distribution(options):
    row = logits_of(["normal"], 2100)[0]
    row[-3] = row.max() - 0.5
    with numpy_route():
        tokens = ops.sample(np.broadcast_to(row, (6000, 2100)), **options, seed=11)
    assert chi_squared(row, tokens, options, bins=30) > 0.001


@pytest.mark.parametrize(
    ("options", "width", "dtype"),
    [
        ({"top_p": 0.1}, 2304, BFLOAT16),
        ({"min_p": 1.0, "temperature": 99.0}, 2101, np.float32),
        ({"temperature": np.float32([0, 1])}, 2101, np.float32),
    ],
    ids=["top_p", "min_p", "greedy"],
)
def test_kernels_draw_the_tokens_that_numpy_does(backend, options, width, dtype):
    x = logits_of(["tied", "normal"], width, dtype=dtype)[: max(np.size(each) for each in options.values())]
    tokens = ops.sample(x, **options, seed=3, schedule=credit.Schedule(2, 32, "reread"))
    with numpy_route():
        np.testing.assert_array_equal(tokens, ops.sample(x, **options, seed=3))
        assert np.isfinite(ops.filter_logits(x, **options)[np.arange(len(x)), tokens]).all()


def test_a_wide_row_is_read_once():
    x = np.empty((64, width := 50257), np.float32)
    for facts in [
        ops.sample.explain(x, seed=0).as_dict(),
        ops.sample.explain(x, top_p=0.9, min_p=0.1, seed=0).as_dict(),
        ops.filter_logits.explain(x, top_k=50).as_dict(),
    ]:
        passes = zip(facts["passes"], facts["sweeps"], strict=True)
        lengths = [sweep["length"] for each, sweep in passes if each["reads"] and not sweep["loop_depth"]]
        assert sum(length > width / 2 for length in lengths) == 1


@pytest.mark.parametrize("place", ["new", "in place", "strided", "inside a function"])
def test_filtered_logits_are_right_wherever_they_go(backend, place):
    x = logits_of(["normal", "tied"], 203)
    expected = np.full_like(x, -np.inf)
    for row, kept in zip(expected, x, strict=True):
        row[columns] = kept[columns := kept_in_order(kept, top_k=5)[0]]
    if place == "inside a function":
        found = -credit.rowwise(lambda x: -ops.filter_logits(x, top_k=5))(x, schedule=SMALL)
    else:
        out = {"new": None, "in place": x, "strided": np.empty((2, 406), np.float32)[:, ::2]}[place]
        found = ops.filter_logits(x, top_k=5, out=out, schedule=SMALL)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [*FILTERS, *WIDE_FILTERS[1:]], ids=str)
def test_a_million_draws_from_a_wide_row(options):
    torch = pytest.importorskip("torch")
    row = logits_of(["normal"], 4099)[0]
    rows = torch.from_numpy(row).cuda().expand(10**6, -1)
    assert chi_squared(row, ops.sample(rows, **options, seed=11).cpu(), options) > 0.001


def test_the_bounds_of_top_p_and_min_p(route):
    x = np.tile(np.log([0.125, 0.5, 0.125, 0.25], dtype=np.float32), (5, 1))
    top_p, min_p = np.array([[0.75, 1, 0, 0.8, 1], [0, 0, 0, 0, 0.5]], np.float32)
    kept = np.isfinite(ops.filter_logits(x, top_p=top_p, min_p=min_p))
    assert [np.flatnonzero(row).tolist() for row in kept] == [[1, 3], [0, 1, 2, 3], [1], [0, 1, 3], [1, 3]]


def test_top_p_is_of_what_top_k_leaves():
    x = np.log([0.4, 0.3, 0.2, 0.1], dtype=np.float32)
    with numpy_route():
        assert np.isfinite(ops.filter_logits(x, top_k=2, top_p=0.55)).tolist() == [True, False, False, False]


@pytest.mark.parametrize("options", [{}, {"top_p": 0.9}, {"top_k": 3}], ids=str)
def test_bad_rows_and_masks(route, options):
    x = np.full((6, 20 if "top_k" in options else 2052), -np.inf, np.float32)
    x[0], x[2, 19], x[3, :2], x[4, 2:4], x[5, 7] = np.nan, -1e30, (0, np.nan), (3e38, np.inf), 0
    tokens, logprobs = ops.sample(x, **options, seed=0, logprob=True, schedule=credit.Schedule(1, 32))
    assert tokens.tolist() == [-1, -1, 19, -1, 3, 7]
    np.testing.assert_array_equal(logprobs[[0, 1, 2, 3, 5]], [np.nan, np.nan, 0, np.nan, 0])


@pytest.mark.parametrize("fraction", [0.0, 1 - 2.0**-53])
@pytest.mark.parametrize("width", [3, 2100])
def test_no_random_number_gives_a_masked_token(monkeypatch, fraction, width):
    def fractions(graph, seed, offset):
        return lambda index: Tracer(graph, graph.constant(fraction, np.dtype(np.float64)))

    monkeypatch.setattr(sampling, "fractions", fractions)
    x = np.where(np.arange(width) == 1, 0, -np.inf).astype(np.float32)
    with credit.simulate():
        assert credit.rowwise(lambda x: ops.sample(x, seed=0))(x, schedule=SMALL) == 1


@pytest.mark.parametrize("options", [{}, {"top_p": 0.2}], ids=str)
def test_a_row_with_its_own_seed_has_one_token_in_any_batch(backend, options):
    rows, width = (700, 50257) if backend == "gpu" else (2, 2101)
    x, seeds = logits_of(["flat"] * rows, width), np.arange(rows) * 7
    together = ops.sample(
        x, **options, seed=seeds, offset=seeds + 1, schedule=None if backend == "gpu" else SMALL
    )
    assert len(set(together.tolist())) > rows / 2
    alone = {"seed": seeds[-1:], "offset": seeds[-1:] + 1, "schedule": credit.Schedule(1, 64)}
    assert ops.sample(x[-1:], **options, **alone) == together[-1]
    assert (
        ops.sample(x[::-1], **options, seed=seeds[::-1], offset=seeds[::-1] + 1, schedule=SMALL)
        == together[::-1]
    ).all()


def test_the_last_group_has_the_same_mass_at_any_alignment(backend):
    @credit.rowwise
    def masses(x):
        return _Groups(Candidates(x, options_of(x, 1.0, 0, 1.0, 0.0)), True).masses

    found = masses(np.tile(logits_of(["flat"], 255), (8, 1)), schedule=credit.Schedule(1, 32))
    assert (found == found[0]).all()


@pytest.mark.gpu
def test_a_cuda_graph_advances_its_offset_and_nothing_waits():
    torch = pytest.importorskip("torch")
    x, offset = torch.randn(4, 32000, device="cuda"), torch.zeros((), dtype=torch.int64, device="cuda")
    expected = [ops.sample(x, 1.0, 50, 0.9, seed=3, offset=offset + step).tolist() for step in range(4)]
    assert ops.sample(x, 1.0, 50, 0.9, seed=3, offset=2).tolist() == expected[2] != expected[1]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # a wait for the host would fail the capture
        tokens = ops.sample(x, 1.0, 50, 0.9, seed=3, offset=offset)
        offset += 1
    for wanted in expected:
        graph.replay()
        assert tokens.tolist() == wanted


@pytest.mark.parametrize("options", [{"top_k": 3}, {"top_p": 0.8}], ids=str)
def test_gradients_are_those_of_the_kept_tokens(options):
    x = logits_of(["normal"], 20)[0]
    kept, probabilities = kept_in_order(x, 2.0, **options)
    with numpy_route():
        token = ops.sample(x, 2.0, **options, seed=1)
        of_logprob = credit.grad(ops.sample)(x, 2.0, **options, seed=1, logprob=True, upstream=(None, 1.0))
        of_filter = credit.grad(ops.filter_logits)(x, 2.0, **options, upstream=1.0)
    np.testing.assert_array_equal(of_filter, np.isin(np.arange(20), kept) / 2)
    np.testing.assert_allclose(
        of_logprob, np.bincount(kept, (kept == token) - probabilities, 20) / 2, atol=1e-6
    )


def test_a_generators_choice_is_the_same_draw(route):
    @credit.rowwise
    def choose(p, seed):
        return credit.default_rng(seed).choice(len(p), p=p)

    p = np.tile(np.array([0.125, 0, 0.5, 0.375], np.float32), (12, 1))
    with np.errstate(divide="ignore"):
        assert choose(p, 3).tolist() == ops.sample(np.log(p), seed=3).tolist()
    assert set(choose(p, 3).tolist()) == {0, 2, 3}
    assert credit.default_rng(3).choice(4, p=p[0]) == choose(p, 3)[0]
    with pytest.raises(ArgumentError, match="sum to 1"):
        credit.default_rng(3).choice(4, p=2 * p[0])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"temperature": -1.0}, ArgumentError, "temperature is -1.0; it must be from 0"),
        ({"top_p": np.array([0.5, 1.5])}, ArgumentError, "top_p holds 1.5"),
        ({"min_p": float("nan")}, ArgumentError, "min_p is nan"),
        ({"top_k": -1}, ArgumentError, "top_k has the value -1"),
        ({"top_k": np.array([1, -2])}, ArgumentError, "top_k has the value -2"),
        ({"top_k": 0.5}, ArgumentTypeError, "top_k is 0.5; pass an integer"),
        ({"seed": None}, ArgumentTypeError, "seed is None"),
        ({"offset": np.arange(8)}, ArgumentError, r"offset has shape \(8,\); pass a number, or \(2,\)"),
    ],
)
def test_bad_arguments(given, error, message):
    with numpy_route(), pytest.raises(error, match=message):
        ops.sample(np.ones((2, 8), np.float32), **{"seed": 0} | given)
