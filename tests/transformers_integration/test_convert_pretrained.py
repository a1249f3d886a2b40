"""Converted models in half precision, against the stock ones in float32. They are downloaded by name."""

import pytest
import torch
import transformers

from credit_numba.ops.pipelined import host
from credit_numba.torch import convert


def pretrained(kind, name):
    try:
        return kind.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


def before_and_after(model, inputs, monkeypatch):
    """The logits of each, and the names of the changed modules. Each of those must have run its op."""
    calls, evaluate = [], host.evaluate
    monkeypatch.setattr(host, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    monkeypatch.setattr("credit_numba.ops.pipelined.call.select_backend", lambda named: None)
    with torch.inference_mode():
        expected, changed = model(inputs).logits, convert(model)
        found = model.half()(inputs.half() if inputs.is_floating_point() else inputs).logits
    assert len(calls) == len(changed)
    return expected, found.float(), list(changed)


def test_resnet_18(monkeypatch):
    model = pretrained(transformers.AutoModelForImageClassification, "microsoft/resnet-18")
    images = torch.nn.functional.interpolate(2 * torch.randn(4, 3, 6, 8), size=(48, 64), mode="bicubic")
    expected, found, changed = before_and_after(model, images, monkeypatch)
    blocks = [(0, 0), (0, 1), (1, 1), (2, 1), (3, 1)]
    assert changed == [f"resnet.encoder.stages.{stage}.layers.{layer}" for stage, layer in blocks]
    assert torch.equal(found.argmax(-1), expected.argmax(-1))
    torch.testing.assert_close(found, expected, rtol=0, atol=0.1)


def test_distilgpt2(monkeypatch):
    model = pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    tokenizer = pretrained(transformers.AutoTokenizer, "distilbert/distilgpt2")
    tokens = tokenizer("The Statue of Liberty stands in New York", return_tensors="pt").input_ids
    expected, found, changed = before_and_after(model, tokens, monkeypatch)
    assert changed == [f"transformer.h.{layer}.mlp" for layer in range(6)]
    assert torch.equal(found.argmax(-1), expected.argmax(-1))
    torch.testing.assert_close(found.softmax(-1), expected.softmax(-1), rtol=0, atol=0.02)
