"""The fused head: its labels, its logits, and the heads that it must leave whole."""

import copy
import pickle

import pytest
import torch

import credit_numba as credit
from credit_numba import ops
from credit_numba.transformers import lazy_logits, patch
from tests.transformers_integration.support import (
    VOCABULARY,
    WIDTH,
    assert_near,
    assert_same_step,
    batch,
    build,
    twins,
)


@pytest.mark.parametrize("length", [4, 12])
def test_labels_and_their_options(length, fused):
    stock, ours = twins(build())
    inputs = batch(length=length)
    shifted = batch(length=length)["labels"]
    for options in (
        {"num_items_in_batch": 37},
        {"num_items_in_batch": torch.tensor(37), "shift_labels": shifted},
        {"labels": inputs["input_ids"], "ignore_index": int(inputs["input_ids"][0, 2])},
        {"logits_to_keep": 3, "shift_labels": shifted[:, -3:].contiguous()},
        {"logits_to_keep": torch.tensor([0, 2]), "shift_labels": shifted[:, :2].contiguous()},
    ):
        expected, found = assert_same_step(stock, ours, inputs | options)
        assert_near(found.logits, expected.logits)
    assert len(fused) == (5 if 2 * length > WIDTH else 0)
    with pytest.raises(credit.CreditError, match=r"labels has shape .* each of the \(2, 1\) positions"):
        ours(**inputs, logits_to_keep=1)


@pytest.mark.parametrize("length", [4, 12])
def test_shifted_labels_alone_give_a_loss_in_eval_mode(length):
    stock, ours = twins(build().eval())
    tokens, labels = batch(length=length).values()
    with torch.inference_mode():
        found, expected = ours(tokens, shift_labels=labels), stock(tokens, labels=labels, shift_labels=labels)
    assert_near(found.loss, expected.loss)
    assert_near(found.logits, expected.logits)
    assert ours(tokens).loss is None


def test_positional_labels_and_tuples(fused):
    stock, ours = twins(build(use_cache=False))
    tokens, labels = batch().values()
    expected = stock(tokens, labels=labels)
    loss, logits = ours(tokens, None, None, None, None, labels, return_dict=False)
    assert len(fused) == 1
    assert_near(loss, expected.loss)
    assert_near(logits, expected.logits)
    assert_near(ours(tokens, *[None] * 5, shift_labels=labels).loss, ours(tokens, shift_labels=labels).loss)


def test_tied_resized_biased_and_frozen_heads(fused):
    stock, ours = twins(build(tie_word_embeddings=True))
    for model in (stock, ours):
        torch.manual_seed(1)
        model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
        assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_step(stock, ours, batch())
    stock.lm_head = torch.nn.Linear(WIDTH, VOCABULARY + 3)
    stock.lm_head.weight.requires_grad_(False)
    ours.lm_head = copy.deepcopy(stock.lm_head)
    assert_same_step(stock, ours, batch(), lambda output: output.loss + output.logits.square().mean())
    assert len(fused) == 2


class Quantised(torch.nn.Linear):
    def forward(self, x):
        return x @ (self.weight + (self.weight.mul(4).round() / 4 - self.weight).detach()).T


@pytest.mark.parametrize(
    "change",
    [
        lambda head: head.register_forward_hook(lambda module, given, y: y / 2),
        lambda head: head.register_forward_pre_hook(lambda module, given: given[0] / 2),
        lambda head: head.register_full_backward_hook(lambda module, given, _: (given[0] / 2,)),
        lambda head: setattr(head, "__class__", Quantised),
        lambda head: setattr(head, "forward", lambda x: x @ head.weight.T / 2),
        torch.nn.utils.parametrizations.weight_norm,
    ],
    ids=["hook", "pre-hook", "backward hook", "subclass", "forward", "parametrised"],
)
def test_a_head_that_is_not_a_bare_linear_layer_is_called(change, fused):
    models = twins(build())
    for model in models:
        change(model.lm_head)
    assert_same_step(*models, batch())
    assert not fused


def test_a_change_to_every_linear_layer_is_followed(monkeypatch, fused):
    class Halving(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return result / 2 if function is torch.nn.functional.linear else result

    first, second, inputs = twins(build()), twins(build()), batch()
    with Halving():
        assert_same_step(*first, inputs)
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: x @ self.weight.T / 2)
    assert_same_step(*second, inputs)
    assert not fused


def test_a_users_own_loss_is_kept():
    def own(logits, **_):
        return logits.square().mean()

    stock, ours = twins(build())
    stock.loss_function = ours.loss_function = own
    assert_same_step(stock, ours, batch())
    assert "loss" not in patch(stock).values() and stock.loss_function is own


def test_logits_are_computed_once_when_read_and_predate_the_optimisers_step(monkeypatch):
    computed, real = [], lazy_logits._logits
    monkeypatch.setattr(lazy_logits, "_logits", lambda *given: computed.append(1) or real(*given))
    stock, ours = twins(build("gemma2").bfloat16())
    expected, found = stock(**(inputs := batch())), ours(**inputs)
    found.loss.backward()
    ours.lm_head.weight.data.zero_()
    widened = found.logits.detach().float()
    assert widened.shape == (2, 12, VOCABULARY) and not computed
    assert_near(found.logits, expected.logits, 1e-2)
    assert_near(found["logits"][0], expected.logits[0], 1e-2)
    assert len(computed) == 1
    assert torch.equal(widened, found.logits.float())


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda ctx, x: 2 * x)


def changed_in_place(logits):
    logits = logits.float()
    logits[:, 0] = 0
    return logits.div_(3).square().mean()


@pytest.mark.parametrize(
    "use",
    [
        lambda logits: logits[:, :-1].logsumexp(-1).mean(),
        lambda logits: torch.cat([logits, logits]).double().square().mean().float(),
        lambda logits: logits.double().square().mean().float(),
        lambda logits: Doubled.apply(logits).square().mean(),
        lambda logits: ops.softmax(logits).square().sum(),
        changed_in_place,
        lambda logits: torch.compile(lambda x: x.sin().mean(), backend="aot_eager")(logits),
    ],
    ids=["view", "list", "cast", "Function", "op", "in place", "compiled"],
)
def test_a_loss_on_the_logits_has_its_gradient(use):
    assert_same_step(*twins(build()), batch(), lambda output: output.loss + use(output.logits))


def test_logits_leave_pytorch():
    stock, ours = twins(build())
    inputs = batch()
    expected = stock(**inputs).logits.detach()
    for export in (
        lambda logits: logits.cpu().numpy(),
        lambda logits: logits.tolist(),
        lambda logits: pickle.loads(pickle.dumps(logits)),
        copy.deepcopy,
        torch.from_dlpack,
    ):
        assert_near(torch.as_tensor(export(ours(**inputs).logits.detach())), expected)
    with pytest.raises(credit.CreditError, match="cannot change the shape"):
        ours(**inputs).logits.transpose_(0, 1)
    assert repr(ours(**inputs).logits).startswith("tensor([[[")


def test_logits_can_be_read_in_inference_mode():
    stock, ours = twins(build())
    expected, found = stock(**(inputs := batch())).logits, ours(**inputs).logits
    with torch.inference_mode():
        assert_near(found.detach().view(found.shape), expected)


def test_what_the_logits_would_miss_is_refused():
    stock, ours = twins(build())
    logits = ours(**(inputs := batch())).logits
    for use in (lambda: logits.retain_grad(), lambda: logits.register_hook(print)):
        with pytest.raises(credit.CreditError, match="call the model without labels"):
            use()
    with pytest.raises(credit.CreditError, match="cannot be given other data"):
        logits.data = torch.zeros(logits.shape)
    expected, logits = stock(**inputs), ours(inputs["input_ids"]).logits
    loss = ours.loss_function(logits, inputs["labels"], VOCABULARY)
    assert_near(*torch.autograd.grad(loss, logits), *torch.autograd.grad(expected.loss, expected.logits))
