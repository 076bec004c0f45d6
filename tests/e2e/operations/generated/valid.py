"""A valid request for each operation, since generated values alone seldom get past the checks."""

import io
import os
import shutil
import tarfile
from base64 import b64encode
from pathlib import Path

import requests

URL, INSTANCE = os.environ["URL"], os.environ["INSTANCE"]
OWN = f"/api/agent/{INSTANCE}"
FILES = "/scratch/work/files"
TREE = f"{FILES}/tree"
FILE = f"{TREE}/a.txt"
MANIFEST = b"d 755 0 0 .\0f 644 3 0 a.txt\0"
TUS = {"Tus-Resumable": "1.0.0"}
NEW_UPLOAD = {
    **TUS,
    "Upload-Length": "8",
    "Upload-Metadata": "path " + b64encode(b"/scratch/work/resumed").decode(),
}
MCP = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}


def post(path, headers=None, **options):
    headers = {"X-Auth": os.environ["TOKEN"], **(headers or {})}
    response = requests.post(URL + path, headers=headers, **options)
    response.raise_for_status()
    return response.json()


def plant_tree():
    """An earlier request may have removed it, or shut its owner out."""
    for folder in [FILES, TREE]:
        if os.path.isfile(folder):
            os.remove(folder)
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)
    shutil.rmtree(FILE, ignore_errors=True)
    Path(FILE).unlink(missing_ok=True)
    Path(FILE).write_text("one\ntwo\n")


def tar():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(FILE, "b.txt")
    return packed.getvalue()


def ssh_key():
    blob = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + os.urandom(32)
    return {"public_key": "ssh-ed25519 " + b64encode(blob).decode()}


def process(**options):
    started = post(f"{OWN}/processes", json={"command": "timeout 5 cat", **options})
    return started["process_id"]


def instance():
    return post("/api/agent")["instance_id"]


# For the parameters of paths.
MAKERS = {
    "pid": process,
    "sid": lambda: post(f"{OWN}/input", json={"prompt": "hi"})["session_id"],
    "upload": lambda: post(f"{OWN}/files/uploads", NEW_UPLOAD)["upload_id"],
    "preview_id": lambda: post(f"{OWN}/previews", json={"port": 80})["preview_id"],
    "port": lambda: os.environ["PORT"],
    "id": lambda: INSTANCE,
}
AT_FILE, AT_TREE = {"query": {"path": FILE}}, {"query": {"path": TREE}}
PIECE = {"body": b"four", "type": "application/offset+octet-stream"}
LISTED = {**AT_TREE, "body": MANIFEST, "type": "application/octet-stream"}
PING = {"body": {"jsonrpc": "2.0", "id": 1, "method": "ping"}}

# Each has any of `path`, `query`, `headers`, `body` and its `type`. An operation that is not here
# needs only its path.
REQUESTS = {
    "add_ssh_key": lambda: {"body": ssh_key()},
    "compare_manifest": LISTED,
    "continue_upload": {**PIECE, "headers": {**TUS, "Upload-Offset": "0"}},
    "create_preview": {"body": {"port": 80}},
    "create_upload": {"headers": NEW_UPLOAD},
    "delete_join_key": lambda: {"path": {"key": post("/api/join-keys")["key_id"]}},
    "delete_ssh_key": lambda: {"path": {"key": post("/api/ssh-keys", json=ssh_key())["key_id"]}},
    "delete_upload": {"headers": TUS},
    "describe_file": AT_FILE,
    "download": AT_FILE,
    "edit_file": {**AT_FILE, "body": {"old": "one\n", "new": "three\n"}},
    "get_manifest": AT_TREE,
    "get_upload": {"headers": TUS},
    "instance_mcp": PING,
    "list_files": AT_TREE,
    "make_directory": {"query": {"path": f"{FILES}/made", "recursive": "true"}},
    "mint_token": {"body": {"ttl": 60}},
    "move_file": {"query": {"path": FILE, "to": f"{TREE}/moved", "overwrite": "true"}},
    "override_upload": {"headers": {**TUS, "X-HTTP-Method-Override": "DELETE"}},
    "pack_archive": AT_TREE,
    "pack_manifest": LISTED,
    "remove_file": AT_FILE,
    "renew_instance": {"query": {"ttl": "1h"}},
    "resize_terminal": lambda: {
        "path": {"pid": process(pty={"cols": 1, "rows": 1})},
        "query": {"cols": 80, "rows": 24},
    },
    "revoke_tokens": {"body": {"jti": "none"}},
    "run_command": {"body": {"command": "true"}},
    "search_files": {"query": {"path": TREE, "pattern": "o", "glob": "*.txt"}},
    "send_input": {"body": {"prompt": "hi"}},
    "set_gateway": {"body": {"services": ["llm"], "hosts": ["a.test"]}},
    "set_mode": {"query": {"path": FILE, "mode": "600"}},
    "start_process": {"body": {"command": "true"}},
    "tenant_mcp": PING,
    "unpack_archive": lambda: {**AT_TREE, "body": tar(), "type": "application/x-tar"},
    "upload": {**AT_FILE, "body": b"new", "type": "application/octet-stream"},
    "upload_form": {"body": {"path": FILE, "file": b"new"}, "type": "multipart/form-data"},
    "write_input": {"body": b"in", "type": "application/octet-stream"},
    "tool_ask": {"body": {"prompt": "hi"}},
    "tool_edit": {"body": {"path": FILE, "old": "one", "new": "three"}},
    "tool_exec": {"body": {"command": "true"}},
    "tool_glob": {"body": {"pattern": "*.txt", "path": TREE}},
    "tool_grep": {"body": {"pattern": "o", "path": TREE}},
    "tool_list": {"body": {"path": TREE}},
    "tool_preview": {"body": {"port": 80}},
    "tool_process_input": lambda: {"body": {"process_id": process(), "eof": True}},
    "tool_process_kill": lambda: {"body": {"process_id": process()}},
    "tool_process_output": lambda: {"body": {"process_id": process(command="echo hi")}},
    "tool_read": {"body": {"path": FILE}},
    "tool_sandbox_delete": {"body": {}},
    "tool_sandbox_list": {"body": {}},
    "tool_write": {"body": {"path": FILE, "content": "new"}},
}


def request(operation):
    if operation.startswith("serverless"):
        return {"query": {"instance": INSTANCE, "port": os.environ["PORT"]}}
    found = REQUESTS.get(operation, {})
    return found() if callable(found) else found
