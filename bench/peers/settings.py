"""Dalsegno beside itself, with one setting changed."""

import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import truediv
from statistics import fmean

from .comparison import bare, messages, verdict, with_argument
from .figures import KIB, MIB, Figure, heading, mean_printed, row, size, to_disk
from .mpis import DALSEGNO, Bench, Launch
from .plots import plot_curves

SIZES = (8, 64 * KIB, MIB, 16 * MIB)
TO_DISK = 16 * MIB


def protection(bench: Bench) -> Iterator[str]:
    columns = [
        "size",
        "defaults",
        "to disk",
        "checkpoint calls",
        "to disk",
        "early completion off",
        "to disk",
    ]
    yield heading("The shm ping-pong under other settings, in µs", columns)
    for length in SIZES:
        usual = messages("ping-pong", length)
        with_calls = with_argument(usual, "checkpoints")
        runs = bench.take_turns([usual, with_calls, replace(with_calls, options="--early-completion off")])
        yield row(size(length), *(cell for its in runs for cell in (Figure.printed_by(its), to_disk(its))))


def all_to_disk(log: str) -> Launch:
    options = f"--log {log} --checkpoint-every never"
    return Launch(DALSEGNO, "messages", ("ping-pong", TO_DISK, 12), options=options)


def disk(bench: Bench) -> Iterator[str]:
    columns = ["log", "ping-pong", "one writer of 2 MiB", "two of 8 MiB", "time / the best", "target"]
    yield heading("Nothing trimmed, 16 MiB, in MB/s", [*columns, "bare", "to disk"])
    for log in ("buffered", "direct"):
        turns = [
            (
                _direct_write_rate(1, 2 * MIB),
                _direct_write_rate(2, 8 * MIB),
                TO_DISK / mean_printed(bench.run(bare("ping-pong", TO_DISK, log))),
                bench.run(all_to_disk(log)),
            )
            for _ in range(bench.repeats)
        ]
        ones, twos, bares, runs = zip(*turns, strict=True)
        # The first samples of `buffered` still fill its memory.
        ours = [TO_DISK / fmean(run.values("microseconds")[4:]) for run in runs]
        share = Figure.of(map(truediv, map(max, ones, twos), ours)).median
        bound = Figure.of(map(truediv, map(max, ones, twos), bares)).median
        rates = map(Figure.of, (ours, ones, twos))
        yield row(log, *rates, verdict(share, 1.25), 1.25, f"{bound:.2f}", to_disk(runs))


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


def _direct_write_rate(writers: int, length: int) -> float:
    """MB/s for 2 GiB in all, into new files where a job's folder would be."""
    memory = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(b"?" * length)

    def write(path: str) -> int:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", buffering=0) as file:
            return sum(file.write(memory) for _ in range(2048 * MIB // writers // length))

    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder,
        ThreadPoolExecutor() as pool,
    ):
        began = time.perf_counter()
        written = sum(pool.map(write, (f"{folder}/{writer}" for writer in range(writers))))
        return written / (time.perf_counter() - began) / 1e6
