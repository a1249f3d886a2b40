"""What a pipelined op computes, the ways to run it, and the pipeline for each."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from credit_numba import sync
from credit_numba.kernel.limits import Limits
from credit_numba.matmul.attention import QUERIES, SLICES
from credit_numba.matmul.attention_stage import AttentionStage, Heads
from credit_numba.matmul.stage import Input, MatmulStage, Shape
from credit_numba.matmul.variant import Awaits, Epilogue, Tiling
from credit_numba.sync.orders import Order
from credit_numba.sync.policies import Policy
from credit_numba.sync.stage import AnyStage

# What a stage waits for. Under "dependent" it is the whole of the last, but it may set up meanwhile.
Link = Literal["stream", "dependent", "row", "tile"]
STATISTICS = ("weight", "mean", "variance")  # a batch norm's arrays, besides its bias


class Workload(NamedTuple):
    first: Shape
    second: Shape
    epilogues: tuple[Epilogue, Epilogue] = (Epilogue(), Epilogue())
    heads: Heads | None = None

    def extras(self, product: int) -> tuple[str, ...]:
        """The optional arrays of product 1 or 2, in the order in which its stage takes them."""
        shape, epilogue = (self.first, self.second)[product - 1], self.epilogues[product - 1]
        is_present = {
            "w_up": shape.is_gated,
            "residual": epilogue.has_residual,
            f"bias{product}": epilogue.has_bias,
            **{f"{name}{product}": epilogue.norm_eps is not None for name in STATISTICS},
        }
        return tuple([name for name, present in is_present.items() if present])

    @property
    def operands(self) -> tuple[str, ...]:
        """The arrays that the caller gives."""
        return "x", "w1", "w2", *self.extras(1), *self.extras(2)


class Choice(NamedTuple):
    first: Tiling
    second: Tiling
    band: int  # the rows that a stage takes together, column by column
    link: Link
    loads_weights_first: bool = True

    def band_height(self, tile_rows: int) -> int:
        return -(-self.band // tile_rows)


class Stages(NamedTuple):
    first: MatmulStage
    middle: AttentionStage | None
    second: MatmulStage
    dependencies: list[sync.Dependency]

    @property
    def in_order(self) -> list[AnyStage]:
        return [stage for stage in self[:3] if isinstance(stage, AnyStage)]


@dataclass(frozen=True)
class _Conv2DRows(sync.Conv2D):
    """`Row`, with the halo."""

    def __call__(self, row: int, column: int, rows: int, columns: int) -> tuple[int, int]:
        return row, columns


def _with_slices_together(order: Order) -> Order:
    def reordered(position: int, rows: int, columns: int) -> tuple[int, int]:
        row, column = order(position, rows, columns)
        return row, sync.strided(SLICES)(column, 1, columns)[1]

    return reordered


def _longest_first(height: int) -> Order:
    """Later rows have more keys, so each band goes from its last row up."""

    def order(position: int, rows: int, columns: int) -> tuple[int, int]:
        row, column = divmod(position, columns)
        top = row - row % height
        return min(top + height, rows) - 1 - (row - top), column

    return order


def stages_of(workload: Workload, choice: Choice, limits: Limits) -> Stages:
    """The arrays are the operands and y, with h and perhaps `attended` between, and each product's sums."""
    (first_shape, second_shape, epilogues, heads), by_row = workload, choice.link == "row"
    awaits: Awaits = "tiles" if choice.link in ("row", "tile") else "kernel" if limits.has_clusters else None

    def tiles_of(shape: Shape, rows: int, columns: int) -> Input:
        return Input(awaits, rows, shape.result_columns if by_row else columns, choice.loads_weights_first)

    plain: Policy = sync.Row() if by_row else sync.Tile()
    policy, order = plain, sync.grouped(choice.band_height(choice.first.rows))
    is_strided = (
        heads is not None and choice.link == "tile" and second_shape.channels % choice.first.columns == 0
    )
    if is_strided:
        policy, order = sync.Strided(SLICES), _with_slices_together(order)
    elif first_shape.image:
        policy = (_Conv2DRows if by_row else sync.Conv2D)(*first_shape.image, choice.first.rows)
    arguments = ("x", "w1", "h", "sums1", *workload.extras(1))
    first = MatmulStage("first product", arguments, first_shape, choice.first, order, epilogues[0])
    columns = choice.first.columns // 2 if first_shape.is_gated else choice.first.columns
    source, middle = tiles_of(first_shape, choice.first.rows, columns), None
    if heads is not None:
        order = _longest_first(choice.band_height(QUERIES) if awaits == "tiles" else first_shape.m)
        middle = AttentionStage(("h", "attended"), first_shape.m, heads, order, source, is_strided or by_row)
        source = tiles_of(first_shape, QUERIES, heads.size)
    arguments, order = (
        ("attended" if middle else "h", "w2", "y", "sums2", *workload.extras(2)),
        sync.grouped(choice.band_height(choice.second.rows)),
    )
    second = MatmulStage(
        "second product", arguments, second_shape, choice.second, order, epilogues[1], source
    )
    dependencies = [sync.Dependency(first, "h", middle or second, policy)]
    if middle:
        dependencies.append(sync.Dependency(middle, "attended", second, plain))
    return Stages(first, middle, second, dependencies if awaits == "tiles" else [])
