"""The README's figures."""

from collections.abc import Mapping

from bench.harness.results import Results
from bench.report.rows import shares
from bench.report.tables import At, combined, points, span
from bench.report.training import LARGE
from bench.rows.points import MAIN_POINTS

_CORE_OPS = ("softmax", "cross_entropy", "rms_norm", "layer_norm")


def headlines(saved: Mapping[str, Results]) -> str:
    """A suite that has no saved results has no line."""
    ops, language, rows = saved["ops"], saved["language"], saved["rows"]
    median, cumsum = (At(language, f"{job}/2048x151936") for job in ("median", "cumsum"))
    sort = combined(min, (at.over("torch") for at in points(language, "sort/*")))
    one, many = (
        At(saved["sampling"], f"normal/sample-top-k-top-p/{n}").over("flashinfer*") for n in (1, 2048)
    )
    core = combined(min, (At(ops, name).share() for name, job in LARGE.items() if job.op in _CORE_OPS))
    loss, norm = At(ops, "cross_entropy/4096x128256", "wall_ms"), At(ops, "rms_norm/2048x1024", "wall_ms")
    mlp, attention, convolutions = (
        span(".2f", [at.over("torch") for at in points(saved["pipelines"], f"{op}/*")])
        for op in ("mlp", "attention_block", "conv_pair")
    )
    resnets, llamas, gpts = (
        [at.over("torch", "compile") for at in points(saved["networks"], f"{network}*")]
        for network in ("resnet", "llama", "gpt")
    )
    resnet, llama, gpt = span(".2f", resnets), span(".2f", llamas), combined(min, gpts)
    warm, first = At(saved["calls"], "warm").microseconds, At(saved["calls"], "first")

    def steps(rival: str, spec: str = ".2f×", figure: str = "ms") -> str:
        both = [At(saved["step"], f"{model}/16384", figure) for model in ("Llama-3.2-1B", "Qwen3-0.6B")]
        return " and ".join(
            format(at.over(rival) if figure == "ms" else at() / at(rival), spec) for at in both
        )

    memory = steps("torch", ".0%", "peak_bytes")
    lines = {
        "language": f"Written in NumPy, `median` runs at {median.over('torch'):.1f×} PyTorch, `sort` at "
        f"{sort:.1f×} at its slowest, and `cumsum` at {cumsum.share():.0%} of the bandwidth ceiling.",
        "sampling": f"Sampling with top-k and top-p runs at {one:.1f×} FlashInfer for one row of logits, and "
        f"{many:.1f×} for 2,048." * (one * many > 0),
        "ops": "In bfloat16 and under CUDA graph replay, softmax, cross-entropy, RMSNorm and LayerNorm of "
        f"large arrays run at {core:.0%} of the ceiling or more, the last three with their gradients. "
        f"Jensen-Shannon is {At(ops, 'jsd/4096x151936').over('compile*'):.1f×} torch.compile.\n- In an eager "
        f"loop, cross-entropy with its gradient is {loss.over('torch').of():.1f×} PyTorch and "
        f"{loss.over('quack'):.1f×} QuACK. Python's time can outweigh the GPU's: a small RMSNorm runs at "
        f"{norm.over('torch'):.2f×} PyTorch.",
        "step": "At 16,384 tokens, [patched](docs/transformers.md) models of the shapes of Llama-3.2-1B and "
        f"Qwen3-0.6B train {steps('torch', '.1f×')} as fast as stock, in {memory} "
        f"of the memory. That is {steps('liger*')} Liger's best, and {steps('compile')} torch.compile.",
        "rows": f"The CREDIT paper's six workloads run at {combined(min, shares(rows, MAIN_POINTS)):.1%} of "
        "the ceiling or more, with no autotuning.",
        "pipelines": f"The pipelined MLP runs at {mlp}× PyTorch, attention at {attention}×, and a pair of "
        f"convolutions at {convolutions}×." + _notes(saved["pipelines"]),
        "networks": f"[Converted](docs/networks.md), ResNet-34 runs at {resnet}× the better of eager PyTorch "
        f"and torch.compile, and Llama-3-8B's MLP at {llama}×. GPT-2 runs at {gpt:.2f}× at its slowest.",
        "calls": f"A warm softmax takes {warm('ours:softmax'):.1f} µs of host time (PyTorch "
        f"{warm('torch:softmax'):.1f}, QuACK {warm('quack:softmax'):.1f}), and a second process makes its "
        f"first call in {first('ours:softmax', 'cached_ms') / 1e3:.1f} s.",
    }
    lines = {suite: line for suite, line in lines.items() if line and saved[suite].points}
    cards = " and ".join(dict.fromkeys(str(saved[suite].card) for suite in lines))
    return "\n- ".join([f"On {cards}, with [methods and losses](docs/performance.md):\n", *lines.values()])


def _notes(results: Results) -> str:
    return "".join(f" {run.note}" for run in results.runs if run.note)
