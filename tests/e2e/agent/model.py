"""A model for Claude's, Codex's and Gemini's own programs: `model.py PORT`.

It reads the whole conversation as text. A prompt that says `please-run` or `please-write` gets one
call of the agent's own tool for that, and `please-mcp` one of Towline's `read`. `please-pid` has
Claude write its process ID to `pid`. Every answer ends with what the model was shown: each word
that starts with `seen-`, and `image` if there was a PNG.
"""

import json
import re
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMAND = "cp .co/uploads/note.txt copy.txt && cat copy.txt | tee ran.txt"
FILE, CONTENT = "written.txt", "a new line\n"
BEFORE = "I will do it."
PNG_IN_BASE64 = "iVBORw0KGgo"


class Reply:
    """What to say, and which tool to call, whatever the API."""

    def __init__(self, conversation, result_marker):
        text = json.dumps(conversation)
        wishes = list(re.finditer(r"please-(run|write|mcp|pid)", text))
        is_open = wishes and result_marker not in text[wishes[-1].end() :]
        self.tool = wishes[-1][1] if is_open else None
        seen = sorted(set(re.findall(r"seen-[a-z]+", text))) + ["image"] * (PNG_IN_BASE64 in text)
        self.text = BEFORE if self.tool else " ".join(["Done:", *seen])
        self.id = uuid.uuid4().hex


def anthropic(request):
    reply = Reply(request["messages"], '"tool_result"')
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "content": []}
    yield "message_start", {"message": message | {"model": request["model"], "usage": usage}}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})]
    calls = reply.tool and request.get("tools")
    if calls:
        name, arguments = {
            "run": ("Bash", {"command": COMMAND}),
            "write": ("Write", {"file_path": FILE, "content": CONTENT}),
            "mcp": ("mcp__towline__read", {"path": "word"}),
            "pid": ("Bash", {"command": "echo $PPID >pid"}),
        }[reply.tool]
        call = {"type": "tool_use", "id": f"toolu_{reply.id}", "name": name, "input": {}}
        blocks.append((call, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    for index, (start, delta) in enumerate(blocks):
        yield "content_block_start", {"index": index, "content_block": start}
        yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    stop = "tool_use" if calls else "end_turn"
    yield "message_delta", {"delta": {"stop_reason": stop}, "usage": usage}
    yield "message_stop", {}


def openai(request):
    reply = Reply(request["input"], '_call_output"')
    yield "response.created", {"response": {"id": reply.id}}
    message = {"type": "message", "role": "assistant", "id": f"msg_{reply.id}", "content": []}
    yield "response.output_item.added", {"item": message}
    yield "response.output_text.delta", {"item_id": message["id"], "delta": reply.text}
    content = [{"type": "output_text", "text": reply.text}]
    yield "response.output_item.done", {"item": message | {"content": content}}
    if reply.tool:
        patch = f"*** Begin Patch\n*** Add File: {FILE}\n+{CONTENT}*** End Patch"
        arguments = {
            "run": {"cmd": COMMAND},
            "write": {"cmd": f"apply_patch <<'END'\n{patch}\nEND"},
            "mcp": {"path": "word"},
        }[reply.tool]
        call = {"type": "function_call", "call_id": f"call_{reply.id}", "name": "exec_command"}
        if reply.tool == "mcp":
            call |= {"namespace": "mcp__towline", "name": "read"}
        yield "response.output_item.done", {"item": call | {"arguments": json.dumps(arguments)}}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield "response.completed", {"response": {"id": reply.id, "usage": usage}}


def gemini(request):
    reply = Reply(request["contents"], '"functionResponse"')
    parts = [{"text": reply.text}]
    if reply.tool:
        name, arguments = {
            "run": ("run_shell_command", {"command": COMMAND}),
            "write": ("write_file", {"file_path": FILE, "content": CONTENT}),
        }[reply.tool]
        parts.append({"functionCall": {"name": name, "args": arguments}})
    content = {"role": "model", "parts": parts}
    yield None, {"candidates": [{"content": content, "finishReason": "STOP"}]}


APIS = {"/messages": anthropic, "/responses": openai, ":streamGenerateContent": gemini}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        # Codex tries a WebSocket first, and takes this status as a final no.
        self.send_error(426 if "Upgrade" in self.headers else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        for name, data in api(json.loads(body)):
            if name:
                self.wfile.write(f"event: {name}\n".encode())
                data = {"type": name, **data}
            self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print("listening", flush=True)
    server.serve_forever()
