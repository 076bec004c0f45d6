#!/usr/bin/env python3
"""An agent for the `jsonl` protocol that needs no model: it counts what is in its attachments."""

import json
import sys
from pathlib import Path
from typing import Any


def emit(kind: str, **fields: object) -> None:
    # Without the flush, events would wait in a buffer and a question would never be seen.
    print(json.dumps({"type": kind, **fields}), flush=True)


def receive() -> dict[str, Any]:
    # As bytes, since the line is UTF-8 whatever the locale is.
    message: dict[str, Any] = json.loads(sys.stdin.buffer.readline())
    return message


def ask(question: str, options: list[str]) -> str:
    """Gives the first option if the answer is none of them, or if no one can answer."""
    emit("ask_user", question=question, options=options)
    answer = str(receive()["answer"]).strip().lower()
    return answer if answer in options else options[0]


def count(path: Path, unit: str) -> int:
    if unit == "bytes":
        return path.stat().st_size
    with path.open("rb") as lines:
        return sum(len(line.split()) if unit == "words" else 1 for line in lines)


def main() -> None:
    turn = receive()
    earlier = sum(message["role"] == "user" for message in turn["history"])
    report = [f"Turn {earlier + 1}: {turn['prompt']}"]
    if turn["from"]:
        report.append(f"Signed by {turn['from']}")

    chosen = ask("Count lines or words?", ["lines", "words"]) if turn["files"] else ""
    for file in turn["files"]:
        name = file["name"]
        unit = "bytes" if file["mime_type"].startswith("image/") else chosen
        emit("tool_call", tool_id=name, name="count", args={"path": file["path"], "unit": unit})
        found = f"{count(Path(file['path']), unit)} {unit}"
        emit("tool_result", tool_id=name, status="success", result=found)
        report.append(f"{name}: {found}")
    emit("result", result="\n".join(report))


if __name__ == "__main__":
    main()
