"""A patched model with the tools that people train with."""

import copy

import pytest
import torch
import transformers

from credit_numba.rowwise.runtime.op_impl import OpImpl
from credit_numba.transformers import lazy_logits, patch
from tests.support.fake_driver import fake  # noqa: F401
from tests.support.fake_torch import launches  # noqa: F401
from tests.support.ranks import run_ranks
from tests.transformers_integration.support import assert_near, assert_same_step, batch, build, twins


def train_and_evaluate(model, folder, **options):
    torch.manual_seed(1)
    rows = [{name: each[0] for name, each in batch(rows=1).items()} | {"unused": 0} for _ in range(8)]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        max_steps=2,
        optim="sgd",
        learning_rate=0.5,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=rows,
        compute_metrics=lambda found: {"size": float((found.predictions**2).mean())},
    )
    return trainer.train().training_loss, lambda: trainer.evaluate(rows)


def test_trainer_accumulates_and_evaluates(tmp_path, fused):
    pytest.importorskip("accelerate")
    stock, ours = twins(build())
    (expected, of_stock), (found, of_ours) = (train_and_evaluate(each, tmp_path) for each in (stock, ours))
    assert len(fused) == 4 and found == pytest.approx(expected, rel=1e-5)
    assert_near(ours.state_dict(), stock.state_dict())
    expected, found = of_stock(), of_ours()
    for name in ("eval_loss", "eval_size"):
        assert found[name] == pytest.approx(expected[name], rel=1e-4)


def test_mixed_precision_wrappers_compute_no_logits(monkeypatch, fused):
    utils = pytest.importorskip("accelerate.utils")
    monkeypatch.delattr(lazy_logits, "_logits")
    output = utils.convert_outputs_to_fp32(torch.autocast("cpu", torch.bfloat16)(twins(build())[1]))(
        **batch()
    )
    output.loss.backward()
    assert fused and output.logits.dtype == torch.float32


def test_accelerates_device_hooks(fused):
    hooks = pytest.importorskip("accelerate.hooks")
    stock = build()
    ours = copy.deepcopy(stock)
    hooks.add_hook_to_module(ours, hooks.AlignDevicesHook("cpu", io_same_device=True))
    patch(ours)
    assert_same_step(stock, ours, batch())
    assert fused


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    stock, ours = twins(build("qwen3").train())
    ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_same_step(stock, ours, batch() | {"use_cache": False})


@pytest.mark.parametrize("patched_first", [False, True])
@pytest.mark.parametrize("on_head", [False, True])
def test_lora(patched_first, on_head, fused):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(1)
        targets = ["q_proj", "gate_proj", "down_proj", *["lm_head"] * on_head]
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", target_modules=targets, modules_to_save=["norm"], init_lora_weights=False
        )
        return peft.get_peft_model(model, config)

    stock = build()
    ours = copy.deepcopy(stock)
    if patched_first:
        patch(ours)
    stock, ours = adapted(stock), adapted(ours)
    assert patch(ours).get("base_model.model") == (None if patched_first else "loss")
    assert_same_step(stock, ours, batch())
    assert len(fused) == (not on_head)


def test_compiling_the_model_or_its_layers(fused):
    stock, ours = twins(build("qwen3", num_hidden_layers=1, use_cache=False))
    whole, inputs = torch.compile(ours, fullgraph=True, backend="aot_eager"), batch()
    (expected := stock(**inputs)).loss.backward()
    (found := whole(**inputs)).loss.backward()
    assert_near(found.logits, expected.logits)
    assert_near(*[{name: each.grad for name, each in model.named_parameters()} for model in (ours, stock)])
    ours.model.layers[0].compile(fullgraph=True, backend="eager")
    assert_same_step(stock, ours, inputs)
    assert len(fused) == 1


def test_a_warm_step_launches_its_layers_from_the_cache(launches, monkeypatch):  # noqa: F811
    """The full path would set the pace of a small batch."""
    _, ours = twins(build("qwen3", transformers.AutoModel, num_hidden_layers=1))
    tokens, in_full, run = batch()["input_ids"], [], OpImpl.run
    monkeypatch.setattr(OpImpl, "run", lambda op, *given: in_full.append(op.name) or run(op, *given))
    for _ in range(3):
        in_full.clear()
        launches.clear()
        ours(tokens)[0].sum().backward()
    assert launches and not in_full


def test_ddp_and_fsdp2_on_two_ranks(tmp_path):
    assert all(
        "check_fsdp" in log for log in run_ranks("tests.transformers_integration.rank_checks", tmp_path)
    )
