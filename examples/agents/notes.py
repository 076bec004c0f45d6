#!/usr/bin/env python3
"""An agent for the `acp` protocol that needs no model: with permission, it notes each prompt down.

It takes one turn at a time. Requests that arrive while it waits for permission are kept for later.
"""

import json
import sys
import uuid
from collections import deque
from typing import Any

Message = dict[str, Any]

NOTES = "notes.md"
METHOD_NOT_FOUND = -32601

waiting: deque[Message] = deque()


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive() -> Message:
    line = sys.stdin.buffer.readline()
    if not line:
        sys.exit()
    message: Message = json.loads(line)
    return message


def call(method: str, **params: object) -> Message:
    request = str(uuid.uuid4())
    send(id=request, method=method, params=params)
    while (message := receive()).get("id") != request:
        waiting.append(message)
    return message


def prompt(session: str, blocks: list[Message]) -> str:
    """Runs a turn, and returns why it stopped."""

    def update(name: str, **fields: object) -> None:
        params = {"sessionId": session, "update": {"sessionUpdate": name, **fields}}
        send(method="session/update", params=params)

    texts = [block["text"] for block in blocks if block["type"] == "text"]
    words = [text for text in texts if not text.startswith("<system-reminder>")]
    links = [f"<{block['uri']}>" for block in blocks if block["type"] == "resource_link"]
    note = " ".join(words + links)

    tool_id = str(uuid.uuid4())
    tool = {"toolCallId": tool_id, "title": f"writing to {NOTES}", "rawInput": {"note": note}}
    update("tool_call", kind="edit", status="pending", **tool)
    options = [
        {"optionId": "write", "name": "Write it", "kind": "allow_once"},
        {"optionId": "skip", "name": "Skip it", "kind": "reject_once"},
    ]
    reply = call("session/request_permission", sessionId=session, toolCall=tool, options=options)
    outcome = reply["result"]["outcome"]
    if outcome["outcome"] == "cancelled":
        return "cancelled"

    allowed = outcome["optionId"] == "write"
    if allowed:
        with open(NOTES, "a", encoding="utf-8") as notes:
            notes.write(f"- {note}\n")
    update("tool_call_update", toolCallId=tool_id, status="completed" if allowed else "failed")
    text = "Noted." if allowed else "Not noted."
    update("agent_message_chunk", content={"type": "text", "text": text})
    return "end_turn"


def main() -> None:
    while True:
        match waiting.popleft() if waiting else receive():
            case {"id": request, "method": "initialize"}:
                send(id=request, result={"protocolVersion": 1, "agentCapabilities": {}})
            case {"id": request, "method": "session/new"}:
                send(id=request, result={"sessionId": str(uuid.uuid4())})
            case {"id": request, "method": "session/prompt", "params": params}:
                reason = prompt(params["sessionId"], params["prompt"])
                send(id=request, result={"stopReason": reason})
            case {"id": request, "method": method}:
                send(id=request, error={"code": METHOD_NOT_FOUND, "message": f"no {method} here"})


if __name__ == "__main__":
    main()
