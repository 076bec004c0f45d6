"""Points generated requests at things that exist, and says which failures the contract allows."""

import os
import re
import subprocess
import uuid
import zlib
from base64 import b64encode

import requests
import schemathesis

AGENTS = f"{os.environ['URL']}/api/agent"
INSTANCE = os.environ["INSTANCE"]
FILES = "/scratch/work/files"
# These would take the executor from the requests that follow, so each gets an instance of its own.
ENDING = {"delete_instance", "renew_instance", "rotate_instance"}
# `io_error` is left out: it is also what a request gets that should have been refused.
OS_ERRORS = {
    *("is_directory", "not_directory", "permission_denied", "no_space", "cross_device"),
    *("read_only", "already_exists", "no_such_file", "name_too_long", "link_loop", "busy"),
}


def post(path, headers=None, **options):
    headers = {"X-Auth": os.environ["TOKEN"], **(headers or {})}
    response = requests.post(AGENTS + path, headers=headers, **options)
    response.raise_for_status()
    return response.json()


def upload():
    metadata = "path " + b64encode(b"/scratch/work/resumed").decode()
    headers = {"Tus-Resumable": "1.0.0", "Upload-Length": "8", "Upload-Metadata": metadata}
    return post(f"/{INSTANCE}/files/uploads", headers)["upload_id"]


MAKERS = {
    "pid": lambda: post(f"/{INSTANCE}/processes", json={"command": "echo hi"})["process_id"],
    "sid": lambda: post(f"/{INSTANCE}/input", json={"prompt": "hi"})["session_id"],
    "upload": upload,
}
made = {}
schemathesis.serializer.alias(
    ["application/x-tar", "application/offset+octet-stream"], "application/octet-stream"
)


def under(folder, path):
    """Moves a path that the executor would accept into `folder`."""
    if not str(path).startswith(("/", "~")) or path.startswith(folder):
        return path
    return f"{folder}/{path.removeprefix('/')}"


@schemathesis.hook
def before_call(_context, case, _kwargs):
    # An earlier request may have removed the folder, or shut its owner out.
    os.makedirs(FILES, exist_ok=True)
    os.chmod(FILES, 0o755)
    operation = case.operation.definition.raw["operationId"]
    path, query = case.path_parameters or {}, case.query or {}
    for place, name in [(path, "id"), (query, "instance")]:
        if re.fullmatch(r"[0-9a-f-]{36}", str(place.get(name))):
            place[name] = post("")["instance_id"] if operation in ENDING else INSTANCE
    if operation == "revoke_tokens":
        # As a tenant of its own, so that the run's token stays good.
        mint = ["towline-frontend", "token", f"--tenant={uuid.uuid4()}"]
        case.headers["X-Auth"] = subprocess.check_output(mint, text=True).strip()
    if operation == "pack_archive":
        # An archive that meets a file it may not read breaks off, as it should.
        subprocess.run(["chmod", "-R", "u+rwX", FILES], check=True)
    for name in MAKERS.keys() & path.keys():
        if zlib.crc32(ascii(path[name]).encode()) % 4:
            path[name] = made[name] = made.get(name) or MAKERS[name]()
            if case.method == "DELETE":
                del made[name]
    # A watch on something that exists never ends.
    folder = "/missing" if operation == "watch_files" else FILES
    for place, name in [(query, "path"), (query, "to"), (case.body, "path")]:
        value = place.get(name) if isinstance(place, dict) else None
        if isinstance(value, str):
            place[name] = under(folder, value)
        elif isinstance(value, list):
            place[name] = [under(folder, one) for one in value]


@schemathesis.check
def failure_is_in_the_contract(_context, response, case):
    if response.status_code < 500:
        return
    # An answer to HEAD has no body to name its reason.
    is_head = response.request.method == "HEAD"
    reason = None if is_head else response.json()["reason"]
    if "/files/" in case.path:
        allowed = response.status_code == 500 and (is_head or reason in OS_ERRORS)
    else:
        # The list of ports leads it to the SSH listener, which speaks no HTTP.
        is_of_port = reason in ("port_closed", "port_failed")
        allowed = response.status_code == 502 and (is_head or is_of_port)
    assert allowed, f"{response.status_code} {reason}"
