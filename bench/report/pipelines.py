"""cuSync's workloads, whole networks, and copies to the host."""

from bench.harness.results import Results
from bench.report.tables import (
    Row,
    best,
    geometric_mean,
    microseconds,
    over,
    over_each,
    quickest,
    shape,
    shown,
    span,
    speed,
    table,
    time,
)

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
        titles = OPS | {"gated_mlp": "Gated MLP"}
        points = {op: [each for each in results.points if each.startswith(f"{prefix}{op}/")] for op in titles}
        spans = {
            titles[op]: span(_GAIN, (gain(results, each, *pair) for each in points[op])) for op in titles
        }
        return {"Over every batch size": title} | spans if any(spans.values()) else {}

    rows = [row(*each) for each in ratios.items()]
    rows += [row(f"On unfitted shapes, {title}", pair, "unfitted/") for title, pair in of_auto.items()]
    return table(filter(None, rows))


def networks(results: Results) -> str:
    titles = {"resnet-34": "ResNet-34", "gpt-2": "GPT-2", "llama-3-8b-mlp": "Llama-3-8B's MLP"}

    def row(point: str) -> Row:
        (network, batch), ours = point.split("/"), results.at(point)
        in_compiled, compiled = results.at(point, "ours:compiled"), results.at(point, "compile")
        return {
            "Network": titles[network],
            "Images or tokens": shape(batch),
            "Ours, µs": microseconds(ours),
            "Over our stream order": over(ours, results.at(point, "ours:stream")),
            **over_each(results, point, ("torch", "compile")),
            "Ours compiled, over torch.compile": over(in_compiled, compiled),
        }

    mean = geometric_mean(
        speed(results.at(point), best(results, point, "torch", "compile"))
        for point in results.under("llama-3-8b-mlp")
    )
    return table(
        map(row, results.points), shown("The MLP's geometric mean over the better peer is {:.2f}×.", mean)
    )


def copies(results: Results) -> str:
    ways = {
        "ours:bands": "`sync.Copy`",
        "ours:chunks": "Chunked launches",
        "torch:chunks": "cuBLAS in chunks",
    }

    def row(point: str) -> Row:
        product, copy, in_turn = (
            results.at(point, name) for name in ("ours:product", "torch:copy", "ours:in_turn")
        )
        found = {"m × n × k": shape(point)}
        found |= {
            "Product, ms": time(product, _GAIN),
            "Copy": time(copy, _GAIN),
            "In turn": time(in_turn, _GAIN),
        }
        for way, title in ways.items():
            record = quickest([each for name, each in results.points[point].items() if name.startswith(way)])
            hidden = shown(" ({:.0%})", (in_turn["ms"] - record["ms"]) / copy["ms"]) * way.startswith("ours")
            found[title] = (
                time(record, _GAIN) + hidden + f", in {record.contender.rpartition('_')[2]}" * record.is_timed
            )
        return found

    return table(
        map(row, results.points),
        "Each has its best number of parts. In brackets is the share of the copy that it hides.",
    )
