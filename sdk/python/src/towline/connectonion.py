"""Serves a ConnectOnion `Agent` over the `jsonl` protocol, one turn a process.

    towline-executor --agent-protocol jsonl --agent 'python -m towline.connectonion agent.py'

It is a command and not a function because it must own standard output before the agent's module,
or the library, has had a chance to print.
"""

import argparse
import importlib
import importlib.util
import json
import os
import sys
import threading
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from ._models import Json

if TYPE_CHECKING:
    from connectonion import Agent  # type: ignore[import-untyped]

# The rest is the library's bookkeeping, which repeats the whole session after every step.
_FORWARDED = ("assistant", "thinking", "tool_call", "tool_result", "ask_user")
# The executor numbers events itself, and `raw_output` repeats `result`.
_DROPPED = ("id", "raw_output")
_ALLOW, _DENY = "allow", "deny"
_NO_ANSWER = "No one is there to answer. Do not take this as consent."


class _Channel:
    """The protocol's two pipes. Whatever else prints goes to standard error, children included."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._writing = threading.Lock()
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def read(self) -> Json | None:
        line = self._input.readline()
        return json.loads(line) if line else None

    def write(self, event: Json) -> None:
        # Tools take and return what they like, but JSON has no objects, NaN or lone surrogates.
        plain = json.loads(json.dumps(event, default=str, skipkeys=True), parse_constant=str)
        line = json.dumps(plain, ensure_ascii=False).encode(errors="replace")
        with self._writing:
            self._output.write(line + b"\n")
            self._output.flush()


class _AgentIo:
    """The methods that ConnectOnion's tools and plugins call on `agent.io`."""

    def __init__(self, channel: _Channel) -> None:
        self._channel = channel
        self._open_question: str | None = None

    def send(self, event: Json) -> None:
        kind = event.get("type")
        if kind in ("ask_user", "approval_needed"):
            self._open_question = kind
        if kind == "approval_needed":
            arguments = json.dumps(event.get("arguments"), ensure_ascii=False, default=str)
            question = f"Run {event.get('tool')} with {arguments}?"
            event = {"type": "ask_user", "question": question, "options": [_ALLOW, _DENY]}
        if event.get("type") in _FORWARDED:
            self._channel.write({key: event[key] for key in event if key not in _DROPPED})

    def receive(self) -> Json:
        kind, self._open_question = self._open_question, None
        line = self._channel.read() if kind else None
        answer = line.get("answer") if line else None
        if answer is None:
            # Tools that gate an action read this type as a refusal; `ask_user` reads the text.
            return {"type": "io_closed", "answer": _NO_ANSWER}
        if kind == "approval_needed":
            return {"approved": answer is True or str(answer).strip().lower() == _ALLOW}
        return {"answer": answer}

    def receive_all(self, msg_type: str | None = None) -> list[Json]:
        """Nothing comes unasked: the executor cancels a turn by ending the process."""
        return []

    def log(self, event_type: str, **data: object) -> None:
        self.send({"type": event_type, **data})

    def request_approval(self, tool: str, arguments: Json, *, context: object = None) -> bool:
        self.send({"type": "approval_needed", "tool": tool, "arguments": arguments})
        return bool(self.receive().get("approved"))

    def send_image(self, image_data: str) -> None:
        self._channel.write({"type": "agent_image", "image": image_data})


def _load(target: str) -> "Agent":
    from connectonion import Agent

    source, _, name = target.partition(":")
    if source.endswith(".py"):
        # As when Python runs a script, the modules beside it can be imported.
        path = Path(source).resolve(strict=True)
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location("__agent__", path)
        assert spec and spec.loader, "a .py file has a loader"
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    found = getattr(module, name or "agent")
    agent = found() if callable(found) else found
    if not isinstance(agent, Agent):
        raise TypeError(f"{target} is neither a ConnectOnion Agent nor a function that returns one")
    return agent


def _run(agent: "Agent", turn: Json, channel: _Channel) -> str:
    agent.io = _AgentIo(channel)
    if turn["files"]:
        # Given `files`, the library would save them a second time. It gets the executor's
        # reminder instead, in the place and the form of its own.
        reminder = {
            "role": "user",
            "content": turn["message"]["content"][-1]["text"],
            "internal": True,
        }
        agent.events["after_user_input"].insert(
            0, lambda agent: agent.current_session["messages"].append(reminder)
        )
    session = {
        "session_id": turn["session_id"],
        "messages": turn["history"],
        "turn": sum(message["role"] == "user" for message in turn["history"]),
    }
    return str(agent.input(turn["prompt"], session=session, images=turn["images"]) or "")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m towline.connectonion")
    parser.add_argument(
        "target",
        metavar="FILE.py[:NAME] or MODULE[:NAME]",
        help="an Agent, or a function that returns one; NAME defaults to agent",
    )
    target = parser.parse_args().target
    channel = _Channel()
    try:
        turn = channel.read()
        if turn is None:
            raise EOFError("no turn on standard input; run this with --agent-protocol jsonl")
        channel.write({"type": "result", "result": _run(_load(target), turn, channel)})
    except Exception as error:
        traceback.print_exc()
        channel.write({"type": "error", "message": f"{type(error).__name__}: {error}"})
        sys.exit(1)


if __name__ == "__main__":
    _main()
