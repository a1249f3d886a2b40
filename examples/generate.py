"""Finish a sentence without the letter e, with a pretrained model and a sampler that is one kernel.

The sampler applies a repetition penalty and a grammar's bitmask, and then draws under top-p.
It needs the `transformers` extra, and downloads the model.
"""

import argparse
import re
import sys
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import credit_numba as credit
from credit_numba import ops
from credit_numba.transformers import SamplingLogitsProcessor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@credit.rowwise
def sampler(
    logits: Any,
    is_seen: Any,
    bitmask: Any,
    penalty: float,
    temperature: float,
    top_p: float,
    seed: int,
    offset: int,
) -> Any:
    penalised = np.where(logits > 0, logits / penalty, logits * penalty)
    logits = np.where(is_seen, penalised, logits)
    token = credit.columns(logits)
    is_allowed = (bitmask[token // 32] >> (token % 32)) & 1
    logits = np.where(is_allowed, logits, -np.inf)
    return ops.sample(logits, temperature, top_p=top_p, seed=seed, offset=offset)


def packed(is_allowed: np.ndarray) -> np.ndarray:
    """Token t is bit t % 32 of word t // 32, which is how grammar engines hand over their masks."""
    return np.packbits(np.pad(is_allowed, (0, -len(is_allowed) % 32)), bitorder="little").view(np.int32)


class Lipogram(SamplingLogitsProcessor):
    """The grammar has two states. Words and commas come until a full stop, and then only the text's end."""

    def __init__(self, tokenizer: Any, width: int, options: argparse.Namespace) -> None:
        super().__init__(seed=options.seed)
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        texts += [""] * (width - len(texts))  # a model's head may be padded
        in_sentence = np.array([bool(re.fullmatch(r" ?[A-DF-Za-df-z]+|[,.]", text)) for text in texts])
        at_end = np.arange(width) == tokenizer.eos_token_id
        self.bitmasks = torch.tensor(np.stack([packed(in_sentence), packed(at_end)]), device=DEVICE)
        self.state_after = torch.tensor([int(text == ".") for text in texts], device=DEVICE)
        self.numbers = options.penalty, options.temperature, options.top_p

    def draw(self, input_ids: torch.Tensor, scores: torch.Tensor, seed: int, offset: int) -> torch.Tensor:
        is_seen = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, input_ids, True)
        bitmask = self.bitmasks[self.state_after[input_ids[:, -1]]]
        return sampler(scores, is_seen, bitmask, *self.numbers, seed, offset)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--prompt", default="On a cold night in a small town, a young fox", help="default: %(default)s")
    numbers = {"samples": 4, "tokens": 40, "penalty": 1.3, "temperature": 0.7, "top-p": 0.9, "seed": 0}
    for name, default in numbers.items():
        add(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    options = parser.parse_args(argv)

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(DEVICE)
    written = model.generate(
        **tokenizer([options.prompt] * options.samples, return_tensors="pt").to(DEVICE),
        logits_processor=[Lipogram(tokenizer, model.config.vocab_size, options)],
        do_sample=False,  # the processor has drawn already
        max_new_tokens=options.tokens,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.eos_token_id,
    )
    print(*tokenizer.batch_decode(written, skip_special_tokens=True), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
