import json

from bench import simulator


def test_benchmark_runs_both_simulators(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(simulator, "GROWTH", 2)
    monkeypatch.setattr(simulator, "ELEMENTS", 1)
    assert simulator.main(["--repeats", "1", "--json", str(tmp_path / "figures.json")]) == 0
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert list(figures["ours"]) == ["4 x 128 x 1", "8 x 128 x 1", "4 x 128 x 2"]
    assert "Numba's simulator" in capsys.readouterr().out
