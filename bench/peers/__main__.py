"""Prints the tables as they fill, and leaves them in FOLDER with the plots."""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from . import (
    abis,
    applications,
    comparison,
    journal,
    nodes,
    one_sided,
    profiles,
    recovery,
    scaling,
    settings,
    shaped,
    snapshots,
    standard_input,
)
from .mpis import Bench

parser = argparse.ArgumentParser(prog="peers", description=__doc__)
parser.add_argument("dalsegno", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--repeats", type=int, default=5, help="how often each job is started")
parser.add_argument("--tables", type=re.compile, default="", help="only the tables whose names match")
parser.add_argument("--rows", type=re.compile, default="", help="only these rows of 'peers' and 'journal'")
parser.add_argument("--baseline", type=Path, help="the dalsegno that 'journal' and 'front-ends' compare with")
parser.add_argument("--shrink", type=int, default=1, help="divides the work of the long tables")
chosen = parser.parse_args()

TABLES: dict[str, Callable[[Bench], Iterator[str]]] = {
    "peers": lambda bench: comparison.compare(bench, chosen.rows),
    "front-ends": abis.front_ends,
    "one-sided": lambda bench: one_sided.windows_and_files(bench, chosen.shrink),
    "input": lambda bench: standard_input.lines(bench, chosen.shrink),
    "applications": lambda bench: applications.beside_their_own(bench, chosen.shrink),
    "nodes": nodes.two_nodes,
    "shaped": shaped.link,
    "profiles": lambda bench: profiles.shares(bench, chosen.shrink),
    "journal": lambda bench: journal.files(bench, chosen.rows, chosen.shrink),
    "protection": settings.protection,
    "pipeline": settings.pipeline,
    "disk": settings.disk,
    "recovery": recovery.one_kill,
    "stencil": lambda bench: snapshots.stencil(bench, chosen.shrink),
    "images": snapshots.images,
    "queues": scaling.queues,
    "long-run": scaling.long_run,
    "memory": scaling.memory,
}

bench = Bench(chosen.dalsegno, chosen.folder, chosen.repeats, chosen.baseline)
with (bench.folder / "results.md").open("w") as results:
    for name in filter(chosen.tables.search, TABLES):
        for line in TABLES[name](bench):
            print(line, flush=True)
            print(line, file=results, flush=True)
