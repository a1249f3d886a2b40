"""cuSync's workloads."""

from bench.harness.markdown import table
from bench.page.figures import shown, span
from bench.page.saved import Saved
from bench.pipelines.results import AUTO, STREAMS, TORCH, WAIT_KERNEL, WEIGHTS_LAST, fixed
from bench.pipelines.tables import OPS, Report

_TOKENS = (1, 64, 128, 256, 512, 1024, 2048)
_BATCHES = {"mlp": _TOKENS, "attention_block": _TOKENS, "conv_pair": (1, 16, 32)}
_LINKS = ("dependent", "row", "tile")
_GAIN = "{:.2f}"


def targets(saved: Saved) -> str:
    return table(["Target", "Measured", ""], Report(saved.pipelines).targets())


def batches(saved: Saved) -> str:
    report = Report(saved.pipelines)
    rows = [
        [
            title,
            point.name,
            *(shown("{:,.1f}", 1e3 * report.ms(point, name)) for name in (TORCH, "stream", AUTO)),
            shown(_GAIN, report.gain(point, AUTO, TORCH)),
            " / ".join(shown(_GAIN, report.gain(point, link, "stream")) for link in _LINKS),
            " / ".join(shown(_GAIN, report.gain(point, fixed(link), fixed("stream"))) for link in _LINKS),
        ]
        for op, title in OPS.items()
        for point in report.of(op)
        if point.batch in _BATCHES[op]
    ]
    header = ["Op", "Batch", "PyTorch, µs", "Stream order, µs", "auto, µs", "auto over PyTorch"]
    note = f"A gain is speed over stream order, for {' / '.join(_LINKS)}."
    return table([*header, "Gains, best tiles", "Gains, fixed tiles"], rows, note)


def ranges(saved: Saved) -> str:
    report = Report(saved.pipelines)
    ratios = {
        "auto over PyTorch": (AUTO, TORCH),
        **{f"Gain of {link}, best tiles": (link, "stream") for link in _LINKS},
        **{f"Gain of {link}, fixed tiles": (fixed(link), fixed("stream")) for link in _LINKS},
        "Gain of +R: weights load before the wait": (fixed("tile"), WEIGHTS_LAST),
        "Gain of +W: no wait kernel, where one wave holds every stage": (STREAMS, WAIT_KERNEL),
    }
    rows = [
        [title, *(span(_GAIN, (report.gain(point, *pair) for point in report.of(op))) for op in OPS)]
        for title, pair in ratios.items()
    ]
    return table(["Over every batch size", *OPS.values()], rows)
