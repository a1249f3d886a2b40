"""cuSync's workloads, whole networks, and copies to the host."""

import math

from bench.harness.results import Results
from bench.report.tables import At, Row, geometric_mean, points, shape, span, table

_OPS = {
    "mlp": "MLP",
    "attention_block": "Attention block",
    "conv_pair": "Convolutions",
    "gated_mlp": "Gated MLP",
}
_TOKENS, _IMAGES = (1, 64, 128, 256, 512, 1024, 2048), (1, 16, 32)  # the batches that get rows of their own
_LINKS, _TILES = ("dependent", "row", "tile"), ("best", "fixed")


def batches(results: Results) -> str:
    def gains(at: At, tiles: str) -> str:
        found = [f"{at.over(f'{tiles}:stream', by=f'{tiles}:{link}'):.2f}" for link in _LINKS]
        return " / ".join(found) * any(found)

    rows = [
        {
            "Op": title,
            "Batch": " of ".join(map(shape, reversed(at.parts[1:]))),
            "PyTorch, µs": f"{at.microseconds('torch'):,.1f}",
            "Stream order, µs": f"{at.microseconds('best:stream'):,.1f}",
            "auto, µs": f"{at.microseconds():,.1f}",
            "auto over PyTorch": f"{at.over('torch'):.2f×}",
            **{f"Gains, {tiles} tiles": gains(at, tiles) for tiles in _TILES},
        }
        for op, title in _OPS.items()
        for at in points(results, f"{op}/*")
        if int(at.parts[-1]) in (_IMAGES if op == "conv_pair" else _TOKENS)
    ]
    return table(rows, f"Each cell of gains has the speed over stream order of {' / '.join(_LINKS)}.")


def ranges(results: Results) -> str:
    def row(title: str, by: str, rival: str, part: str = "") -> Row:
        gains = {
            n: [at.over(rival, by=by) for at in points(results, f"{part}{op}/*")] for op, n in _OPS.items()
        }
        spans = {name: span(".2f", values) for name, values in gains.items()}
        return {"Over every batch size": title} | spans if any(spans.values()) else {}

    rivals = {
        "PyTorch": "torch",
        '`sync="stream"`': "ours:stream",
        "the sweep's best stream order": "best:stream",
    }
    rows = [
        *(row(f"auto over {title}", "ours", rival) for title, rival in rivals.items()),
        *(row(f"Gain of {link}, {t} tiles", f"{t}:{link}", f"{t}:stream") for t in _TILES for link in _LINKS),
        row("Gain of loading weights before the wait", "fixed:tile", "fixed:weights_last"),
        row("Gain of no wait kernel, where one wave holds every stage", "streams", "streams:wait_kernel"),
        *(
            row(f"On unfitted shapes, auto over {t}", "ours", rival, "unfitted/")
            for t, rival in rivals.items()
        ),
    ]
    return table(filter(None, rows))


def networks(results: Results) -> str:
    titles = {"resnet-34": "ResNet-34", "gpt-2": "GPT-2", "llama-3-8b-mlp": "Llama-3-8B's MLP"}
    rows = [
        {
            "Network": titles[at.parts[0]],
            "Images or tokens": shape(at.parts[1]),
            "Ours, µs": f"{at.microseconds():,.1f}",
            "Over our stream order": f"{at.over('ours:stream'):.2f×}",
            **at.over_each("torch", "compile"),
            "Ours compiled, over torch.compile": f"{at.over('compile', by='ours:compiled'):.2f×}",
        }
        for at in points(results)
    ]
    both = [at for at in points(results, "llama*") if at("torch") > 0 and at("compile") > 0]
    mean = geometric_mean(at.over("torch", "compile") for at in both)
    note = f"At {len(both)} batches with both peers, the MLP's geometric mean over the better is {mean:.2f×}."
    return table(rows, note * (mean > 0))


def copies(results: Results) -> str:
    alone = {"Product, ms": "ours:product", "Copy": "torch:copy", "In turn": "ours:in_turn"}
    ways = {
        "`sync.Copy`": "ours:bands*",
        "Chunked launches": "ours:chunks*",
        "cuBLAS in chunks": "torch:chunks*",
    }

    def overlapped(at: At, way: str) -> str:
        hidden, parts = (
            (at("ours:in_turn") - at(way)) / at("torch:copy"),
            at.record(way).contender.split("_")[-1],
        )
        has_share = way.startswith("ours") and not math.isnan(hidden)
        return f"{at(way):.2f}" + f" in {parts} parts" * (at(way) > 0) + f" ({hidden:.0%})" * has_share

    rows = [
        {"m × n × k": shape(at.name)}
        | {title: f"{at(name):.2f}" for title, name in alone.items()}
        | {title: overlapped(at, way) for title, way in ways.items()}
        for at in points(results)
    ]
    return table(rows, "In brackets is the share of the copy's time that is hidden.")
