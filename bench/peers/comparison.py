"""Dalsegno with its defaults beside its peers."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .figures import KIB, MIB, Figure, Measure, heading, mean_printed, ratio, row, size, to_disk
from .mpis import DALSEGNO, MPIS, PROGRAMS, Bench, Launch
from .plots import plot_ratios

SAMPLES = 5


@dataclass(frozen=True)
class Work:
    name: str
    launch: Launch
    # The most that Dalsegno's time may be, divided by the faster peer's.
    target: float
    measure: Measure = mean_printed
    # Whether the peers are also timed with one more copy of what they send, as any log needs.
    has_bound: bool = False


def messages(work: str, length: int, ranks: int = 2, transport: str = "shm", options: str = "") -> Launch:
    return Launch(DALSEGNO, "messages", (work, length, SAMPLES), ranks, transport, options)


def with_argument(launch: Launch, argument: str) -> Launch:
    return replace(launch, arguments=(*launch.arguments, argument))


def works() -> Iterator[Work]:
    for transport in ("shm", "tcp"):
        for length in (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB):
            target = 1.15 if transport == "tcp" or length > MIB else 1.25 if length < 64 * KIB else 1.0
            launch = messages("ping-pong", length, transport=transport)
            yield Work(f"{transport} ping-pong, {size(length)}", launch, target, has_bound=transport == "shm")
    yield Work("window of 64, 8 B", messages("window", 8), 1.25, has_bound=True)
    for collective in ("allreduce", "broadcast", "all-to-all"):
        for length in (8, MIB):
            launch = messages(collective, length)
            yield Work(f"{collective}, {size(length)}", launch, 1.25, has_bound=length > 8)
    for ranks in (4, 16):
        yield Work(f"halo of 8 KiB, {ranks} ranks", messages("halo", 8 * KIB, ranks), 1.0)
    for ranks in (4, 64):
        launch = Launch(DALSEGNO, "empty", ranks=ranks)
        yield Work(f"empty job, {ranks} ranks", launch, 1.0, lambda run: run.seconds * 1e6)


def compare(bench: Bench, only: re.Pattern[str]) -> Iterator[str]:
    columns = ["work", *MPIS, "ratio", "target", "with a copy", "unlogged", "to disk"]
    yield heading("Against the peers, in µs", columns)
    ratios = []
    for work in filter(lambda work: only.search(work.name), works()):
        launches = [replace(work.launch, mpi=mpi) for mpi in MPIS]
        copying = [with_argument(launch, "copies") for launch in launches[1:] if work.has_bound]
        off = replace(work.launch, options="--log off")
        unlogged, ours, mpich, open_mpi, *bounds = bench.take_turns([off, *launches, *copying])
        share = ratio(work.measure, ours, mpich, open_mpi)
        bound = min((ratio(work.measure, runs, mpich, open_mpi).median for runs in bounds), default=None)
        ratios.append((work.name, share, bound))
        yield row(
            work.name,
            *(Figure.of(map(work.measure, runs)) for runs in (ours, mpich, open_mpi)),
            verdict(share.median, work.target),
            work.target,
            f"{bound:.2f}" if bound else "",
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
