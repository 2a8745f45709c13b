"""What one kill costs."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from .figures import Figure, heading, row, to_disk
from .mpis import DALSEGNO, Bench, Launch, Run

RANKS = 2


@dataclass(frozen=True)
class Noted:
    run: Run
    # When the last rank got to each stage.
    times: dict[str, float]
    # By all the ranks, from the kill until they are past it.
    processor_seconds: float


def one_kill(bench: Bench) -> Iterator[str]:
    victims = ("none", "rank", "job")
    # The first job to touch so much memory is slower.
    _noted(bench, "none")
    rounds = [{victim: _noted(bench, victim) for victim in victims} for _ in range(bench.repeats)]
    if len({noted.run.output for its in rounds for noted in its.values()}) != 1:
        raise SystemExit("a recovered job has printed another result")
    (empty,) = bench.take_turns([Launch(DALSEGNO, "empty", ranks=RANKS)])

    def between(victim: str, first: str, last: str) -> Figure:
        return Figure.of((its[victim].times[last] - its[victim].times[first]) * 1e3 for its in rounds)

    def processor_time_lost(victim: str) -> Figure:
        return Figure.of(its[victim].processor_seconds * 1e3 for its in rounds)

    yield heading(
        "One kill, with `--log-memory 1GiB`, in ms", ["", "one rank restarts", "the whole job restarts"]
    )
    for name, first, last in (
        ("from SIGKILL to restored", "reached", "restored"),
        ("from the checkpoint to the kill", "saved", "reached"),
        ("the same steps again", "restored", "replayed"),
        ("wall time lost", "reached", "replayed"),
    ):
        yield row(name, *(between(victim, first, last) for victim in victims[1:]))
    yield row("processor time lost", *map(processor_time_lost, victims[1:]))
    yield row("to disk", *(to_disk(its[victim].run for its in rounds) for victim in victims[1:]))
    yield row("for scale, from launch to running", between("none", "launched", "started"), "")
    yield row("and an empty job's start and end", Figure.of(run.seconds * 1e3 for run in empty), "")


def _noted(bench: Bench, victim: str) -> Noted:
    notes = bench.folder / "unrecorded" / "notes"
    notes.parent.mkdir(exist_ok=True)
    options = f"--log-memory 1GiB --unrecorded {notes.parent}"
    notes.unlink(missing_ok=True)
    launched = time.monotonic()
    run = bench.run(Launch(DALSEGNO, "recovery", (victim, notes), RANKS, options=options))
    lines = [(stage, float(at)) for stage, at in map(str.split, notes.read_text().splitlines())]
    times = dict(lines)
    if ("restored" in times) != (victim != "none"):
        raise SystemExit("a rank was to be killed and was not, or the other way round")
    return Noted(run, times | {"launched": launched}, sum(value for name, value in lines if name == "spent"))
