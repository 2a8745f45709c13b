"""Plots of medians, with bars between the quartiles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from .figures import Figure, size


def plot_ratios(path: Path, ratios: Sequence[tuple[str, Figure, float | None]]) -> None:
    """Each ratio has a name, and may have that of the bare copies beside it."""
    canvas = Canvas(figsize=(7, 1 + 0.27 * len(ratios)), layout="constrained")
    axes = canvas.subplots()
    names, figures = [name for name, _, _ in ratios], [figure for _, figure, _ in ratios]
    bounds = {name: bound for name, _, bound in ratios if bound}
    axes.barh(names, [figure.median for figure in figures], xerr=_spread(figures), color="#4477aa")
    axes.plot(list(bounds.values()), list(bounds), "k|", markersize=14, label="the bare copies")
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.invert_yaxis()
    axes.set_xlabel("Dalsegno's time / the faster peer's")
    axes.legend()
    _save(canvas, path)


def plot_curves(path: Path, lengths: Sequence[int], curves: Mapping[str, Sequence[Figure]]) -> None:
    """Each curve's speed, as a multiple of the first's."""
    canvas = Canvas(figsize=(7, 4), layout="constrained")
    axes = canvas.subplots()
    first_name, first = next(iter(curves.items()))
    for name, curve in curves.items():
        pairs = zip((figure.median for figure in first), curve, strict=True)
        gains = [Figure(base / its.median, base / its.high, base / its.low) for base, its in pairs]
        axes.errorbar(
            list(map(size, lengths)), [gain.median for gain in gains], _spread(gains), marker="o", label=name
        )
    axes.set_ylabel(f"speed / speed with the pipeline {first_name}")
    axes.legend()
    _save(canvas, path)


def plot_costs(path: Path, costs: Mapping[str, tuple[float, float]]) -> None:
    """What logging adds to a message in µs, with the pipeline off and on."""
    canvas = Canvas(figsize=(7, 3.5), layout="constrained")
    axes = canvas.subplots()
    for at, (name, colour) in enumerate((("pipeline off", "#cc6677"), ("pipeline on", "#4477aa"))):
        places = [place + 0.4 * at - 0.2 for place in range(len(costs))]
        axes.bar(places, [pair[at] / 1000 for pair in costs.values()], 0.4, color=colour, label=name)
    axes.set_xticks(range(len(costs)), list(costs))
    axes.axhline(0, color="grey", linewidth=0.5)
    axes.set_ylabel("what logging adds to 16 MiB, ms")
    axes.legend()
    _save(canvas, path)


def _spread(figures: Sequence[Figure]) -> list[list[float]]:
    return [[its.median - its.low for its in figures], [its.high - its.median for its in figures]]


def _save(canvas: Canvas, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dalsegno"}):
        canvas.savefig(path, metadata={"Date": None, "Creator": None})
