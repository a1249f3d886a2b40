"""What is measured: the workloads and their shapes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    rows: int
    matrices_read: int
    matrices_written: int
    writes_int8: bool = False


WORKLOADS = {
    "layer_norm_backward": Workload(2048, matrices_read=2, matrices_written=1),
    "weighted_variance_backward": Workload(4096, matrices_read=3, matrices_written=1),
    "pearson_backward": Workload(4096, matrices_read=2, matrices_written=2),
    "softmax_logits_backward": Workload(4096, matrices_read=2, matrices_written=1),
    "lars_step": Workload(4096, matrices_read=3, matrices_written=2),
    "quantize_rows": Workload(4096, matrices_read=1, matrices_written=1, writes_int8=True),
}

ARGUMENTS = {
    "layer_norm_backward": ("matrix", "matrix", "per_column"),
    "weighted_variance_backward": ("matrix", "weights", "matrix"),
    "pearson_backward": ("matrix", "matrix", "per_row"),
    "softmax_logits_backward": ("matrix", "matrix"),
    "lars_step": ("matrix", "matrix", "matrix"),
    "quantize_rows": ("matrix",),
}

MAIN_WIDTHS = (4096, 8192, 16384, 32768, 65536)
MISALIGNED_WIDTHS = (50257, 65537)
HEADLINE_WIDTH = 65536
VERY_WIDE = 262144
ITEM_BYTES = {"float32": 4, "bfloat16": 2}


@dataclass(frozen=True)
class Point:
    workload: str
    width: int
    dtype: str = "float32"
    few_rows: int = 0  # in place of the workload's own number

    @property
    def rows(self) -> int:
        rows = self.few_rows or WORKLOADS[self.workload].rows
        return rows // 4 if self.width >= VERY_WIDE else rows

    @property
    def is_extra(self) -> bool:
        return self.dtype != "float32" or self.width not in MAIN_WIDTHS

    @property
    def least_bytes(self) -> int:
        """Each matrix read or written once. Vectors are left out, which can only lower a share."""
        workload, item_bytes = WORKLOADS[self.workload], ITEM_BYTES[self.dtype]
        read = workload.matrices_read * item_bytes
        written = workload.matrices_written * (1 if workload.writes_int8 else item_bytes)
        return self.rows * self.width * (read + written)

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.width}/{self.dtype}"


@dataclass(frozen=True)
class FirstCall:
    workload: str

    @property
    def name(self) -> str:
        return f"first-call/{self.workload}"


def argument_shape(kind: str, rows: int, width: int) -> tuple[int, ...]:
    return {"per_column": (width,), "per_row": (rows, 1)}.get(kind, (rows, width))


def points_at(*widths: int, dtype: str = "float32") -> list[Point]:
    return [Point(workload, width, dtype) for workload in WORKLOADS for width in widths]


MAIN_POINTS = points_at(*MAIN_WIDTHS)
EXTRA_POINTS = [
    *points_at(*MISALIGNED_WIDTHS),
    *points_at(HEADLINE_WIDTH, dtype="bfloat16"),
    *points_at(VERY_WIDE),
]
