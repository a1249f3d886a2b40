"""`credit explain` on users' modules, names and paths."""

import dataclasses
import io
import json
import sys

import pytest

from credit_numba import cli
from credit_numba.cost import devices
from credit_numba.cost.profile_file import save

SHAPE = ["--rows=2", "--cols=64"]
SOFTMAX = ["explain", "softmax", *SHAPE]
HEAD = "import credit_numba as credit\n@credit.rowwise\n"


@pytest.fixture
def explain(monkeypatch, tmp_path):
    def run(source):
        (tmp_path / "users_module.py").write_text(source)
        return cli.main(["explain", "users_module:f", *SHAPE, "--json"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "path_importer_cache", {})
    yield run
    sys.modules.pop("users_module", None)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def f(:", "SyntaxError: invalid syntax (users_module.py, line 1)"),
        ("f = missing", "NameError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("raise RuntimeError('two\\nlines')", "RuntimeError: two lines"),
    ],
)
def test_a_module_that_cannot_be_imported_is_one_line(explain, capsys, source, reason):
    assert explain(source) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line


def test_a_body_that_raises(explain, capsys):
    assert explain(HEAD + "def f(x): return x * {}['scale']") == 1
    assert "KeyError: 'scale'" in capsys.readouterr().err


@pytest.mark.parametrize("parameters", ["x, y, /", "x, /, y", "x, *, y"])
def test_any_kind_of_parameter(explain, capsys, parameters):
    assert explain(HEAD + f"def f({parameters}): return x - y.sum()\nprint('loaded')") == 0
    assert json.loads(capsys.readouterr().out)["bytes_per_element"]["least"] == 12


def profile_named(name, folder):
    save(dataclasses.replace(devices.reference().profile, name=name), folder / "profile.json")
    return f"--device={folder / 'profile.json'}"


def test_a_name_that_the_console_cannot_show(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert cli.main([*SOFTMAX, profile_named("显卡\xa0H100", tmp_path)]) == 0
    assert rb"\u663e\u5361" in written.getvalue()


def test_a_plots_title_and_path_stay_text(monkeypatch, tmp_path):
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that the path is shown beside a spinner
    monkeypatch.setenv("TERM", "xterm")
    (path := tmp_path / "runs[" / "a].svg").parent.mkdir()
    assert cli.main([*SOFTMAX, profile_named("$a_b_c$", tmp_path), f"--plot={path}"]) == 0
    assert "$a_b_c$" in path.read_text()


def test_a_huge_profile_is_not_read(tmp_path, capsys):
    (path := tmp_path / "huge.json").write_bytes(bytes(2 << 20))
    assert cli.main([*SOFTMAX, f"--device={path}"]) != 0
    assert "over the limit of 1,048,576 bytes" in capsys.readouterr().err
