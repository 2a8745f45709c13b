"""Dalsegno with its defaults beside its peers."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .figures import KIB, MIB, Figure, Measure, heading, mean_printed, ratio, row, size, to_disk
from .mpis import BARE, DALSEGNO, MPIS, PROGRAMS, Bench, Launch
from .plots import plot_ratios

SAMPLES = 5


@dataclass(frozen=True)
class Work:
    name: str
    launch: Launch
    # The most that Dalsegno's time may be, divided by the faster peer's.
    target: float
    measure: Measure = mean_printed
    # The same work with no protocol.
    bound: Launch | None = None


def messages(work: str, length: int, ranks: int = 2, transport: str = "shm", options: str = "") -> Launch:
    return Launch(DALSEGNO, "messages", (work, length, SAMPLES), ranks, transport, options)


def bare(work: str, length: int, keeping: str = "images") -> Launch:
    return Launch(BARE, BARE, (work, length, keeping))


def with_argument(launch: Launch, argument: str) -> Launch:
    return replace(launch, arguments=(*launch.arguments, argument))


def works() -> Iterator[Work]:
    for transport in ("shm", "tcp"):
        for length in (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB):
            target = 1.15 if transport == "tcp" or length > MIB else 1.25 if length < 64 * KIB else 1.0
            launch = messages("ping-pong", length, transport=transport)
            bound = bare("ping-pong", length) if transport == "shm" else None
            yield Work(f"{transport} ping-pong, {size(length)}", launch, target, bound=bound)
    yield Work("window of 64, 8 B", messages("window", 8), 1.25, bound=bare("window", 8))
    for collective in ("allreduce", "broadcast", "all-to-all"):
        for length in (8, MIB):
            launch = messages(collective, length)
            # Between two ranks whose root goes round, a broadcast is half a round trip.
            bound = bare(collective.replace("broadcast", "ping-pong"), length) if length > 8 else None
            yield Work(f"{collective}, {size(length)}", launch, 1.25, bound=bound)
    for ranks in (4, 16):
        yield Work(f"halo of 8 KiB, {ranks} ranks", messages("halo", 8 * KIB, ranks), 1.0)
    for ranks in (4, 64):
        launch = Launch(DALSEGNO, "empty", ranks=ranks)
        yield Work(f"empty job, {ranks} ranks", launch, 1.0, lambda run: run.seconds * 1e6)


def compare(bench: Bench, only: re.Pattern[str]) -> Iterator[str]:
    columns = ["work", *MPIS, "ratio", "target", "bare", "checkpoint calls", "unlogged", "to disk"]
    yield heading("Against the peers, in µs", columns)
    ratios = []
    for work in filter(lambda work: only.search(work.name), works()):
        launches = [replace(work.launch, mpi=mpi) for mpi in MPIS]
        beside = [work.bound, with_argument(work.launch, "checkpoints")] if work.bound else []
        off = replace(work.launch, options="--log off")
        unlogged, ours, mpich, open_mpi, *bounds = bench.take_turns([off, *launches, *beside])
        share = ratio(work.measure, ours, mpich, open_mpi)
        others = [ratio(work.measure, runs, mpich, open_mpi).median for runs in bounds]
        ratios.append((work.name, share, others[0] if others else None))
        yield row(
            work.name,
            *(Figure.of(map(work.measure, runs)) for runs in (ours, mpich, open_mpi)),
            verdict(share.median, work.target),
            work.target,
            *([f"{other:.2f}" for other in others] or ["", ""]),
            f"{ratio(work.measure, unlogged, mpich, open_mpi).median:.2f}",
            to_disk(ours),
        )
    plot_ratios(bench.folder / "peers.svg", ratios)


def lammps_with(mpi: str, cells: int, steps: int) -> Launch:
    """Four atoms in each cell of a cube."""
    arguments = ("-in", PROGRAMS / "in.lj", "-log", "none", "-var", "cells", cells, "-var", "steps", steps)
    return Launch(mpi, str(Path(sys.executable).with_name("lmp")), arguments, bind_to="core")


def verdict(share: float, target: float | None) -> str:
    return f"{share:.2f}" if target is None or share <= target else f"**{share:.2f}**"
