"""Which errors are tried again, by the package as by the command, and how long it waits."""

import json
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rig import BINARIES, ENVIRONMENT
from towline import ApiError, Client, ConnectionLost

# Without a reason, the answer is a proxy's.
TRANSIENT = [(502, "tunnel_lost"), (503, "no_tunnel"), (502, None), (503, None), (504, None)]
LASTING = [(502, "bad_executor_answer"), (504, "list_timeout"), (500, "io_error"), (500, None)]
RECORD = {
    "instance_id": str(uuid.uuid4()),
    "namespace": "a",
    "labels": {},
    "status": "stopped",
    "idle_stop": 1,
}


class CutOnce(BaseHTTPRequestHandler):
    """Cuts a download, answers the next try with the server's `error`, and then gives the rest."""

    def do_GET(self):
        if "/download" not in self.path:
            return self.answer(200, json.dumps({"item": {"size": 4}}))
        self.server.tries += 1
        status, reason = self.server.error
        if self.server.tries == 1:
            self.answer(200, "ab", {"Content-Length": 4})
        elif self.server.tries == 2:
            envelope = json.dumps({"code": status, "reason": reason, "message": "no"})
            self.answer(status, envelope if reason else "<html>")
        else:
            self.answer(206, "cd", {"Content-Range": "bytes 2-3/4"})

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body), "ETag": '"1"'} | dict(headers)).items():
            self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body.encode())


def by_package(url, instance):
    try:
        with Client(url, "") as client:
            return client.instance(instance).files.read("/a")
    except ApiError:
        return None


def by_command(url, instance):
    command = [BINARIES / "towline", f"--url={url}", "--token=x", "cp", f"{instance}:/a", "-"]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True)
    return None if done.returncode else done.stdout


@pytest.mark.parametrize("download", [by_package, by_command])
def test_only_a_transient_error_is_tried_again(download):
    with ThreadingHTTPServer(("127.0.0.1", 0), CutOnce) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for error in TRANSIENT + LASTING:
                server.error, server.tries = error, 0
                content = download(f"http://127.0.0.1:{server.server_port}", str(uuid.uuid4()))
                expected = (b"abcd", 3) if error in TRANSIENT else (None, 2)
                assert (content, server.tries) == expected, error
        finally:
            server.shutdown()


class Sleepy(CutOnce):
    """Has an instance with `idle_stop`. Its first stop takes too long, and its downloads stall."""

    def do_GET(self):
        if "/download" not in self.path:
            return self.answer(200, json.dumps({"instance": RECORD}))
        self.answer(200, "ab", {"Content-Length": 4})
        self.rfile.read()

    def do_POST(self):
        self.server.tries += 1
        if self.server.tries == 1:
            return self.answer(504, json.dumps({"reason": "launcher_timeout", "message": "no"}))
        self.answer(200, json.dumps({"instance": RECORD}))


@pytest.fixture
def sleepy(connect):
    with ThreadingHTTPServer(("127.0.0.1", 0), Sleepy) as server:
        server.tries = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        client = connect(f"http://127.0.0.1:{server.server_port}", timeout=2, resume_timeout=0)
        yield client.instance(RECORD["instance_id"])
        server.shutdown()


def test_a_stop_that_is_still_under_way_is_waited_for(sleepy):
    assert sleepy.stop().status == "stopped"


def test_the_time_for_a_wake_ends_when_the_answer_begins(sleepy):
    chunks = sleepy.files.stream("/a")
    assert next(chunks) == b"ab"
    with pytest.raises(ConnectionLost) as caught:
        next(chunks)
    assert caught.value.reason == "timeout"
