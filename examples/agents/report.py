#!/usr/bin/env python3
"""An agent for the `jsonl` protocol that needs no model: it writes a report on its attachments.

It shows what a client can do with events: it streams Markdown, runs a command, edits a file with a
diff, and asks before it replaces an earlier report.
"""

import difflib
import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

REPORT = Path("report.md")


def emit(event: str, **fields: object) -> None:
    print(json.dumps({"type": event, **fields}), flush=True)


def receive() -> dict[str, Any]:
    message: dict[str, Any] = json.loads(sys.stdin.buffer.readline())
    return message


def say(text: str) -> str:
    """Streams `text` a word at a time, as a model would."""
    for word in re.findall(r"\S+\s*", text):
        emit("assistant", content=word, delta=True)
        time.sleep(0.02)
    return text


def measure(file: dict[str, Any]) -> str:
    """Gives the file's row of the table."""
    name = file["name"]
    command = ["wc", "-lwc", str(Path(file["path"]).resolve().relative_to(Path.cwd()))]
    emit("tool_call", tool_id=name, name="Count", kind="execute", command=shlex.join(command))
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    emit("tool_result", tool_id=name, status="success", result=output, exit_code=0)
    return f"| `{name}` | {' | '.join(output.split()[:3])} |\n"


def write(text: str) -> bool:
    old = REPORT.read_text(encoding="utf-8") if REPORT.exists() else ""
    if old:
        emit("ask_user", question=f"Replace the {REPORT} that is there?", options=["Yes", "No"])
        if str(receive()["answer"]).lower() != "yes":
            return False
    before = str(REPORT) if old else "/dev/null"
    diff = difflib.unified_diff(old.splitlines(True), text.splitlines(True), before, str(REPORT))
    emit("tool_call", tool_id="write", name=f"Write {REPORT}", kind="edit", diff="".join(diff))
    REPORT.write_text(text, encoding="utf-8")
    emit("tool_result", tool_id="write", status="success", result="")
    return True


def main() -> None:
    files = receive()["files"]
    if not files:
        emit("result", result=say("Attach a file or two, and I will write a **report** on them."))
        return
    say("I will measure each file, and then write the figures down.")
    table = "| File | Lines | Words | Bytes |\n|---|--:|--:|--:|\n" + "".join(map(measure, files))
    is_written = write(f"# Report\n\n{table}")
    outcome = f"The figures are in [{REPORT}]({REPORT})" if is_written else "I wrote nothing"
    emit("result", result=say(f"**Done.** {outcome}.\n\n{table}"))


if __name__ == "__main__":
    main()
