"""What confine.py runs: checks the confinement, starts the daemons, and then schemathesis."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests

DEADLINE = 1800
CHECKS = "failure_is_in_the_contract,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"
GATEWAY = """
services.llm = { url = "http://127.0.0.1:9", env = { LLM_URL = "{url}" } }
proxy.allow = ["*"]
"""
# These need a launcher, an agent that asks, or an answer that never ends.
CANNOT_SUCCEED = {
    *("start_instance", "stop_instance", "create_snapshot", "delete_snapshot"),
    *("tool_sandbox_create", "answer_question", "watch_files"),
}


class App(BaseHTTPRequestHandler):
    """A program in the sandbox, for the routes to ports."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer
    do_OPTIONS = do_TRACE = do_QUERY = answer


def check_confinement():
    outside = os.environ["OUTSIDE"].split()
    for kind in ["mnt", "pid", "net"]:
        assert os.readlink(f"/proc/self/ns/{kind}") not in outside, f"shares its {kind} namespace"
    assert os.getpid() == 1
    assert [name for _, name in socket.if_nameindex()] == ["lo"], socket.if_nameindex()
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    writable = [(at, kind) for _, at, kind, flags, *_ in mounts if "ro" not in flags.split(",")]
    assert writable == [("/scratch", "tmpfs")], writable
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    assert int(status["CapPrm"], 16) == int(status["CapBnd"], 16) == 0, "it has capabilities"
    print("confined: own namespaces, only loopback, only /scratch writable", flush=True)


def start(name, *flags, **options):
    with open(f"{name}.log", "w") as log:
        return subprocess.Popen([f"towline-{name}", *flags], stderr=log, **options)


def check_reach():
    answers = [line.split(" ", 1) for line in Path("answers").read_text().splitlines()]
    succeeded = [operation for operation, outcome in answers if outcome == "succeeded"]
    print(f"{len(succeeded)} requests to {len(set(succeeded))} operations succeeded", flush=True)
    exempt = CANNOT_SUCCEED.union(succeeded)
    first = {operation: outcome for operation, outcome in answers[::-1] if operation not in exempt}
    assert not first, f"give these a request in valid.py: {json.dumps(first, indent=2)}"


def main():
    check_confinement()
    app = ThreadingHTTPServer(("127.0.0.1", 0), App)
    threading.Thread(target=app.serve_forever, daemon=True).start()
    Path("gateway.toml").write_text(GATEWAY)
    flags = ["--tunnel-listen=127.0.0.1:0", "--e2b-listen=127.0.0.1:0", "--gateway=gateway.toml"]
    flags += ["--preview-url=http://preview.test:0"]
    frontend = start("frontend", "--json", *flags, stdout=subprocess.PIPE)
    url = json.loads(frontend.stdout.readline())["url"]
    token = subprocess.check_output(["towline-frontend", "token", "--tenant=0"], text=True).strip()
    made = requests.post(f"{url}/api/agent", headers={"X-Auth": token}).json()
    Path("join").write_text(made["join"])
    executor = start("executor", "--join-file=join", "--workspace=work", "--agent=cat")
    health = f"{url}/api/agent/{made['instance_id']}/health"
    while requests.get(health, headers={"X-Auth": token}).status_code == 503:
        assert executor.poll() is None, Path("executor.log").read_text()

    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
    command += [f"--header=Authorization: Bearer {token}", f"--checks={CHECKS}"]
    command += ["--generation-with-security-parameters=false", "--generation-database=none"]
    command += ["--suppress-health-check=all", "--warnings=off", "--no-shrink", "--no-color"]
    command += ["--max-redirects=0", "--request-timeout=30", *sys.argv[1:]]
    facts = {"URL": url, "TOKEN": token, "INSTANCE": made["instance_id"]}
    facts["PORT"] = str(app.server_port)
    variables = {**os.environ, **facts, "SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": "/suite"}
    code = subprocess.run(command, env=variables, timeout=DEADLINE).returncode

    for name, daemon in [("frontend", frontend), ("executor", executor)]:
        _, panicked, rest = Path(f"{name}.log").read_text().partition("panicked")
        assert not panicked, f"the {name} panicked{rest[:1000]}"
        assert daemon.poll() is None, f"the {name} has exited"
    requests.get(health, headers={"X-Auth": token}).raise_for_status()
    check_reach()
    return code


sys.exit(main())
