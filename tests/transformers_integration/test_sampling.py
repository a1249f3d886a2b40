"""The logits processor, beside transformers' own warpers and inside `generate`."""

import pytest
import torch
import transformers
from scipy import stats

import credit_numba as credit
from credit_numba import ops
from credit_numba.transformers import SamplingLogitsProcessor
from tests.transformers_integration.support import build

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}
FILTERS = [
    {"temperature": 1.5},
    {"top_k": 7},
    {"top_p": 0.8},
    {"min_p": 0.1},
    {"temperature": 1.3, "top_k": 20, "top_p": 0.9, "min_p": 0.15},
]
PROMPTS = torch.tensor([[1, 5, 9], [1, 7, 3]])


def warped(scores, filters):
    return transformers.LogitsProcessorList(WARPERS[name](filters[name]) for name in filters)(None, scores)


def written(model, *processors, prompts=PROMPTS, **options):
    options = {
        "max_new_tokens": 8,
        "eos_token_id": None,
        "attention_mask": torch.ones_like(prompts),
    } | options
    return model.generate(prompts, logits_processor=list(processors), **options).tolist()


@pytest.fixture
def model():
    return build().eval()


@pytest.mark.parametrize("filters", FILTERS, ids=" ".join)
def test_filters_and_draws_are_those_of_the_warpers(filters):
    scores, draws = 2 * torch.randn(16, 200), 4000
    torch.testing.assert_close(ops.filter_logits(scores, **filters), warped(scores, filters))
    row = torch.randn(1, 40)
    only = SamplingLogitsProcessor(**filters)(PROMPTS, row.expand(draws, -1))
    counts, expected = only.exp().sum(0), draws * warped(row.double(), filters)[0].softmax(0)
    assert counts.sum() == counts[expected > 0].sum() == draws
    assert stats.chisquare(counts[expected > 0].double(), expected[expected > 0]).pvalue > 1e-3


def test_what_generate_adds_changes_nothing(model):
    processor = SamplingLogitsProcessor(3.0, top_p=0.99, seed=5)
    expected = written(model, processor, do_sample=False)
    assert expected != written(model, do_sample=False)
    assert written(model, processor, do_sample=True) == expected
    assert written(model, processor, do_sample=True, top_k=2, temperature=0.3, top_p=0.5) == expected
    assert written(model, processor, prompts=PROMPTS[:1], prompt_lookup_num_tokens=3) == expected[:1]


def test_the_default_top_k_of_generate_does_not_apply():
    model, prompts = build(vocab_size=400).eval(), PROMPTS[:1].expand(2000, -1)
    texts = written(model, SamplingLogitsProcessor(10.0), prompts=prompts, do_sample=True, max_new_tokens=1)
    assert len({text[-1] for text in texts}) > 300


def test_it_comes_after_the_penalties_of_generate(model):
    penalty = {"repetition_penalty": 5.0, "suppress_tokens": [written(model)[0][3]]}
    assert (
        written(model, SamplingLogitsProcessor(0), **penalty) == written(model, **penalty) != written(model)
    )


def test_with_no_seed_it_follows_pytorchs(model):
    processor, texts = SamplingLogitsProcessor(), []
    for _ in range(2):
        torch.manual_seed(3)
        texts += [written(model, processor), written(model, processor)]
    assert texts[0] == texts[2] != texts[1] == texts[3]


def test_each_row_has_its_own_options(model):
    both = written(model, SamplingLogitsProcessor([0.0, 2.0], top_k=[1, 0], seed=[8, 9]))
    assert both[0] == written(model)[0]
    assert both[1:] == written(model, SamplingLogitsProcessor(2.0, seed=9), prompts=PROMPTS[1:])


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_a_row_with_no_token_fails(value):
    with pytest.raises(credit.CreditError, match="no token can be drawn"):
        SamplingLogitsProcessor()(PROMPTS, torch.tensor([[0.0, 1.0], [value, value]]))


@pytest.mark.gpu
def test_on_a_gpu(model):
    processor = SamplingLogitsProcessor([0.0, 2.0], top_k=20, top_p=0.9, seed=[8, 9])
    model, prompts = model.cuda(), PROMPTS.cuda()
    texts = written(model, processor, prompts=prompts, do_sample=True)
    assert texts == written(model, processor, prompts=prompts)
    greedy = written(model, prompts=prompts)
    assert texts[0] == greedy[0] and texts[1] != greedy[1]
