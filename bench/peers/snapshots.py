"""What snapshots cost a program that has no checkpoint calls."""

import mmap
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .comparison import verdict
from .figures import KIB, MIB, Figure, heading, row, size
from .mpis import DALSEGNO, MPICH, Bench, Launch, Run

RANKS = 2
# Each rank rewrites so many MiB in all.
WORK = 120_000
# What the kernel cannot give to another program at once.
HELD = ("AnonPages:", "Shmem:", "PageTables:", "Dirty:", "Writeback:")


def stencil(bench: Bench, shrink: int) -> Iterator[str]:
    columns = ["state of a rank", DALSEGNO, MPICH, "ratio", "more memory for each rank"]
    yield heading("A stencil with no checkpoint calls, in s", columns)
    # Both run the same binary, so that the code of its loop lies alike.
    binary = bench.program(Launch(MPICH, "stencil"))
    for mebibytes in (8, 64, 512):
        arguments = (mebibytes, WORK // shrink // mebibytes)
        orders = [(DALSEGNO, MPICH)[:: (-1) ** turn] for turn in range(bench.repeats)]
        turns = [
            {mpi: _watched(bench, Launch(mpi, binary, arguments, RANKS)) for mpi in order} for order in orders
        ]
        if len({run.output for turn in turns for run, _ in turn.values()}) != 1:
            raise SystemExit("the stencil has printed another result")
        yield row(
            size(mebibytes * MIB),
            *(Figure.of(turn[mpi][0].seconds for turn in turns) for mpi in (DALSEGNO, MPICH)),
            verdict(
                Figure.of(turn[DALSEGNO][0].seconds / turn[MPICH][0].seconds for turn in turns).median, 1.05
            ),
            size(max(turn[DALSEGNO][1] - turn[MPICH][1] for turn in turns) / RANKS),
        )


def images(bench: Bench) -> Iterator[str]:
    columns = [
        "image",
        "taking it",
        "the disk writes as much",
        "from SIGKILL to restored",
        "the disk reads as much",
    ]
    yield heading("One snapshot, in ms", columns)
    note = bench.folder / "unrecorded" / "note"
    note.parent.mkdir(exist_ok=True)
    options = f"--checkpoint-every 1s --unrecorded {note.parent}"
    for mebibytes in (64, 512, 4096):
        turns = []
        for _ in range(bench.repeats):
            run = bench.run(Launch(DALSEGNO, "image", (mebibytes, note), 1, options=options))
            writing, reading = _disk_seconds(mebibytes)
            turns.append((*run.values("taking"), writing, *run.values("restoring"), reading))
        figures = (Figure.of(seconds * 1e3 for seconds in column) for column in zip(*turns, strict=True))
        yield row(size(mebibytes * MIB), *figures)


def _watched(bench: Bench, launch: Launch) -> tuple[Run, int]:
    """Also returns by how much the memory that the machine holds has risen at most."""
    before, ended = _held(), threading.Event()

    def watch() -> int:
        most = before
        while not ended.wait(0.1):
            most = max(most, _held())
        return most - before

    with ThreadPoolExecutor() as pool:
        risen = pool.submit(watch)
        try:
            run = bench.run(launch)
        finally:
            ended.set()
        return run, risen.result()


def _held() -> int:
    lines = map(str.split, Path("/proc/meminfo").read_text().splitlines())
    return sum(int(words[1]) * KIB for words in lines if words[0] in HELD)


def _disk_seconds(mebibytes: int) -> tuple[float, float]:
    """To write and to read a new file past the page cache, where a job's folder would be."""
    block = mmap.mmap(-1, 8 * MIB, flags=mmap.MAP_PRIVATE)
    block.write(b"?" * len(block))
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder:
        with open(
            os.open(f"{folder}/file", os.O_RDWR | os.O_CREAT | os.O_DIRECT), "r+b", buffering=0
        ) as file:
            began = time.perf_counter()
            for _ in range(mebibytes // 8):
                file.write(block)
            written = time.perf_counter()
            file.seek(0)
            while file.readinto(block):
                pass
            return written - began, time.perf_counter() - written
