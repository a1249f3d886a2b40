"""What is measured: the workloads and their shapes."""

from typing import NamedTuple


class Workload(NamedTuple):
    arguments: tuple[str, ...]
    matrices_written: int
    rows_held: int  # by a Triton kernel that keeps them in registers across its reductions
    rows: int = 4096


WORKLOADS = {
    "layer_norm_backward": Workload(("matrix", "matrix", "per_column"), 1, 2, rows=2048),
    "weighted_variance_backward": Workload(("matrix", "weights", "matrix"), 1, 3),
    "pearson_backward": Workload(("matrix", "matrix", "per_row"), 2, 2),
    "softmax_logits_backward": Workload(("matrix", "matrix"), 1, 2),
    "lars_step": Workload(("matrix", "matrix", "matrix"), 2, 2),
    "quantize_rows": Workload(("matrix",), 1, 1),
}
MAIN_WIDTHS = (4096, 8192, 16384, 32768, 65536)
HEADLINE_WIDTH = 65536
VERY_WIDE = 262144
ITEM_BYTES = {"float32": 4, "bfloat16": 2}


class Point(NamedTuple):
    workload: str
    width: int
    dtype: str = "float32"
    few_rows: int = 0  # in place of the workload's own number

    @property
    def rows(self) -> int:
        rows = self.few_rows or WORKLOADS[self.workload].rows
        return rows // 4 if self.width >= VERY_WIDE else rows

    @property
    def writes_int8(self) -> bool:
        return self.workload == "quantize_rows"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [argument_shape(kind, self.rows, self.width) for kind in WORKLOADS[self.workload].arguments]

    @property
    def is_extra(self) -> bool:
        return self.dtype != "float32" or self.width not in MAIN_WIDTHS

    @property
    def least_bytes(self) -> int:
        """Each matrix read or written once. Vectors are left out, which can only lower a share."""
        workload, item_bytes = WORKLOADS[self.workload], ITEM_BYTES[self.dtype]
        read = item_bytes * sum(not kind.startswith("per_") for kind in workload.arguments)
        written = workload.matrices_written * (1 if self.writes_int8 else item_bytes)
        return self.rows * self.width * (read + written)

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.width}/{self.dtype}"


class FirstCall(NamedTuple):
    workload: str

    @property
    def name(self) -> str:
        return f"first-call/{self.workload}"


def argument_shape(kind: str, rows: int, width: int) -> tuple[int, ...]:
    return {"per_column": (width,), "per_row": (rows, 1)}.get(kind, (rows, width))


def points_at(*widths: int, dtype: str = "float32") -> list[Point]:
    return [Point(workload, width, dtype) for workload in WORKLOADS for width in widths]


MAIN_POINTS = points_at(*MAIN_WIDTHS)
EXTRA_POINTS = points_at(50257, 65537) + points_at(HEADLINE_WIDTH, dtype="bfloat16") + points_at(VERY_WIDE)
