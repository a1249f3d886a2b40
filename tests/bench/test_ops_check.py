import pytest

torch = pytest.importorskip("torch")

from bench.ops import check  # noqa: E402
from bench.ops.forms import whole_job  # noqa: E402
from bench.ops.formulas import FORMULAS  # noqa: E402
from bench.ops.jobs import OPS, Job  # noqa: E402

LOSS = Job("cross_entropy", (7, 2000))


@pytest.fixture(autouse=True)
def uneven_chunks(monkeypatch):
    monkeypatch.setattr(check, "CHUNK_ELEMENTS", 6000)


def inputs_and_rounded_outputs(job):
    torch.manual_seed(0)
    inputs = [
        torch.randint(job.shape[-1], job.shape[:1]) if name == "target" else torch.randn(job.shape_of(name))
        for name in OPS[job.op].inputs
    ]
    outputs = whole_job(job.op, FORMULAS[job.op])(*inputs)
    return inputs, [output.bfloat16() if output.ndim else output for output in outputs]


def passes(job, inputs, outputs):
    return check.check_job(job, [inputs], [outputs])[1]


@pytest.mark.parametrize("op", OPS)
def test_rounded_answers_pass_and_one_element_off_in_any_output_does_not(op):
    job = Job(op, (7, 64, 4, 8) if op == "group_norm" else LOSS.shape)
    inputs, outputs = inputs_and_rounded_outputs(job)
    assert passes(job, inputs, outputs)
    for index in range(len(outputs)):
        spoilt = [output.clone() for output in outputs]
        spoilt[index].view(-1)[-1] += 0.1 * outputs[index].abs().mean()
        assert not passes(job, inputs, spoilt)


def test_a_gradient_must_follow_the_upstream_gradient_that_was_drawn():
    inputs, (loss, gradient) = inputs_and_rounded_outputs(LOSS)
    assert passes(LOSS, inputs, [loss, 2 * gradient, torch.tensor(2.0)])
    with pytest.raises(check.WrongAnswerError, match="dlogits"):
        passes(LOSS, inputs, [loss, gradient, torch.tensor(2.0)])


def test_poison_left_in_an_output_is_a_wrong_answer():
    inputs, (loss, gradient) = inputs_and_rounded_outputs(LOSS)
    gradient[3, 5] = float("nan")
    with pytest.raises(check.WrongAnswerError, match="dlogits"):
        passes(LOSS, inputs, [loss, gradient])
