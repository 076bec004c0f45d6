"""Which of a local directory's entries a copy takes. A name has `/`, and the root's is `.`."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ._gitignore import GIT, Patterns, Rules

ROOT = "."

Entry = tuple[str, OSError | None]
"""A name, and why it cannot be read if so. Directories come before what is in them."""


class Filter:
    def __init__(self, gitignore: bool = False, exclude: str | Iterable[str] = ()) -> None:
        self.gitignore = gitignore
        self.exclude = exclude if isinstance(exclude, str) else "\n".join(exclude)
        lines = re.split(r"\r?\n", self.exclude.removeprefix("\ufeff"))
        self._patterns = Patterns(map(_as_in_a_file, lines), strict=True)

    def is_empty(self) -> bool:
        return not (self.gitignore or self.exclude)

    def leaves_out(self, name: str, is_directory: bool, rules: Rules | None = None) -> bool:
        """As in git, the caller's patterns outrank the `rules` of the name's directory."""
        if (verdict := self._patterns.verdict(name, is_directory)) is not None:
            return verdict
        last = posixpath.basename(name)
        # A file system may not tell the cases apart.
        if self.gitignore and last.lower() == GIT:
            return True
        return rules is not None and rules.ignores(last, is_directory)


def walk(root: Path, keep: Filter) -> Iterator[Entry]:
    """All that `keep` lets through. If the root itself cannot be read, that is raised."""
    waiting = _content(root, "", keep, Rules.at(root) if keep.gitignore else None)
    yield ROOT, None
    while waiting:
        name, is_directory, rules = waiting.pop()
        try:
            if is_directory:
                last = posixpath.basename(name)
                inner = rules.enter(last) if rules and last != GIT else None
                waiting += _content(root / name, f"{name}/", keep, inner)
        except OSError as error:
            yield name, error
        else:
            yield name, None


def with_parents(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Writing in a directory needs its mode and moves its time, so an archive has those too."""
    given = {ROOT}
    yield ROOT, None
    for name, error in entries:
        parents = (name[: slash.start()] for slash in re.finditer("/", name))
        for step in (*parents, name):
            if step not in given:
                given.add(step)
                yield step, error if step == name else None


def _content(
    directory: Path, prefix: str, keep: Filter, rules: Rules | None
) -> list[tuple[str, bool, Rules | None]]:
    with os.scandir(directory) as entries:
        found = [(prefix + it.name, it.is_dir(follow_symlinks=False), rules) for it in entries]
    return [entry for entry in found if not keep.leaves_out(*entry)]


def _as_in_a_file(pattern: str) -> str:
    """In a file, `#a` would be a comment and `./a` would match nothing."""
    return re.sub(r"^(!?)\./", r"\1/", re.sub("^#", r"\\#", pattern))
