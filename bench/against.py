"""One case on two builds in turn, and each of its figures beside the other build's."""

from collections.abc import Callable, Iterator

from bench.report import Row
from bench.run import Run

OTHER = "the other build"

Case = Callable[[Run], Iterator[Row]]


def compare(name: str, case: Case, this: Run, other: Run) -> Iterator[Row]:
    """Run one round at a time, since the machine's speed drifts."""
    rounds = this.rounds
    results: dict[Run, list[list[Row]]] = {this: [], other: []}
    for number in range(rounds):
        for run in (other, this) if number % 2 else (this, other):
            run.rounds, before = 1, run.rig.daemons_cpu_seconds()
            rows = list(case(run))
            used = (run.rig.daemons_cpu_seconds() - before) * 1000
            rows.append(Row(f"The daemons' CPU time for a round of `{name}`", "ms", [used]))
            results[run].append(rows)
    previous = None
    for ours, theirs in zip(_merged(results[this]), _merged(results[other]), strict=True):
        # A case repeats a figure for each of its peers.
        if ours != previous:
            yield Row(ours.work, ours.unit, ours.towline, OTHER, theirs.towline)
        previous = ours


def _merged(rounds: list[list[Row]]) -> Iterator[Row]:
    for rows in zip(*rounds, strict=True):
        yield Row(rows[0].work, rows[0].unit, [figure for row in rows for figure in row.towline])
