"""The benchmark of a whole step, at its toy size, with workers that run in this process."""

from unittest import mock

import pytest

pytest.importorskip("transformers")
from bench.harness.failure import Failure
from bench.step import cli, contenders, results, run

pytestmark = pytest.mark.filterwarnings("ignore:credit_numba found no CUDA GPU")


class InProcess:
    def __init__(self, size, check_health):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def run_everywhere(self, task):
        return [Failure("no Triton") if task.args[0].contender == "Liger" else task()]


@pytest.fixture
def command(monkeypatch, tmp_path):
    monkeypatch.setattr(run, "Pool", InProcess)
    monkeypatch.setattr(run.measure, "faulthandler", mock.Mock())
    monkeypatch.setattr(run.measure, "release", lambda: None)
    monkeypatch.setattr(run.measure, "_TIMED_SEQUENCES", 0)
    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for the locks
    options = f"--toy --output {tmp_path} --models Qwen3-0.6B --contenders ours Liger"
    return lambda: cli.main(options.split())


def test_a_run_survives_a_peer_and_can_be_redrawn(command, tmp_path, capsys):
    assert command() == 0
    printed = capsys.readouterr().out
    found = results.load(tmp_path / "step-toy.json")
    assert [(step.contender, step.tokens) for step in found.steps] == [
        (contender, tokens) for contender in ("ours", "stock") for tokens in (128, 16)
    ]
    assert "failed: no Triton" in printed and results.tables(found) in printed


def test_a_wrong_loss_fails_the_run(command, monkeypatch, capsys):
    def patch(model):
        model.register_forward_hook(lambda _, __, output: type(output)(loss=1.02 * output.loss, logits=()))

    monkeypatch.setattr(contenders, "patch", patch)
    assert command() == 1
    assert capsys.readouterr().out.count("WRONG") == 2
