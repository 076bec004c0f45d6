"""What git ignores. Its index is not read, so a file that is tracked despite a rule is ignored."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

GIT = ".git"
# The named classes, such as `[:digit:]`, that git has and pathspec lacks.
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": " \t",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Patterns:
    """The lines of one file of rules. They judge a name itself, and not the directories above it.

    One that is not valid raises `ValueError` if `strict`. To git, it matches nothing.
    """

    def __init__(self, lines: Iterable[str], strict: bool = False) -> None:
        self._rules: list[tuple[re.Pattern[str], bool, bool]] = []
        for line in lines:
            pattern, is_for_directories = _for_pathspec(line)
            try:
                regex, ignores = GitIgnoreSpecPattern.pattern_to_regex(pattern)
                if regex is None and strict and pattern.lstrip("!/"):
                    raise ValueError("a `[` in it begins no valid class")
                if regex is not None:
                    self._rules.append((re.compile(regex, re.S), bool(ignores), is_for_directories))
            except (ValueError, re.error) as cause:
                if strict:
                    raise ValueError(f"cannot exclude {line!r}: {cause}") from None

    def verdict(self, name: str, is_directory: bool) -> bool | None:
        """Whether the last line that matches ignores `name`, if any does."""
        name = _bytewise(name)
        for regex, ignores, is_for_directories in reversed(self._rules):
            # The group stands for "or anything below", and only an expression with it has an end.
            matches = regex.fullmatch if regex.groups else regex.search
            if (is_directory or not is_for_directories) and matches(name):
                return ignores
        return None


@dataclass(frozen=True)
class Rules:
    """Those for the entries of `directory`: each file's, nearest first, and the way from there."""

    directory: Path
    levels: tuple[tuple[Patterns, str], ...] = ()

    @classmethod
    def at(cls, root: Path) -> "Rules":
        """Those from above `root` count, unless they ignore it: whoever names it wants it."""
        root = root.resolve()
        tops = (path for path in (root, *root.parents) if os.path.exists(path / GIT))
        top = next(tops, Path(root.anchor))
        rules = cls(top)._with_own()
        for name in root.relative_to(top).parts:
            rules = (cls(rules.directory) if rules.ignores(name, True) else rules).enter(name)
        return rules

    def enter(self, name: str) -> "Rules":
        levels = tuple((patterns, f"{way}{name}/") for patterns, way in self.levels)
        return Rules(self.directory / name, levels)._with_own()

    def ignores(self, name: str, is_directory: bool) -> bool:
        for patterns, way in self.levels:
            if (verdict := patterns.verdict(way + name, is_directory)) is not None:
                return verdict
        return False

    def _with_own(self) -> "Rules":
        rules = self
        if os.path.exists(self.directory / GIT):
            rules = Rules(self.directory)
            # These two may well be another user's.
            with suppress(OSError):
                rules = rules._with(_global_file())
            with suppress(OSError):
                rules = rules._with(_common_directory(self.directory / GIT) / "info" / "exclude")
        return rules._with(self.directory / ".gitignore")

    def _with(self, file: Path) -> "Rules":
        if not os.path.isfile(file):
            return self
        lines = _text(file).replace("\r\n", "\n").split("\n")
        return Rules(self.directory, ((Patterns(lines), ""), *self.levels))


def _for_pathspec(line: str) -> tuple[str, bool]:
    """The pattern, and whether it is for directories. To pathspec, `a/` is all that is in `a`."""
    line = re.sub(r"(?<!\\) +\Z", "", _bytewise(line))
    pattern = re.sub(r"\[:(\w+):]", lambda name: _CLASSES.get(name[1], name[0]), line)
    # pathspec strips any white space from the end, and git only spaces.
    return re.sub(r"\\?(\s)\Z", r"[\1]", pattern.removesuffix("/")), line.endswith("/")


def _bytewise(text: str) -> str:
    """To git, `?` is one byte."""
    return text if text.isascii() else text.encode("utf-8", "surrogateescape").decode("latin-1")


def _common_directory(git: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that leads there."""
    if git.is_file():
        git = git.parent / _text(git).removeprefix("gitdir:").strip()
    return git / _text(git / "commondir").strip() if (git / "commondir").is_file() else git


def _global_file() -> Path:
    home = Path(os.path.expanduser("~"))
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git"
    for settings in filter(os.path.isfile, (home / ".gitconfig", folder / "config")):
        if named := re.search(r'(?im)^\s*excludesfile\s*=\s*"?(.+?)"?\s*$', _text(settings)):
            return Path(os.path.expanduser(named[1]))
    return folder / "ignore"


def _text(file: Path) -> str:
    return file.read_bytes().decode("utf-8-sig", "surrogateescape")
