"""Cases that list: a usual tree against find, and ten times the usual size against a tenth."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bench.clients import CURL, JSON, Request, repeat, wall_seconds
from bench.report import TOWLINE, Row, Samples, ratio_at_most
from bench.rig import BenchError
from bench.run import Run
from bench.towline import Towline, start_towline

PAGE = 10_000
FIND = "`find -printf`"
TENTH = "a tenth as many"
# What a figure that should not depend on the size may grow by, for noise and caches.
SLACK = 1.5


def tree(run: Run) -> Iterator[Row]:
    root, printed = run.rig.folder("tree"), run.data / "listing"
    for number in range(100):
        _fill(root / f"folder-{number:03}", 99)
    expected = sorted(str(path) for path in root.rglob("*"))

    def towline() -> float:
        seconds = wall_seconds(*CURL, *run.towline.listing(root), "--output", printed)
        _check([item["path"] for item in json.loads(printed.read_text())["items"]], expected)
        return seconds * 1000

    def find() -> float:
        fields = r"%p\t%f\t%s\t%y\t%T+\t%m\n"
        seconds = wall_seconds("find", root, "-mindepth", "1", "-fprintf", printed, fields)
        _check(sorted(line.split("\t")[0] for line in printed.read_text().splitlines()), expected)
        return seconds * 1000

    samples = run.interleave({TOWLINE: towline, FIND: find})
    yield ratio_at_most(1, "List 10,000 entries recursively", "ms", samples, FIND)


def million(run: Run) -> Iterator[Row]:
    def page_ms(towline: Towline, folder: Path, size: int) -> float:
        times, listed = [], 0
        for page, seconds in _pages(towline.listing(folder)):
            names = [item["name"] for item in page["items"]]
            _check(names, [_name(listed + number) for number in range(PAGE)])
            times.append(seconds)
            listed += PAGE
        if listed != size:
            raise BenchError(f"a listing of {listed} is not the {size} that are there")
        return sum(times) / len(times) * 1000

    root = run.rig.folder("million")
    sizes = {TOWLINE: 1_000_000, TENTH: 100_000}
    folders = {side: _fill(root / str(size), size) for side, size in sizes.items()}
    with ExitStack() as stack:
        sides = {side: stack.enter_context(start_towline(run.rig)) for side in sizes}
        times = run.interleave({s: partial(page_ms, sides[s], folders[s], sizes[s]) for s in sizes})
        peaks: Samples = {side: [sides[side].executor.memory_mb("VmHWM")] for side in sizes}
    shutil.rmtree(root)
    work = "List a directory of a million entries"
    yield ratio_at_most(SLACK, work, "ms a page of 10,000", times, TENTH)
    yield ratio_at_most(SLACK, "Executor's peak memory for that", "MB", peaks, TENTH)


def instances(run: Run) -> Iterator[Row]:
    def page_ms(towline: Towline, expected: list[str]) -> float:
        pages = list(_pages([f"{towline.instances_url}?limit=1000", *towline.auth]))
        found = [each["instance_id"] for page, _ in pages for each in page["instances"]]
        _check(sorted(found), expected)
        return sum(seconds for _, seconds in pages) / len(found) * 1000 * 1000

    def register(towline: Towline, count: int) -> list[str]:
        create = [towline.instances_url, *towline.auth, *JSON, "--data", "{}"]
        made = [json.loads(answer)["instance_id"] for answer, _ in repeat(create, count - 1)]
        return sorted([towline.instance_id, *made])

    sizes = {TOWLINE: 10_000, TENTH: 1_000}
    with ExitStack() as stack:
        sides = {side: stack.enter_context(start_towline(run.rig)) for side in sizes}
        ids = {side: register(sides[side], size) for side, size in sizes.items()}
        times = run.interleave({s: partial(page_ms, sides[s], ids[s]) for s in sizes})
        peaks: Samples = {side: [sides[side].frontend.memory_mb("VmHWM")] for side in sizes}
    yield ratio_at_most(SLACK, "List 10,000 instances", "ms a page of 1,000", times, TENTH)
    yield ratio_at_most(SLACK, "Frontend's peak memory for that", "MB", peaks, TENTH)


CASES = [tree, million, instances]


def _pages(request: Request) -> Iterator[tuple[Any, float]]:
    """Follow `next` to the end, yielding each page and the seconds it took."""
    url, *options = request
    after = ""
    while True:
        [(answer, seconds)] = repeat([url + after, *options], 1)
        page = json.loads(answer)
        yield page, seconds
        if not page.get("next"):
            return
        after = f"&after={quote(page['next'])}"


def _fill(folder: Path, count: int) -> Path:
    folder.mkdir()
    for step in range(count):
        # A prime stride: the order of creation, which tmpfs keeps, is not the order of the names.
        os.mknod(f"{folder}/{_name(step * 611_953 % count)}")
    return folder


def _name(number: int) -> str:
    return f"file-{number:07}.txt"


def _check(listed: list[str], expected: list[str]) -> None:
    if listed != expected:
        raise BenchError(f"a listing of {len(listed)} is not the {len(expected)} that are there")
