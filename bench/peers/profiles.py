"""Where both cores' time goes in each kind of work, from perf's samples of the whole machine."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import applications, nodes, settings, shaped
from .comparison import works
from .figures import heading, row
from .mpis import DALSEGNO, Bench, Launch

# A sample counts for the first kind that names one of its frames.
IN_THE_KERNEL = {
    "waiting": "sys_sched_yield|sys_futex|sys_epoll_pwait|sys_ppoll",
    "fresh pages": "page_fault|sys_madvise",
    "sockets": "sys_send|sys_recv|sock_read|net_rx_action|net_tx_action",
    "files, with snapshots": r"sys_p?read|sys_p?write|sys_open|sys_close|sys_unlink|sys_\w*stat",
}
IN_THE_LIBRARY = {
    "copies": "dalsegno_checksum",
    "waiting": "await_pending|serve_until_done|::stall|::turn|::idle|::poll",
    "files, with snapshots": "::snapshot::|::files::|dalsegno_undo",
}
KINDS = ["program", "copies", "library", "waiting", "files, with snapshots", "sockets", "fresh pages"]
OTHERS = ["other kernel", "agents and the rest", "idle"]
PEER_ROWS = re.compile("shm|window|(allreduce|all-to-all), 1 MiB")
# The kernel keeps so much of a thread's name.
NAME_LENGTH = 15
SAMPLES = 30


def shares(bench: Bench, shrink: int) -> Iterator[str]:
    launches = {work.name: _longer(work.launch) for work in works() if PEER_ROWS.search(work.name)}
    launches |= {
        name: replace(launch, mpi=DALSEGNO) for name, launch in applications.launches(bench, shrink).items()
    }
    launches["LAMMPS on two nodes"] = replace(nodes.SMALL_LAMMPS, nodes=2)
    launches |= {f"the disk, {log}": _longer(settings.all_to_disk(log)) for log in ("buffered", "direct")}
    launches["10 Gb/s, buffered"] = _longer(shaped.ping_pong(10))
    yield heading("Shares of all cores, in %", ["work", *KINDS, *OTHERS])
    for name, launch in launches.items():
        counts = _profile(bench, launch)
        yield row(name, *(f"{100 * counts[kind] / counts.total():.0f}" for kind in KINDS + OTHERS))


def _longer(launch: Launch) -> Launch:
    work, length, _, *rest = launch.arguments
    return replace(launch, arguments=(work, length, SAMPLES, *rest))


def _profile(bench: Bench, launch: Launch) -> Counter[str]:
    data, rank = str(bench.folder / "perf.data"), Path(bench.program(launch)).name[:NAME_LENGTH]
    record = ["perf", "record", "-q", "-a", "-g", "-F", "997", "-o", data, "--"]
    applications.empty_work(bench)
    bench.run(replace(launch, around=(*record, *launch.around)))
    text = subprocess.check_output(["perf", "script", "-i", data, "-F", "comm,ip,sym,dso"], text=True)
    samples = [sample.strip().splitlines() for sample in text.strip().split("\n\n")]
    if launch.program == "messages":
        # Its warm-up and its end are not timed.
        samples = samples[len(samples) // 2 : len(samples) * 9 // 10]
    return Counter(_kind(thread.strip(), frames, rank) for thread, *frames in samples if frames)


def _kind(thread: str, frames: list[str], rank: str) -> str:
    if thread != rank:
        return "idle" if thread == "swapper" else "agents and the rest"
    if "[kernel" in frames[0]:
        return _first(IN_THE_KERNEL, "\n".join(frames)) or "other kernel"
    if "libdalsegno" in frames[0]:
        return _first(IN_THE_LIBRARY, frames[0]) or "library"
    return "waiting" if re.search("sched_yield|vdso", frames[0]) else "program"


def _first(kinds: dict[str, str], frames: str) -> str | None:
    return next((kind for kind, names in kinds.items() if re.search(names, frames)), None)
