"""What can be measured: each filter, on each kind of logits, at each batch size."""

from pathlib import Path
from typing import NamedTuple

ROWS = (1, 32, 256, 2048)
_VOCABULARY = 151_936


class Work(NamedTuple):
    op: str
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


WORK = {
    "sample-top-k-top-p": Work("sample", top_k=50, top_p=0.9),
    "sample-top-p": Work("sample", top_p=0.9),
    "sample-min-p": Work("sample", min_p=0.05),
    "sample": Work("sample"),
    "filter-50": Work("filter_logits", 50),
    "topk-64": Work("topk", 64),
    "topk-2048": Work("topk", 2048),
}


class Kind(NamedTuple):
    described: str
    width: int = _VOCABULARY
    dtype: str = "float32"


USUAL, MODEL = "normal", "model"
# The rows on which a sample of the row says little about its largest elements.
HARD = {
    "constant": Kind("all equal"),
    "sorted": Kind("normal values times 3, rising"),
    "masked": Kind("-inf, but for one normal value in 1,000"),
    "tied": Kind("1, plus 0 to 15 units in the last place"),
}
KINDS = {
    USUAL: Kind("normal values times 3"),
    "bf16": Kind("normal values times 3", dtype="bfloat16"),
    "narrow": Kind("normal values times 3", 32_000),
    "wide": Kind("normal values times 3", 262_144),
    MODEL: Kind("a language model's"),
    **HARD,
}
# Each contender's library.
CONTENDERS = {
    "ours": "credit_numba",
    "torch": "torch",
    "flashinfer": "flashinfer",
    "cake": "flashinfer",
    "sglang": "sglang",
    "deepselect": "sglang",
}


class Job(NamedTuple):
    name: str
    kind: str
    rows: int
    width: int
    contenders: tuple[str, ...]
    device: str
    model_logits: Path | None

    @property
    def work(self) -> Work:
        return WORK[self.name]._replace(top_k=min(WORK[self.name].top_k, self.width))
