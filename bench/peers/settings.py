"""Dalsegno beside itself, with one setting changed."""

import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from operator import truediv
from statistics import fmean

from .comparison import messages, verdict, with_argument
from .figures import KIB, MIB, Figure, heading, row, size, to_disk
from .mpis import DALSEGNO, MPICH, Bench, Launch
from .plots import plot_curves

SIZES = (8, 64 * KIB, MIB, 16 * MIB)
# In seconds.
PEER_STARTS = 0.3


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


def disk(bench: Bench) -> Iterator[str]:
    length = 16 * MIB
    columns = ["log", "ping-pong", "one writer of 2 MiB", "two of 8 MiB", "time / the best", "target"]
    yield heading("Nothing trimmed, 16 MiB, in MB/s", [*columns, "beside a peer", "to disk"])
    for log in ("buffered", "direct"):
        options = f"--log {log} --checkpoint-every never"
        launch = Launch(DALSEGNO, "messages", ("ping-pong", length, 12), options=options)
        turns = [
            (
                _direct_write_rate(1, 2 * MIB),
                _direct_write_rate(2, 8 * MIB),
                _busy_rate(bench),
                bench.run(launch),
            )
            for _ in range(bench.repeats)
        ]
        ones, twos, busy, runs = zip(*turns, strict=True)
        # The first samples of `buffered` still fill its memory.
        ours = [length / fmean(run.values("microseconds")[4:]) for run in runs]
        share = Figure.of(map(truediv, map(max, ones, twos), ours)).median
        bound = Figure.of(map(truediv, map(max, ones, twos), busy)).median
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


def _busy_rate(bench: Bench) -> float:
    """What the disk takes from a log's worth of memory, while MPICH's ping-pong has both cores."""
    launch = Launch(MPICH, "messages", ("ping-pong", 16 * MIB, 48))
    bench.program(launch)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(bench.run, launch)
        time.sleep(PEER_STARTS)
        rate = _direct_write_rate(2, 8 * MIB, blocks=32)
        if load.done():
            raise SystemExit("the ping-pong ended before the writes beside it")
        load.result()
    return rate


def _direct_write_rate(writers: int, length: int, blocks: int = 1) -> float:
    """MB/s for 2 GiB in all, into new files where a job's folder would be."""
    memory = mmap.mmap(-1, blocks * length, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    for _ in range(blocks):
        memory.write(b"?" * length)
    ring = cycle([memoryview(memory)[block * length :][:length] for block in range(blocks)])

    def write(path: str) -> int:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb", buffering=0) as file:
            return sum(file.write(next(ring)) for _ in range(2048 * MIB // writers // length))

    with (
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder,
        ThreadPoolExecutor() as pool,
    ):
        began = time.perf_counter()
        written = sum(pool.map(write, (f"{folder}/{writer}" for writer in range(writers))))
        return written / (time.perf_counter() - began) / 1e6
