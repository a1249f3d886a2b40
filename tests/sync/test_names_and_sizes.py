"""Any name is only a name, and many stages or tiles cost no more than their number."""

import numpy as np
import pytest

import credit_numba as credit
from credit_numba import ops, sync
from credit_numba.sync import timeline
from credit_numba.sync.handle import ENDED, TIMES
from tests.sync.kernels import BLOCK, double, poison, whole_numbers


@pytest.mark.parametrize("name", ["self", "arch"])
def test_an_argument_with_the_name_of_a_methods_parameter(name):
    pipeline = sync.Pipeline([sync.Stage(double, [name, "y", "delay"], (1, 1), BLOCK)])
    arguments = {name: whole_numbers((1, 1)), "y": poison((1, 1)), "delay": 0}
    with credit.simulate():
        pipeline(**arguments)
        assert len(pipeline.trace(**arguments).spans) == 1
    np.testing.assert_array_equal(arguments["y"], 2 * arguments[name])
    assert ".target sm_90" in pipeline.ptx("sm_90", **arguments)[0]


def test_a_row_stages_name_stays_out_of_the_code():
    pipeline = sync.Pipeline([sync.RowStage(ops.softmax, ["x"], ["y"], 2, 2, name='a"b\n; trap; é.$')])
    (ptx,) = pipeline.ptx(x=whole_numbers((1, 1)), y=poison((1, 1)))
    assert "; trap;" not in ptx and ptx.isascii()


def plotted(monkeypatch, path, names, tiles):
    figures, new_figure = [], timeline.new_figure
    monkeypatch.setattr(timeline, "new_figure", lambda *size: figures.append(new_figure(*size)) or figures[0])
    times = np.zeros((tiles, TIMES), np.int64)
    times[:, ENDED] = 1000
    timeline.Timeline(names, [np.zeros((tiles, 2), int)] * len(names), [times] * len(names)).plot(path)
    return figures[0]


def test_a_stages_name_is_plotted_as_it_is(monkeypatch, tmp_path):
    plotted(monkeypatch, tmp_path / "trace.svg", ["$a_b_c$", "$x$"], 1)
    assert "$a_b_c$" in (tmp_path / "trace.svg").read_text()


@pytest.mark.parametrize(("stages", "tiles"), [(1, 4000), (1000, 1)])
def test_a_large_plot_has_few_artists(monkeypatch, tmp_path, stages, tiles):
    figure = plotted(monkeypatch, tmp_path / "trace.png", ["stage"] * stages, tiles)
    assert len(figure.findobj()) < 1000
    assert len(figure.axes[0].collections[0].get_paths()) == stages * tiles


def test_declaring_stages_takes_comparisons_in_proportion_to_their_number():
    comparisons = []

    class Counted(sync.Stage):
        __hash__ = sync.Stage.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return self is other

    stages = [Counted(double, [f"x{at}", f"x{at + 1}", "delay"], (1, 1), BLOCK) for at in range(300)]
    sync.Pipeline(stages, [sync.Dependency(stages[at], f"x{at + 1}", stages[at + 1]) for at in range(150)])
    assert len(comparisons) < 10 * len(stages)
