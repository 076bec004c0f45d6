"""Searching a tree of 100,000 files through the API, against ripgrep run beside the tree."""

import json
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter
from urllib.parse import urlencode

from bench.clients import CURL
from bench.report import TOWLINE, Row, never_above, ratio_at_most
from bench.rig import BenchError, output_of
from bench.run import Run
from bench.towline import Towline, start_towline

FILES = 100_000
RIPGREP = "ripgrep"
# The same files as a search takes, in whatever order is fastest.
RG = ["rg", "--no-config", "--hidden", "--no-require-git", "--line-number", "--no-heading"]
# One file in each 200 has a line that all of these match.
PATTERNS = {
    "a word": "handle_timeout",
    "a pattern": r"(?i)\bfn\s+\w+_TIMEOUT\(",
    "a pattern with no fixed text": r"[a-z]+[A-Z]\d{3}",
}
GLOB = "*00.rs"


def search(run: Run) -> Iterator[Row]:
    def ours(towline: Towline, pattern: str, glob: str = "") -> float:
        query = urlencode({"path": root, "pattern": pattern, "glob": glob})
        printed, ms = _timed(*CURL, *towline.request(f"files/search?{query}"))
        check([f"{it['path']}:{it['line']}:{it['text']}" for it in json.loads(printed)["matches"]])
        return ms

    def theirs(pattern: str, glob: str = "") -> float:
        printed, ms = _timed(*RG, *(["--glob", glob] if glob else []), pattern, root)
        check(sorted(printed.splitlines()))
        return ms

    def check(found: list[str]) -> None:
        if found != expected:
            raise BenchError(f"{len(found)} matches are not the {len(expected)} that are there")

    root = run.rig.folder("search")
    expected = _write_project(root)
    with start_towline(run.rig) as towline:
        for name, pattern in PATTERNS.items():
            sides = {TOWLINE: partial(ours, towline, pattern), RIPGREP: partial(theirs, pattern)}
            work = f"Search {FILES:,} files for {name}"
            yield ratio_at_most(1.5, work, "ms", run.interleave(sides), RIPGREP)
        sides = {
            TOWLINE: partial(ours, towline, "timeout\\(", GLOB),
            RIPGREP: partial(theirs, "timeout\\(", GLOB),
        }
        work = f"Search the one in 100 of them that `{GLOB}` names"
        yield ratio_at_most(1.5, work, "ms", run.interleave(sides), RIPGREP)
        peak = towline.executor.memory_mb("VmHWM")
    shutil.rmtree(root)
    yield never_above(32, "Executor's peak memory for that", "MB", [peak])


CASES = [search]


def _timed(*command: str | Path) -> tuple[str, float]:
    started = perf_counter()
    return output_of(*command), (perf_counter() - started) * 1000


def _write_project(root: Path) -> list[str]:
    """Write source files of about 4 KB, and return the lines that match as ripgrep prints them."""
    choose = random.Random(1)
    words = ["let", "fn", "self", "handle", "timeout", "größe", "value", "=", "(", ")", "42", "Ok"]
    lines = [" ".join(choose.choices(words, k=8)) + "\n" for _ in range(1000)]
    wanted, expected = "fn handle_timeout(codeX408: u16) {", []
    (root / ".gitignore").write_text("*.log\n/target\nnode_modules/\n*.py[cod]\n")
    for number in range(FILES):
        file = root / f"package-{number // 1000:03}/module-{number // 20:04}/file-{number:06}.rs"
        if number % 20 == 0:
            file.parent.mkdir(parents=True)
        content = choose.choices(lines, k=choose.randint(10, 200))
        if number % 200 == 0:
            content.append(f"{wanted}\n")
            expected.append(f"{file}:{len(content)}:{wanted}")
            file.with_suffix(".log").write_text(wanted)
        file.write_text("".join(content), encoding="utf-8")
    return expected
