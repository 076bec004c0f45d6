"""Points generated requests at things that exist, and says which failures the contract allows."""

import re
import subprocess
import uuid
import zlib
from collections import Counter
from copy import deepcopy

import schemathesis
import valid
from schemathesis.core import NOT_SET
from valid import FILES, INSTANCE, MAKERS

# These would take the executor from the requests that follow, so each gets an instance of its own.
ENDING = {"delete_instance", "renew_instance", "rotate_instance", "tool_sandbox_delete"}
# `io_error` is left out: it is also what a request gets that should have been refused.
OS_ERRORS = {
    *("is_directory", "not_directory", "permission_denied", "no_space", "cross_device"),
    *("read_only", "already_exists", "no_such_file", "name_too_long", "link_loop", "busy"),
}

sent = Counter()
made = {}
schemathesis.serializer.alias(
    ["application/x-tar", "application/offset+octet-stream"], "application/octet-stream"
)


@schemathesis.hook
def before_load_schema(_context, document):
    """Gives each MCP tool an operation, so that its arguments are generated from its own schema."""
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for tool in valid.post("/mcp", valid.MCP, json=message)["result"]["tools"]:
        operation = deepcopy(document["paths"]["/mcp"]["post"])
        operation.update(operationId=f"tool_{tool['name']}", parameters=[])
        operation["requestBody"]["content"] = {"application/json": {"schema": tool["inputSchema"]}}
        document["paths"][f"/mcp/{tool['name']}"] = {"post": operation}


def make_valid(case, operation, keeps_one):
    """Turns `case` into the operation's valid request, perhaps with one of its generated values."""
    good = deepcopy(valid.request(operation))
    generated = {"query": case.query, "headers": case.headers, "body": case.body}
    values = [
        (place, name, value)
        for place, fields in generated.items()
        if hasattr(fields, "items") and isinstance(good.get(place, {}), dict)
        for name, value in fields.items()
        if name != "Authorization"
    ]
    if keeps_one and values:
        place, name, value = values[sent[operation] % len(values)]
        good.setdefault(place, {})[name] = value
    given = good.get("path", {})
    for name in re.findall(r"{(\w+)}", case.path):
        case.path_parameters[name] = given.get(name) or MAKERS.get(name, lambda: "a")()
    login = {name: value for name, value in case.headers.items() if name == "Authorization"}
    case.headers.clear()
    case.headers.update(login | good.get("headers", {}))
    case.query, case.body = good.get("query", {}), good.get("body", NOT_SET)
    case.media_type = good.get("type", "application/json") if "body" in good else None


def name_things_that_exist(case):
    path = case.path_parameters or {}
    for name in (MAKERS.keys() - {"id"}) & path.keys():
        if zlib.crc32(ascii(path[name]).encode()) % 4:
            path[name] = made[name] = made.get(name) or MAKERS[name]()
            if case.method == "DELETE":
                del made[name]


def under(folder, path):
    """Moves a path that the executor would accept into `folder`."""
    if not str(path).startswith(("/", "~")) or path.startswith(folder):
        return path
    return f"{folder}/{path.removeprefix('/')}"


def call_tool(case, operation):
    arguments = None if case.body is NOT_SET else case.body
    if isinstance(arguments, dict) and operation not in (
        "tool_sandbox_list",
        "tool_sandbox_create",
    ):
        arguments = {**arguments, "sandbox": instance_for(operation)}
    params = {"name": operation.removeprefix("tool_"), "arguments": arguments}
    if not isinstance(arguments, bytes):
        case.body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    case.path, case.media_type = "/mcp", "application/json"


def instance_for(operation):
    return valid.instance() if operation in ENDING else INSTANCE


@schemathesis.hook
def before_call(_context, case, _kwargs):
    valid.plant_tree()
    operation = case.operation.definition.raw["operationId"]
    # The first is valid. Of the rest, half are as generated, and half valid but for one value.
    if sent[operation] == 0 or sent[operation] % 2:
        make_valid(case, operation, keeps_one=sent[operation] > 0)
    else:
        name_things_that_exist(case)
    sent[operation] += 1
    path, query = case.path_parameters or {}, case.query or {}
    for place, name in [(path, "id"), (query, "instance")]:
        if re.fullmatch(r"[0-9a-f-]{36}", str(place.get(name))):
            place[name] = instance_for(operation)
    if operation == "revoke_tokens":
        # As a tenant of its own, so that the run's token stays good.
        mint = ["towline-frontend", "token", f"--tenant={uuid.uuid4()}"]
        case.headers["X-Auth"] = subprocess.check_output(mint, text=True).strip()
    if operation in ("pack_archive", "pack_manifest"):
        # An archive that meets a file it may not read breaks off, as it should.
        subprocess.run(["chmod", "-R", "u+rwX", FILES], check=True)
    # A watch on something that exists never ends.
    folder = "/missing" if operation == "watch_files" else FILES
    for place, name in [(query, "path"), (query, "to"), (case.body, "path")]:
        value = place.get(name) if isinstance(place, dict) else None
        if isinstance(value, str):
            place[name] = under(folder, value)
        elif isinstance(value, list):
            place[name] = [under(folder, one) for one in value]
    if operation.startswith("tool_"):
        call_tool(case, operation)
    if case.path.endswith("/mcp"):
        case.headers.update(valid.MCP | dict(case.headers))


@schemathesis.hook
def after_call(_context, case, response):
    """Notes for inside.py whether it succeeded. A WebSocket's route cannot."""
    operation = case.operation.definition.raw
    if "101" not in operation["responses"]:
        is_refused = response.status_code >= 400 or b'"isError":true' in response.content
        with open("/scratch/answers", "a") as answers:
            outcome = ascii(response.content[:300]) if is_refused else "succeeded"
            print(operation["operationId"], outcome, file=answers)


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
