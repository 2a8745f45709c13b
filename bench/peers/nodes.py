"""What replication to a buddy costs. Both nodes are agents on this machine, which talk over loopback."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from .comparison import lammps_with, messages, verdict
from .figures import MIB, Figure, Measure, heading, mean_printed, ratio, row, wall_time
from .mpis import DALSEGNO, Bench, Launch

# About a snapshot of the small LAMMPS.
IMAGE_MIB = 8
SMALL_LAMMPS = replace(lammps_with(DALSEGNO, cells=10, steps=8000), transport="tcp", bind_to="none")


def two_nodes(bench: Bench) -> Iterator[str]:
    named, large = (messages("ping-pong", length, transport="tcp") for length in (8, MIB))
    wildcard = messages("wildcard", 8, transport="tcp")
    rows: list[tuple[str, Launch, Launch, Measure, float | None]] = [
        ("LAMMPS, 4,000 atoms, s / one node", _spread(SMALL_LAMMPS), SMALL_LAMMPS, wall_time, 1.05),
        ("8 B from any source, µs / a named one", _spread(wildcard), _spread(named), mean_printed, 1.5),
        ("8 B, µs / one node", _spread(named), named, mean_printed, None),
        ("1 MiB, µs / one node", _spread(large), large, mean_printed, None),
    ]
    columns = ["work / beside", "two nodes", "beside", "ratio", "target", "bare copies", "beside again"]
    yield heading("On two nodes, over tcp", columns)
    for name, launch, beside, measure, target in rows:
        ours, others, again = bench.take_turns([launch, beside, beside])
        figures = (Figure.of(map(measure, runs)) for runs in (ours, others))
        share = verdict(ratio(measure, ours, others).median, target)
        bounds = (
            1 + _time_to_copy(run.replicated_bytes) / other.seconds
            for run, other in zip(ours, others, strict=True)
        )
        bound = f"{Figure.of(bounds).median:.2f}" if measure is wall_time else ""
        noise = ratio(measure, again, others)
        yield row(name, *figures, share, target or "", bound, f"{noise.low:.2f} to {noise.high:.2f}")


def _time_to_copy(length: int) -> float:
    """Seconds to send so many bytes over loopback into files, of which two are kept."""
    piece, count = bytes(MIB), length // MIB
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as sender,
        server.accept()[0] as receiver,
        tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as folder,
        ThreadPoolExecutor() as pool,
    ):
        began, buffer = time.perf_counter(), bytearray(MIB)
        pool.submit(lambda: list(map(sender.sendall, repeat(piece, count))))
        for number, first in enumerate(range(0, count, IMAGE_MIB)):
            Path(folder, str(number - 2)).unlink(missing_ok=True)
            with Path(folder, str(number)).open("wb", buffering=0) as file:
                for _ in range(min(IMAGE_MIB, count - first)):
                    receiver.recv_into(buffer, MIB, socket.MSG_WAITALL)
                    file.write(buffer)
        return time.perf_counter() - began


def _spread(launch: Launch) -> Launch:
    return replace(launch, nodes=2)
