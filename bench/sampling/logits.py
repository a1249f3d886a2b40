"""The inputs."""

from pathlib import Path

import numpy as np
import torch

from bench.sampling.jobs import KINDS, MODEL, Job

_MODEL_ROWS = 128
_TEXT = Path(__file__).parent.parent.parent / "README.md"


def zeros(job: Job, device: str) -> torch.Tensor:
    return torch.zeros(job.rows, job.width, dtype=getattr(torch, KINDS[job.kind].dtype), device=device)


def logits_of(job: Job, device: str, model_logits: Path) -> torch.Tensor:
    torch.manual_seed(0)
    x = zeros(job, device)
    if job.kind == MODEL:
        saved = torch.from_numpy(np.load(model_logits)).to(x)
        return saved[torch.arange(job.rows, device=device) % len(saved)]
    if job.kind == "constant":
        return x
    if job.kind == "tied":
        return x.random_(16).mul_(torch.finfo(x.dtype).eps).add_(1)
    x.normal_(std=3)
    if job.kind == "masked":
        is_masked = torch.rand_like(x) > 1e-3
        is_masked[:, -1] = False  # so that every row has a token
        x.masked_fill_(is_masked, -torch.inf)
    return x.sort().values if job.kind == "sorted" else x


def save_model_logits(name: str, path: Path) -> None:
    """What a pretrained model predicts along the start of the README, last position first."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(name)(_TEXT.read_text(encoding="utf-8"), verbose=False).input_ids
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([tokens[:_MODEL_ROWS]])).logits[0].flip(0)
    with path.open("wb") as file:
        np.save(file, logits.numpy())
