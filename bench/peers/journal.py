"""What recording and undoing a rank's file calls costs, beside another build of Dalsegno or MPICH."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .comparison import verdict
from .figures import MIB, Figure, heading, row, size
from .mpis import BASELINE, DALSEGNO, MPICH, PROGRAMS, Bench, Launch, Run


@dataclass(frozen=True)
class Work:
    name: str
    launch: Launch
    # The most that Dalsegno's time may be, divided by the baseline's.
    target: float | None
    seconds: Callable[[Run], float] = lambda run: run.values("seconds")[0]
    input_mebibytes: int = 0
    has_bound: bool = False


def works(folder: Path, shrink: int) -> Iterator[Work]:
    def calls(kind: str, count: int) -> Launch:
        return Launch(DALSEGNO, "files", (kind, count, folder / "data"))

    variables = ("-var", "folder", folder, "-var", "steps", 1000 // shrink)
    arguments = ("-in", PROGRAMS / "in.dumps", "-log", folder / "log", *variables)
    lammps = Launch(DALSEGNO, str(Path(sys.executable).with_name("lmp")), arguments, bind_to="core")
    yield Work("LAMMPS with dumps and restart files", lammps, 1.02, lambda run: run.seconds)
    lines, mebibytes = 1_000_000 // shrink, max(1024 // shrink, 1)
    for kind, name in (("write", "write"), ("append", "O_APPEND"), ("print", "fprintf and fflush")):
        yield Work(f"{lines:,} small writes, {name}", calls(kind, lines), 1.3, has_bound=kind != "print")
    yield Work(f"writing {size(mebibytes * MIB)}", calls("write-large", mebibytes), 1.05, has_bound=True)
    rewriting = calls("rewrite-large", mebibytes)
    yield Work(f"rewriting {size(mebibytes * MIB)} in place", rewriting, None, input_mebibytes=mebibytes)
    yield Work(
        f"reading {size(mebibytes * MIB)}",
        calls("read-large", mebibytes),
        None,
        input_mebibytes=mebibytes,
        has_bound=True,
    )
    yield Work(f"creating and removing {lines // 100:,} files", calls("names", lines // 100), None)


def files(bench: Bench, only: re.Pattern[str], shrink: int) -> Iterator[str]:
    baseline = BASELINE if BASELINE in bench.builds else MPICH
    yield heading(
        "The journal and the undo log, in s",
        ["work", DALSEGNO, baseline, "ratio", "target", "bound", "journal"],
    )
    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        folder = Path(name)
        for work in filter(lambda work: only.search(work.name), works(folder, shrink)):
            plain = replace(work.launch, mpi=baseline)
            bound = [replace(plain, arguments=(*plain.arguments, "bound"))] if work.has_bound else []
            ours, theirs, *least = bench.take_turns(
                [work.launch, plain, *bound],
                prepare=partial(_prepare, folder, work.input_mebibytes),
            )
            ratio = _ratio(work, ours, theirs)
            yield row(
                work.name,
                *(Figure.of(map(work.seconds, runs)) for runs in (ours, theirs)),
                verdict(ratio, work.target or ratio),
                work.target or "",
                f"{_ratio(work, least[0], theirs):.2f}" if least else "",
                size(max(run.journal_bytes for run in ours)),
            )


def _ratio(work: Work, runs: list[Run], others: list[Run]) -> float:
    turns = zip(runs, others, strict=True)
    return Figure.of(work.seconds(run) / work.seconds(other) for run, other in turns).median


def _prepare(folder: Path, input_mebibytes: int) -> None:
    """No job pays for dropping what the one before it wrote, and its input is in the page cache."""
    for path in folder.iterdir():
        path.unlink()
    if input_mebibytes:
        with (folder / "data").open("wb") as data:
            data.writelines([b"?" * MIB] * input_mebibytes)
            os.fsync(data)
