"""How much of logging's cost the pipeline leaves exposed, on a link of a known rate.

The link is loopback in a network namespace of the benchmark's own, shaped by a token bucket.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from math import hypot, sqrt
from statistics import fmean, stdev

from .comparison import messages, with_argument
from .figures import heading, number, row
from .mpis import DALSEGNO, TIME_LIMIT, Bench, Launch
from .plots import plot_costs

GIGABITS = (1, 10, 25)
BITS = 8 * (16 << 20)
FRAGMENT = 512 << 10
# On the link of 10 Gb/s.
TARGET = 0.1
MODES = ("unlogged_off_us", "unlogged_on_us", "pipeline_off_us", "pipeline_on_us")
SHAPE = (
    'ip link set lo up && tc qdisc add dev lo root tbf rate "$0"gbit burst 256kb latency 50ms && exec "$@"'
)


def link(bench: Bench) -> Iterator[str]:
    modes = ["unlogged off", "unlogged on", "logged off", "logged on"]
    columns = ["Gb/s", "log", *modes, "exposed", "target", "one fragment", "checkpoints"]
    yield heading("16 MiB over a shaped link, means in µs", columns)
    costs = {}
    for rate in GIGABITS:
        measured = _measure(bench, rate)
        for log in ("buffered", "direct"):
            samples, checkpoints = measured[log, BITS // 8]
            unlogged_off, unlogged_on, off, on = means = [fmean(mode) for mode in samples]
            if min(means) < 0.95 * BITS / rate / 1000:
                raise SystemExit(f"some messages did not cross the link of {rate} Gb/s: {means}")
            costs[f"{rate} Gb/s\n{log}"] = (off - unlogged_off, on - unlogged_on)
            share = (on - unlogged_on) / (off - unlogged_off)
            error = hypot(*(stdev(mode) / sqrt(len(mode)) for mode in samples[1::2])) / abs(
                off - unlogged_off
            )
            exposed = f"**{share:.1%}**" if rate == 10 and share > TARGET else f"{share:.1%}"
            # Nothing can move before the first fragment is logged, or be checked before the last has come.
            alone, logged = map(fmean, measured[log, FRAGMENT][0][1::2])
            bound = f"{(logged - alone) / (off - unlogged_off):.1%}"
            target = f"{TARGET:.0%}" if rate == 10 else ""
            saving = f"{checkpoints / (off - unlogged_off):.1%}"
            yield row(rate, log, *map(number, means), f"{exposed} ±{error:.1%}", target, bound, saving)
    plot_costs(bench.folder / "shaped.svg", costs)


def ping_pong(rate: int) -> Launch:
    """As the command's own."""
    launch = with_argument(messages("ping-pong", BITS // 8, transport="tcp"), "checkpoints")
    return replace(launch, around=_behind_link(rate))


def _behind_link(rate: int) -> list[str]:
    as_root = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", *as_root, "--net", "sh", "-c", SHAPE, str(rate)]


def _measure(bench: Bench, rate: int) -> dict[tuple[str, int], tuple[list[list[float]], float]]:
    """For each kind of log and each size, the samples of each mode, and what checkpoints add."""
    path = bench.folder / "overhead.json"
    samples = 3 * bench.repeats if rate == 1 else 12 * bench.repeats
    options = f"bench overhead --transport tcp --sizes {FRAGMENT},16MiB --samples {samples} --json"
    command = [str(bench.builds[DALSEGNO]), *options.split(), str(path)]
    subprocess.run(
        [*_behind_link(rate), *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIME_LIMIT,
        check=True,
    )
    results = json.loads(path.read_text())["results"]
    return {
        (its["log"], its["bytes"]): ([its["samples"][mode] for mode in MODES], its["checkpoint_us"])
        for its in results
    }
