"""Dalsegno with its defaults beside its peers."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .figures import KIB, MIB, Figure, heading, row, size, to_disk
from .mpis import DALSEGNO, MPICH, MPIS, PROGRAMS, Bench, Launch, Run
from .plots import plot_ratios

SAMPLES = 5


@dataclass(frozen=True)
class Work:
    name: str
    launch: Launch
    # The most that Dalsegno's time may be, divided by the faster peer's.
    target: float
    figure: Callable[[list[Run]], Figure] = Figure.printed_by


def messages(work: str, length: int, ranks: int = 2, transport: str = "shm", options: str = "") -> Launch:
    return Launch(DALSEGNO, "messages", (work, length, SAMPLES), ranks, transport, options)


def works() -> Iterator[Work]:
    for transport in ("shm", "tcp"):
        for length in (8, 4 * KIB, 64 * KIB, MIB, 16 * MIB):
            target = 1.15 if transport == "tcp" else 1.25 if length < 64 * KIB else 0.8
            launch = messages("ping-pong", length, transport=transport)
            yield Work(f"{transport} ping-pong, {size(length)}", launch, target)
    yield Work("window of 64, 8 B", messages("window", 8), 1.25)
    for collective in ("allreduce", "broadcast", "all-to-all"):
        for length in (8, MIB):
            yield Work(f"{collective}, {size(length)}", messages(collective, length), 1.25)
    for ranks in (4, 16):
        yield Work(f"halo of 8 KiB, {ranks} ranks", messages("halo", 8 * KIB, ranks), 1.0)
    for ranks in (4, 64):
        launch = Launch(DALSEGNO, "empty", ranks=ranks)
        yield Work(
            f"empty job, {ranks} ranks",
            launch,
            1.0,
            lambda runs: Figure.of(run.seconds * 1e6 for run in runs),
        )


def compare(bench: Bench, only: re.Pattern[str]) -> Iterator[str]:
    yield heading("Against the peers, in µs", ["work", *MPIS, "ratio", "target", "to disk"])
    ratios = []
    for work in filter(lambda work: only.search(work.name), works()):
        runs = bench.take_turns([replace(work.launch, mpi=mpi) for mpi in MPIS])
        # The machine changes pace between runs, so each turn is compared within itself.
        turns = ([work.figure([run]).median for run in turn] for turn in zip(*runs, strict=True))
        ratio = Figure.of(ours / min(peers) for ours, *peers in turns)
        ratios.append((work.name, ratio, work.target))
        yield row(
            work.name,
            *map(work.figure, runs),
            verdict(ratio.median, work.target),
            work.target,
            to_disk(runs[0]),
        )
    plot_ratios(bench.folder / "peers.svg", ratios)


def lammps(bench: Bench) -> Iterator[str]:
    arguments = ("-in", PROGRAMS / "in.lj", "-log", "none")
    program = str(Path(sys.executable).with_name("lmp"))
    ours, theirs = bench.take_turns(
        [Launch(mpi, program, arguments, bind_to="core") for mpi in (DALSEGNO, MPICH)]
    )
    yield heading("LAMMPS, 32,000 atoms on 2 ranks", ["", DALSEGNO, MPICH, "ratio", "target", "to disk"])
    measures: dict[str, Callable[[Run], float]] = {
        "wall time, s": lambda run: run.seconds,
        "loop time / (Pair + Neigh)": _loop_over_work,
    }
    for name, measure in measures.items():
        mine, peer = Figure.of(map(measure, ours)), Figure.of(map(measure, theirs))
        ratio = Figure.of(measure(a) / measure(b) for a, b in zip(ours, theirs, strict=True)).median
        yield row(name, mine, peer, verdict(ratio, 1.03), 1.03, to_disk(ours))


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f}" if ratio <= target else f"**{ratio:.2f}**"


def _loop_over_work(run: Run) -> float:
    loop = re.findall(r"^Loop time of (\S+)", run.output, re.MULTILINE)
    averages = re.findall(r"^(?:Pair|Neigh) +\| \S+ +\| (\S+)", run.output, re.MULTILINE)
    return float(loop[0]) / sum(map(float, averages))
