"""Dalsegno beside itself, with one setting changed."""

import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from .comparison import messages
from .figures import KIB, MIB, Figure, heading, row, size, to_disk
from .mpis import DALSEGNO, Bench, Launch
from .plots import plot_curves

SIZES = (8, 64 * KIB, MIB, 16 * MIB)


def without_checkpoints(launch: Launch) -> Launch:
    return replace(launch, arguments=(*launch.arguments, "no-checkpoints"))


def protection(bench: Bench) -> Iterator[str]:
    columns = ["size", "defaults", "to disk", "snapshots", "to disk", "early completion off", "to disk"]
    yield heading("The shm ping-pong under other settings, in µs", columns)
    for length in SIZES:
        usual = messages("ping-pong", length)
        runs = bench.take_turns(
            [usual, without_checkpoints(usual), replace(usual, options="--early-completion off")]
        )
        yield row(size(length), *(cell for its in runs for cell in (Figure.printed_by(its), to_disk(its))))


def disk(bench: Bench) -> Iterator[str]:
    # The first samples of `buffered` still fill its memory.
    length, samples, skipped = 16 * MIB, 30, 10
    yield heading(
        "Nothing trimmed, 16 MiB, in MB/s",
        ["log", "ping-pong", "disk, first 2 GiB", "ratio", "disk, as much", "ratio", "to disk"],
    )
    for log in ("buffered", "direct"):
        options = f"--log {log} --checkpoint-every never"
        launch = Launch(
            DALSEGNO, "messages", ("ping-pong", length, samples, "no-checkpoints"), options=options
        )
        runs, first, as_much = [], [], []
        for _ in range(bench.repeats):
            first.append(_direct_write_rate(0, 2048 * MIB))
            runs.append(bench.run(launch))
            # A disk may slow down as it goes on, so this is timed over the same part of as many bytes.
            written = runs[-1].disk_bytes
            as_much.append(_direct_write_rate(written * skipped // samples, written))
        ours = Figure.of(length / fmean(run.values("microseconds")[skipped:]) for run in runs)
        rates = (Figure.of(first), Figure.of(as_much))
        beside = (cell for rate in rates for cell in (rate, f"{ours.median / rate.median:.2f}"))
        yield row(log, ours, *beside, to_disk(runs))


def pipeline(bench: Bench) -> Iterator[str]:
    lengths = (8, 64 * KIB, 256 * KIB, MIB, 16 * MIB)
    settings = {
        "off": "--pipeline off",
        "on": "",
        **{f"fragments of {size(kib * KIB)}": f"--fragment-size {kib}KiB" for kib in (8, 512)},
        **{f"depth {depth}": f"--pipeline-depth {depth}" for depth in (1, 32)},
    }
    yield heading("The shm pipeline, in µs", ["size", *settings, "to disk"])
    curves: dict[str, list[Figure]] = {name: [] for name in settings}
    for length in lengths:
        runs = bench.take_turns(
            [messages("ping-pong", length, options=options) for options in settings.values()]
        )
        figures = list(map(Figure.printed_by, runs))
        for curve, figure in zip(curves.values(), figures, strict=True):
            curve.append(figure)
        yield row(size(length), *figures, to_disk(run for its in runs for run in its))
    plot_curves(bench.folder / "pipeline.svg", lengths, curves)


def _direct_write_rate(start: int, end: int) -> float:
    """MB/s between these lengths of a new file, where a job's folder would be."""
    block = mmap.mmap(-1, 2 * MIB, flags=mmap.MAP_PRIVATE)
    block.madvise(mmap.MADV_HUGEPAGE)
    block.write(b"?" * len(block))
    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder,
        open(os.open(f"{folder}/file", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", buffering=0) as file,
    ):
        for _ in range(0, start, len(block)):
            file.write(block)
        began = time.perf_counter()
        written = sum(file.write(block) for _ in range(start, end, len(block)))
        return written / (time.perf_counter() - began) / 1e6
