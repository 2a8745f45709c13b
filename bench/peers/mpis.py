"""Building and starting a program under each MPI."""

import json
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
DALSEGNO, MPICH, OPEN_MPI = MPIS = ("Dalsegno", "MPICH", "Open MPI")
# Another build of Dalsegno.
BASELINE = "baseline"
# No MPI at all, but os/examples/bare.rs.
BARE = "bare"
TIME_LIMIT = 300


@dataclass(frozen=True)
class Launch:
    mpi: str
    # A program of bench/programs by its name, or any other by its path.
    program: str
    arguments: Sequence[object] = ()
    ranks: int = 2
    transport: str = "shm"
    # Of `dalsegno run`.
    options: str = ""
    # For a program that does not pin itself.
    bind_to: str = "none"
    # A shell command that writes its standard input.
    writer: str = ""
    # Each is an agent on this machine.
    nodes: int = 1
    # The working folder.
    folder: Path | None = None
    # A library of bench/programs, for a peer's ranks.
    preload: str = ""
    # A command that is given the whole job to run.
    around: Sequence[str] = ()


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    disk_bytes: int
    journal_bytes: int
    replicated_bytes: int

    def values(self, name: str) -> list[float]:
        """The numbers on the lines that begin with `name`."""
        lines = [line.split() for line in self.output.splitlines()]
        return [float(words[1]) for words in lines if words[:1] == [name]]


class Bench:
    def __init__(self, dalsegno: Path, folder: Path, repeats: int, baseline: Path | None = None) -> None:
        self.folder, self.repeats = folder.resolve(), repeats
        self.builds = {DALSEGNO: dalsegno.resolve()} | ({BASELINE: baseline.resolve()} if baseline else {})
        self._built: set[Path] = set()
        folder.mkdir(parents=True, exist_ok=True)

    def take_turns(
        self,
        launches: Sequence[Launch],
        repeats: int | None = None,
        prepare: Callable[[], None] = lambda: None,
    ) -> list[list[Run]]:
        """The runs of each launch. The order rotates, so that a drifting machine affects all alike."""
        runs: list[list[Run]] = [[] for _ in launches]
        for first in range(repeats or self.repeats):
            for turn in range(len(launches)):
                at = (first + turn) % len(launches)
                prepare()
                runs[at].append(self.run(launches[at]))
        return runs

    def run(self, launch: Launch) -> Run:
        report = self.folder / "report.json"
        starter, variables = self._starter(launch, report)
        if launch.preload:
            starter += ["env", f"LD_PRELOAD={self._build(launch.mpi, launch.preload, '-shared', '-fPIC')}"]
        command = [*launch.around, *starter, self.program(launch), *map(str, launch.arguments)]
        if launch.writer:
            command = ["sh", "-c", f'({launch.writer}) | "$@"', "sh", *command]
        began = time.perf_counter()
        done = subprocess.run(
            command,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
            cwd=launch.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
            check=False,
        )
        seconds = time.perf_counter() - began
        if done.returncode:
            raise SystemExit(
                f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        ranks = json.loads(report.read_text())["ranks"] if launch.mpi in self.builds else []
        # A baseline may be older than the journal.
        totals = (
            sum(rank.get(f"{kind}_bytes", 0) for rank in ranks) for kind in ("disk", "journal", "replicated")
        )
        return Run(done.stdout, seconds, *totals)

    def _starter(self, launch: Launch, report: Path) -> tuple[list[str], dict[str, str]]:
        if launch.mpi == BARE:
            return [], {}
        over_tcp = launch.transport == "tcp"
        placing = f"-n {launch.ranks} --bind-to {launch.bind_to}"
        if launch.mpi in self.builds:
            options = f"run {placing} --transport {launch.transport} {launch.options} --report"
            hosts = ",".join(f"127.0.0.{node + 2}" for node in range(launch.nodes))
            cluster = {"DALSEGNO_HOSTS": hosts, "DALSEGNO_SSH_COMMAND": shlex.quote(str(PROGRAMS / "here"))}
            starter = [str(self.builds[launch.mpi]), *options.split(), str(report), "--"]
            return starter, cluster if launch.nodes > 1 else {}
        if launch.mpi == MPICH:
            variables = {
                "UCX_TLS": "self,sm",
                "UCX_NET_DEVICES": "lo",
                "LD_LIBRARY_PATH": str(self._mpich_folder),
            }
            if over_tcp:
                variables |= {"UCX_TLS": "self,tcp", "MPIR_CVAR_NOLOCAL": "1"}
            return f"mpiexec.mpich -hosts localhost {placing}".split(), variables
        command = (
            f"mpiexec.openmpi --allow-run-as-root --oversubscribe {placing} "
            f"--mca pml ob1 --mca btl self,{'tcp' if over_tcp else 'vader'} "
            "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
        )
        return command.split(), {}

    @cached_property
    def _mpich_folder(self) -> Path:
        """Holds Debian's MPICH under its upstream name, which LAMMPS asks for."""
        found = subprocess.check_output(["cc", "-print-file-name=libmpich.so"], text=True)
        link = self.folder / "mpich" / "libmpi.so.12"
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path(found.strip()).resolve())
        return link.parent

    def program(self, launch: Launch) -> str:
        if launch.mpi == BARE:
            return str(self.builds[DALSEGNO].parent / "examples" / BARE)
        return launch.program if "/" in launch.program else self._build(launch.mpi, launch.program)

    def _build(self, mpi: str, program: str, *options: str) -> str:
        binary = self.folder / f"{program}-{mpi.lower().replace(' ', '-')}"
        if binary not in self._built:
            compilers = {
                **{name: [str(build), "cc"] for name, build in self.builds.items()},
                MPICH: ["mpicc.mpich"],
                OPEN_MPI: ["mpicc.openmpi"],
            }
            source = PROGRAMS / f"{program}.c"
            subprocess.run([*compilers[mpi], *options, "-O2", "-o", str(binary), str(source)], check=True)
            self._built.add(binary)
        return str(binary)
