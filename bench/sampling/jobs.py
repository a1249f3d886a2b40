"""What can be measured: each filter, on each kind of logits, at each batch size."""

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
    width: int = _VOCABULARY
    dtype: str = "float32"


USUAL, MODEL = "normal", "model"
# The rows on which a sample of the row says little about its largest elements.
HARD = ("constant", "sorted", "masked", "tied")
KINDS = {
    USUAL: Kind(),
    "bf16": Kind(dtype="bfloat16"),
    "narrow": Kind(32_000),
    "wide": Kind(262_144),
    MODEL: Kind(),
    **dict.fromkeys(HARD, Kind()),
}


class Job(NamedTuple):
    title: str
    kind: str
    rows: int
    width: int

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.title}/{self.rows}"

    @property
    def work(self) -> Work:
        return WORK[self.title]._replace(top_k=min(WORK[self.title].top_k, self.width))

    @property
    def least_bytes(self) -> int:
        item = 2 if KINDS[self.kind].dtype == "bfloat16" else 4
        written = {"sample": 8, "topk": self.work.top_k * (8 + item), "filter_logits": self.width * item}
        return self.rows * (self.width * item + written[self.work.op])
