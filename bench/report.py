"""Figures, their targets, and the Markdown table that shows them."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.rig import MB


@dataclass(frozen=True)
class Samples:
    """One figure a round from each side. `peer` is empty where Towline is measured alone."""

    towline: list[float]
    peer: list[float]

    @property
    def ratio(self) -> float:
        return median(self.towline) / median(self.peer)


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    samples: Samples
    target: str
    met: bool


def ratio_at_least(bound: float, work: str, unit: str, samples: Samples) -> Row:
    return Row(work, unit, samples, f"ratio ≥ {bound:.2f}", samples.ratio >= bound)


def ratio_at_most(bound: float, work: str, unit: str, samples: Samples) -> Row:
    return Row(work, unit, samples, f"ratio ≤ {bound:.2f}", samples.ratio <= bound)


def never_above(bound: float, work: str, unit: str, figures: list[float]) -> Row:
    """A ceiling on Towline alone, which the worst round has to meet."""
    return Row(work, unit, Samples(figures, []), f"≤ {bound:g} {unit}", max(figures) <= bound)


def heading(rounds: int) -> str:
    return (
        f"{_hardware()}. Loopback, files in memory.\n"
        f"Interleaved rounds: {rounds}. Each figure is the median (lowest to highest).\n\n"
        "| Work | Towline | nginx behind `ssh -R` | Ratio | Target | Met |\n"
        "|---|--:|--:|--:|---|---|"
    )


def line(row: Row) -> str:
    cells = [
        f"{row.work}, {row.unit}",
        _spread(row.samples.towline),
        _spread(row.samples.peer) if row.samples.peer else "",
        f"{row.samples.ratio:.2f}" if row.samples.peer else "",
        row.target,
        "yes" if row.met else "**no**",
    ]
    return f"| {' | '.join(cells)} |"


def _spread(figures: list[float]) -> str:
    return f"{_number(median(figures))} ({_number(min(figures))} to {_number(max(figures))})"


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
