"""Packaged applications, unchanged, beside the MPI that each was built for."""

import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .comparison import lammps_with, verdict
from .figures import Figure, heading, ratio, row, size, to_disk, wall_time
from .mpis import DALSEGNO, MPICH, OPEN_MPI, PROGRAMS, Bench, Launch

TARGET = 1.03
WATER_BOX = PROGRAMS.parent.parent / "tests" / "programs" / "packaged" / "water-box"


def launches(bench: Bench, shrink: int) -> dict[str, Launch]:
    """Under their own MPIs."""
    inputs = bench.folder / "inputs"
    _empty(inputs)
    subprocess.run([WATER_BOX, str(8000 // shrink)], cwd=inputs, capture_output=True, check=True)
    gromacs = ("mdrun", "-s", inputs / "topol.tpr", "-ntomp", 1, "-dlb", "no", "-notunepme")
    named = {
        "LAMMPS, 32,000 atoms": lammps_with(MPICH, cells=20, steps=1000 // shrink),
        "LAMMPS, five times as long": lammps_with(MPICH, cells=20, steps=5000 // shrink),
        "Quantum ESPRESSO, 8 atoms": Launch(OPEN_MPI, "/usr/bin/pw.x", ("-in", PROGRAMS / "silicon.in")),
        "GROMACS, 1,400 atoms": Launch(OPEN_MPI, "/usr/bin/gmx_mpi", gromacs),
    }
    return {name: replace(its, bind_to="core", folder=bench.folder / "work") for name, its in named.items()}


def beside_their_own(bench: Bench, shrink: int) -> Iterator[str]:
    columns = ["application", "its MPI", DALSEGNO, "its own", "ratio", "target", "with a copy", "unlogged"]
    yield heading("Applications on 2 ranks, whole jobs in s", [*columns, "own again", "copied", "to disk"])
    for name, own in launches(bench, shrink).items():
        protected = replace(own, mpi=DALSEGNO)
        turns = [protected, own, replace(protected, options="--log off"), replace(own, preload="keep"), own]
        ours, theirs, unlogged, copying, again = bench.take_turns(turns, prepare=lambda: empty_work(bench))
        times = (Figure.of(map(wall_time, runs)) for runs in (ours, theirs))
        share = verdict(ratio(wall_time, ours, theirs).median, TARGET)
        bounds = (f"{ratio(wall_time, runs, theirs).median:.2f}" for runs in (copying, unlogged))
        copied = size(max(copying[0].values("kept")))
        noise = ratio(wall_time, again, theirs)
        spread = f"{noise.low:.2f} to {noise.high:.2f}"
        yield row(name, own.mpi, *times, share, TARGET, *bounds, spread, copied, to_disk(ours))


def empty_work(bench: Bench) -> None:
    _empty(bench.folder / "work")


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
