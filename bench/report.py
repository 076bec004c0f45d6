"""Figures, their targets, and the Markdown table that shows them."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from bench.cpu import Rate
from bench.rig import MB

TOWLINE = "Towline"

# One figure a round, by the name of the side that was measured.
Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    towline: list[float]
    peer_name: str = ""
    peer: Sequence[float] = ()
    target: str = ""
    met: bool = True
    # The target for the ratio, if that is what the target is for.
    bound: float = 0
    less_is_better: bool = False

    @property
    def ratio(self) -> float:
        return median(self.towline) / median(self.peer)


def ratio_at_least(bound: float, work: str, unit: str, samples: Samples, peer: str) -> Row:
    row = Row(work, unit, samples[TOWLINE], peer, samples[peer], f"≥ {bound:.2f}", bound=bound)
    return replace(row, met=row.ratio >= bound)


def ratio_at_most(bound: float, work: str, unit: str, samples: Samples, peer: str) -> Row:
    row = Row(work, unit, samples[TOWLINE], peer, samples[peer], f"≤ {bound:.2f}", bound=bound)
    return replace(row, met=row.ratio <= bound, less_is_better=True)


def never_above(bound: float, work: str, unit: str, figures: list[float]) -> Row:
    """A ceiling on Towline alone, which the worst round has to meet."""
    return Row(work, unit, figures, target=f"≤ {bound:g} {unit}", met=max(figures) <= bound)


def heading(rounds: int) -> str:
    return (
        f"{_hardware()}.\n"
        f"Interleaved rounds: up to {rounds}. Each figure is the median (lowest to highest).\n\n"
        "| Work | Towline | CPU | Beside | Its figure | Its CPU | Ratio | Target | Met |\n"
        "|---|--:|--:|---|--:|--:|--:|---|---|"
    )


def line(row: Row) -> str:
    cells = [
        f"{row.work}, {row.unit}",
        _spread(row.towline),
        _cpu(row.towline),
        row.peer_name,
        _spread(row.peer) if row.peer else "",
        _cpu(row.peer),
        f"{row.ratio:.2f}" if row.peer and median(row.peer) else "",
        row.target,
        ("yes" if row.met else "**no**") if row.target else "",
    ]
    return f"| {' | '.join(cells)} |"


def _spread(figures: Sequence[float]) -> str:
    if len(figures) == 1:
        return _number(figures[0])
    return f"{_number(median(figures))} ({_number(min(figures))} to {_number(max(figures))})"


def _cpu(figures: Sequence[float]) -> str:
    rates = [figure for figure in figures if isinstance(figure, Rate)]
    return f"{_number(median(rate.cpu for rate in rates))} {rates[0].cpu_unit}" if rates else ""


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def _hardware() -> str:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    models = (value.strip() for key, _, value in fields if key.strip() == "model name")
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / MB / 1024
    return (
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} CPUs, "
        f"{memory_gb:.0f} GB, Linux {platform.release()}"
    )
