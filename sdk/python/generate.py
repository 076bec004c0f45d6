"""Writes `towline._sync` from `towline._async`. Run it after every change there; it needs ruff."""

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent / "src" / "towline"
ASYNC, SYNC = PACKAGE / "_async", PACKAGE / "_sync"

REWRITES = {
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\basync_": "sync_",
    r"\benter_async_context\b": "enter_context",
    r"\basynccontextmanager\b": "contextmanager",
    r"\b__a(enter|exit|iter|next)__\b": r"__\1__",
    r"\ba(close|closing|read|iter_bytes)\b": r"\1",
    r"\bGenerator\[(.+), None\]": r"Generator[\1, None, None]",
}


def generate() -> dict[str, str]:
    """The source of each file of the blocking half, by its name."""
    return {path.name: _translate(path) for path in sorted(ASYNC.glob("*.py"))}


def _translate(path: Path) -> str:
    source = path.read_text(encoding="utf-8")
    for pattern, replacement in REWRITES.items():
        source = re.sub(pattern, replacement, source)
    source = f"# Written by generate.py from _async/{path.name}. Edit that file.\n{source}"
    for tidy in (["check", "--select=I,UP028", "--fix-only", "--unsafe-fixes"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *tidy, "--quiet", "--no-cache"]
        source = subprocess.check_output(
            [*ruff, f"--stdin-filename={SYNC / path.name}"], input=source, encoding="utf-8"
        )
    return source


if __name__ == "__main__":
    sources = generate()
    for stale in SYNC.glob("*.py"):
        stale.unlink()
    for name, text in sources.items():
        (SYNC / name).write_text(text, encoding="utf-8")
