"""Fine-tune a pretrained language model twice, stock and then patched, and compare the losses.

Both runs have the same weights, data and seed. It needs the `transformers` extra, and downloads the model.
With no GPU, try: --batch 2 --length 320 --steps 8
"""

import argparse
import gc
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from credit_numba.transformers import patch

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
MANUAL = sorted(Path(__file__).parent.parent.glob("docs/*.md"))


class Run(NamedTuple):
    losses: list[float]
    step_ms: float
    peak_gib: float | None


def make_batches(options: argparse.Namespace) -> torch.Tensor:
    """Windows of the text, from random starts."""
    text = "\n\n".join(path.read_text(encoding="utf-8") for path in options.text)
    tokens = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids)
    if len(tokens) < options.length:
        sys.exit(f"the text has {len(tokens)} tokens; pass more with --text, or a smaller --length")
    windows = tokens.unfold(0, options.length, 1)
    torch.manual_seed(0)
    return windows[torch.randint(len(windows), (options.steps, options.batch))].to(DEVICE)


def train(options: argparse.Namespace, batches: torch.Tensor, is_patched: bool) -> Run:
    gc.collect()  # or the previous run's model could count towards this run's memory
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(DEVICE).train()
    if is_patched:
        changes = Counter(patch(model).values())
        print("Patched:", ", ".join(f"{count} × {kind}" for kind, count in changes.items()))
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(1)  # for dropout
    losses, seconds = [], []
    for tokens in batches:
        started = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the GPU to finish the step
        seconds.append(time.perf_counter() - started)
    peak_gib = torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else None
    return Run(losses, 1e3 * statistics.median(seconds), peak_gib)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    add("--text", type=Path, nargs="+", default=MANUAL, metavar="FILE", help="default: this project's manual")
    for name, default in {"batch": 8, "length": 1024, "steps": 40, "learning-rate": 1e-4}.items():
        add(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    add("--tolerance", type=float, default=0.05, help="most that the losses may differ")
    options = parser.parse_args(argv)

    batches = make_batches(options)
    stock, ours = train(options, batches, is_patched=False), train(options, batches, is_patched=True)
    # torch's max keeps a NaN, which then fails the comparison.
    difference = (torch.tensor(stock.losses) - torch.tensor(ours.losses)).abs().max().item()

    print("step    stock  patched")
    for step in reversed(range(options.steps - 1, -1, -max(1, options.steps // 15))):
        print(f"{step + 1:4} {stock.losses[step]:8.4f} {ours.losses[step]:8.4f}")
    for name, run in (("stock", stock), ("patched", ours)):
        memory = f", peak memory {run.peak_gib:.2f} GiB" if run.peak_gib else ""
        print(f"{name}: median step {run.step_ms:.1f} ms{memory}")
    agree = difference <= options.tolerance
    print(f"The curves {'agree' if agree else 'DISAGREE'}: their largest difference is {difference:.2g}.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
