"""`op.explain` and `credit explain`, which need no GPU."""

import dataclasses
import json

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import Schedule, cli, ops
from credit_numba.cli.explain import ROW_OPS
from credit_numba.cost import devices
from credit_numba.cost.profile_file import save

LAYER_NORM = ["explain", "layer_norm_backward", "--rows", "2048", "--cols", "65536", "--device", "h100"]


def explained(capsys, *arguments):
    assert cli.main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_json(capsys):
    facts = explained(capsys, *LAYER_NORM)
    assert facts["passes"] == [
        {"reads": ["x"], "reductions": ["sum"]},
        {"reads": ["x", "dy", "gamma"], "reductions": ["sum"] * 4},
        {"reads": ["x", "dy", "gamma"], "reductions": []},
    ]
    assert facts["bytes_per_element"] == {"least": 12, "reread": 12, "retained": 8}
    x, gamma = np.empty((2048, 65536), np.float32), np.empty(65536, np.float32)
    with credit.simulate():
        assert Schedule(**facts["schedule"]) == ops.layer_norm_backward.schedule(x, x, gamma)
    times = [each["seconds"] for each in facts["candidates"]]
    assert times == sorted(times)
    assert facts["candidates"][0]["schedule"] == facts["schedule"]
    assert 0.9 < times[0] / facts["ceiling_seconds"] < 1.1
    assert any("over the limit of 227 KiB" in each["reason"] for each in facts["illegal"])
    # A row and its gradient stop fitting one block at a width of about 29,000.
    assert 16384 <= facts["crossover"] <= 32768
    assert [terms["cluster"] for terms in facts["published_model"]["terms"]] == [4, 8]
    assert facts["published_model"]["cluster_pays"]


def test_the_text(capsys):
    assert cli.main(LAYER_NORM) == 0
    text = capsys.readouterr().out
    for part in ("2. reads x, dy, gamma; reduces: sum, sum, sum", "12 at least", "Chosen: Schedule(cluster="):
        assert part in text
    for part in ("cluster 1, reread", "cluster 2, shared [x, dy], ", "Crossover", "shipped profile h100"):
        assert part in text
    assert text.count("*") == 1


@pytest.mark.parametrize("name", ROW_OPS)
@pytest.mark.parametrize(
    ("rows", "cols", "dtype"), [(1, 1, "float64"), (3, 50257, "bf16"), (10**6, 2**24, "float16")]
)
def test_every_op_at_any_shape(capsys, name, rows, cols, dtype):
    assert cli.main(["explain", name, f"--rows={rows}", f"--cols={cols}", f"--dtype={dtype}"]) == 0
    assert f"{name}: {rows:,} x {cols:,}" in capsys.readouterr().out


def test_a_users_own_function(capsys, tmp_path, monkeypatch):
    source = (
        "import credit_numba as c\n@c.rowwise\ndef centre(x, y, k=2):\n    return k * x - (x * y).mean()\n"
    )
    (tmp_path / "users_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    facts = explained(capsys, "explain", "users_module:centre", "--rows=4", "--cols=64", "--batch-invariant")
    assert facts["bytes_per_element"] == {"least": 12, "reread": 4, "retained": 4}
    assert facts["schedule"]["batch_invariant"]


def test_a_users_function_that_needs_integers(capsys, tmp_path, monkeypatch):
    source = "import credit_numba as c\n@c.rowwise(per_row='at')\ndef pick(x, at):\n    return x[at]\n"
    (tmp_path / "users_indexing.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert cli.main(["explain", "users_indexing:pick", "--rows=4", "--cols=64"]) == 1
    assert "float arrays for x, at. For other arguments, call pick.explain(" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda x: 2 * x, "it is elementwise"), (lambda x: x.sum(), "it reads each row once")],
)
def test_a_function_with_nothing_to_reread_is_reported_and_still_runs(backend, function, reason):
    op, x = credit.rowwise(function), np.ones((1, 64), np.float32)
    assert f"saves nothing: {reason}" in str(op.explain(x))
    np.testing.assert_array_equal(op(x), [function(x[0])])


def test_a_function_that_touches_no_row():
    x = np.ones((2, 9), np.float32)
    assert "0 at least" in str(credit.rowwise(lambda x, p: 2 * p).explain(x, x[:, :1]))


def test_batch_invariant_mode_counts_the_same_traffic(capsys):
    facts = explained(capsys, *LAYER_NORM, "--batch-invariant")
    assert facts["bytes_per_element"] == {"least": 12, "reread": 12, "retained": 8}


def test_a_parameter_named_like_an_option():
    op, x = credit.rowwise(lambda x, device: x * device), np.ones((2, 9), np.float32)
    with pytest.raises(TypeError, match="their own device, so pass it by position"):
        op.explain(x, device=2.0)
    assert op.explain(x, 2.0).schedule.retain == 0


def test_the_profile_decides(capsys, tmp_path):
    h100 = devices.reference().profile
    save(dataclasses.replace(h100, name="Small", shared_bytes_per_block=16384), tmp_path / "small.json")
    facts = explained(capsys, *LAYER_NORM, "--device", str(tmp_path / "small.json"))
    assert facts["device"]["name"] == "Small"
    assert facts["schedule"] != explained(capsys, *LAYER_NORM)["schedule"]


def test_a_partial_schedule_narrows_the_candidates():
    explanation = ops.quantize_rows.explain(np.empty((8, 9000), np.float32), schedule=Schedule(cluster=2))
    assert {each["schedule"]["cluster"] for each in explanation.as_dict()["candidates"]} == {2}


def test_the_plot(tmp_path):
    assert cli.main([*LAYER_NORM, "--plot", str(tmp_path / "times.png")]) == 0
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "softmin", "--rows=1", "--cols=1"], "OP is 'softmin'; use one of cross_entropy"),
        (["explain", "nowhere:f", "--rows=1", "--cols=1"], "cannot be imported"),
        (["explain", "json:loads", "--rows=1", "--cols=1"], "is no row function"),
        ([*LAYER_NORM, "--rows=0"], "--rows is 0; it must be 1 or more"),
        ([*LAYER_NORM, f"--cols={2**60}"], "over the limit of 2**48"),
        ([*LAYER_NORM, "--device=h1000"], "device is 'h1000'; use 'h100' or 'h200', or the path"),
        ([*LAYER_NORM, "--plot=times"], "end it with a format"),
        ([*LAYER_NORM, "--plot=no/such/folder.png"], "cannot be saved as no/such/folder.png"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    assert cli.main(arguments) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out


def test_empty_arrays():
    with pytest.raises(ValueError, match="the arrays are empty"):
        ops.quantize_rows.explain(np.empty((0, 8), np.float32))
