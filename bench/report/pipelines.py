"""cuSync's workloads."""

from bench.harness.results import Results
from bench.report.tables import Row, microseconds, over, shape, shown, span, speed, table

OPS = {"mlp": "MLP", "attention_block": "Attention block", "conv_pair": "Convolutions"}
_TOKENS = (1, 64, 128, 256, 512, 1024, 2048)
_BATCHES = {"mlp": _TOKENS, "attention_block": _TOKENS, "conv_pair": (1, 16, 32)}
_LINKS = ("dependent", "row", "tile")
_TILES = ("best", "fixed")
_GAIN = "{:.2f}"


def gain(results: Results, point: str, contender: str, baseline: str) -> float:
    return speed(results.at(point, contender), results.at(point, baseline))


def batches(results: Results) -> str:
    def gains(point: str, tiles: str) -> str:
        found = [shown(_GAIN, gain(results, point, f"{tiles}:{link}", f"{tiles}:stream")) for link in _LINKS]
        return " / ".join(found) * any(found)

    def row(point: str) -> Row:
        op, *sizes = point.split("/")
        return {
            "Op": OPS[op],
            "Batch": " of ".join(map(shape, reversed(sizes))),
            "PyTorch, µs": microseconds(results.at(point, "torch")),
            "Stream order, µs": microseconds(results.at(point, "best:stream")),
            "auto, µs": microseconds(results.at(point)),
            "auto over PyTorch": over(results.at(point), results.at(point, "torch")),
            **{f"Gains, {tiles} tiles": gains(point, tiles) for tiles in _TILES},
        }

    points = [each for op in OPS for each in results.under(op) if int(each.split("/")[-1]) in _BATCHES[op]]
    return table(map(row, points), f"A gain is speed over stream order, for {' / '.join(_LINKS)}.")


def ranges(results: Results) -> str:
    of_auto = {
        "auto over PyTorch": ("ours", "torch"),
        'auto over `sync="stream"`': ("ours", "ours:stream"),
        "auto over the sweep's best stream order": ("ours", "best:stream"),
    }
    ratios = of_auto | {
        **{f"Gain of {link}, {t} tiles": (f"{t}:{link}", f"{t}:stream") for t in _TILES for link in _LINKS},
        "Gain of loading weights before the wait": ("fixed:tile", "fixed:weights_last"),
        "Gain of no wait kernel, where one wave holds every stage": ("streams", "streams:wait_kernel"),
    }

    def row(title: str, pair: tuple[str, str], prefix: str = "") -> Row:
        points = {op: [each for each in results.points if each.startswith(f"{prefix}{op}/")] for op in OPS}
        spans = {OPS[op]: span(_GAIN, (gain(results, each, *pair) for each in points[op])) for op in OPS}
        return {"Over every batch size": title} | spans if any(spans.values()) else {}

    rows = [row(*each) for each in ratios.items()]
    rows += [row(f"On unfitted shapes, {title}", pair, "unfitted/") for title, pair in of_auto.items()]
    return table(filter(None, rows))
