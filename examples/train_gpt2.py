"""Train a small GPT-2 twice, with PyTorch's LayerNorm and loss and then with ours, and compare.

Both runs have the same weights and data. Needs `torch` and `transformers`, and downloads nothing.
With no GPU, try: --vocabulary 200 --width 32 --layers 1 --batch 2 --length 16 --steps 10
"""

import argparse
import gc
import json
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import credit_numba.torch as credit_nn

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SIZES = {"vocabulary": 128_256, "width": 512, "layers": 4, "batch": 16, "length": 1024, "steps": 60}


@dataclass
class Run:
    losses: list[float]
    step_ms: float
    peak_gib: float | None


def swap_layer_norms(model: torch.nn.Module) -> None:
    for name, stock in list(model.named_modules()):
        if isinstance(stock, torch.nn.LayerNorm):
            ours = credit_nn.LayerNorm(stock.normalized_shape, stock.eps, device=stock.weight.device)
            ours.load_state_dict(stock.state_dict())
            model.set_submodule(name, ours)


def build_model(options: argparse.Namespace) -> torch.nn.Module:
    config = GPT2Config(
        vocab_size=options.vocabulary,
        n_positions=options.length,
        n_embd=options.width,
        n_layer=options.layers,
        n_head=max(1, options.width // 64),
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return GPT2LMHeadModel(config).eval()  # no dropout


def make_batches(options: argparse.Namespace) -> torch.Tensor:
    """Text that recites one cycle of 64 words from a random start, with a tenth of the words wrong."""
    torch.manual_seed(1)
    words = torch.randint(options.vocabulary, (64,))
    places = torch.randint(len(words), (options.steps, options.batch, 1)) + torch.arange(options.length + 1)
    places = torch.where(torch.rand(places.shape) < 0.1, torch.randint_like(places, len(words)), places)
    return words[places % len(words)].to(DEVICE)


def train(options: argparse.Namespace, with_ours: bool) -> Run:
    gc.collect()  # or the previous run's model could count towards this run's memory
    model = build_model(options)
    criterion = credit_nn.CrossEntropyLoss() if with_ours else torch.nn.CrossEntropyLoss()
    if with_ours:
        swap_layer_norms(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=ON_GPU)
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    losses, seconds = [], []
    for tokens in make_batches(options):
        started = time.perf_counter()
        # Shifting the tokens spares the copy that shifting the logits would need.
        inputs, targets = tokens[:, :-1], tokens[:, 1:]
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = criterion(model(inputs).logits.flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the GPU to finish the step
        seconds.append(time.perf_counter() - started)
    peak_gib = torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else None
    return Run(losses, 1e3 * statistics.median(seconds), peak_gib)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in SIZES.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--tolerance", type=float, default=0.05, help="most that the losses may differ")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save both runs")
    options = parser.parse_args(argv)

    stock, ours = train(options, with_ours=False), train(options, with_ours=True)
    # torch's max keeps a NaN, which then fails the comparison.
    difference = (torch.tensor(stock.losses) - torch.tensor(ours.losses)).abs().max().item()

    print("step  PyTorch     ours")
    for step in reversed(range(options.steps - 1, -1, -max(1, options.steps // 15))):
        print(f"{step + 1:4} {stock.losses[step]:8.4f} {ours.losses[step]:8.4f}")
    for name, run in (("PyTorch", stock), ("ours", ours)):
        memory = f", peak memory {run.peak_gib:.2f} GiB" if run.peak_gib else ""
        print(f"{name}: median step {run.step_ms:.1f} ms{memory}")
    agree = difference <= options.tolerance
    print(f"The curves {'agree' if agree else 'DISAGREE'}: their largest difference is {difference:.2g}.")
    if options.json:
        sizes = {name: getattr(options, name) for name in SIZES}
        runs = {"pytorch": asdict(stock), "ours": asdict(ours), "largest_difference": difference}
        options.json.write_text(json.dumps(sizes | runs, indent=1) + "\n")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
