"""A command's stream over a tunnel that is cut. The sandbox is a plain executor behind a relay."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import threading

import httpx
import pytest

PREFIX = "towline1_"


class Relay:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.listener, self.sockets = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.serve, args=[(host, int(port))], daemon=True).start()

    def serve(self, target):
        while True:
            pair = [self.listener.accept()[0], socket.create_connection(target)]
            self.sockets += pair
            for ends in [pair, pair[::-1]]:
                threading.Thread(target=self.copy, args=ends, daemon=True).start()

    @staticmethod
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def cut(self):
        for end in self.sockets[-2:]:
            end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def relayed(tmp_path, until):
    """The ID of an instance, and the relay that its tunnel passes through."""
    headers = {"X-Auth": os.environ["TOWLINE_TOKEN"]}
    with httpx.Client(base_url=os.environ["TOWLINE_URL"], headers=headers) as api:
        created = api.post("/api/agent").raise_for_status().json()
        join = json.loads(base64.urlsafe_b64decode(created["join"].removeprefix(PREFIX) + "=="))
        relay, path = Relay(join["at"]), f"/api/agent/{join['id']}"
        text = base64.urlsafe_b64encode(json.dumps({**join, "at": relay.address}).encode())
        variables = {"TOWLINE_JOIN": PREFIX + text.decode().rstrip("="), "HOME": str(tmp_path)}
        variables["PATH"] = os.environ["PATH"]
        with subprocess.Popen(["towline-executor"], cwd=tmp_path, env=variables) as executor:
            try:
                until(lambda: api.get(path).json()["instance"]["status"] == "running")
                yield join["id"], relay
            finally:
                executor.kill()
                api.delete(path)


def test_a_stream_rides_out_a_cut_tunnel(sdk, relayed, tmp_path):
    sandbox_id, relay = relayed

    def cut_once(_):
        if not (tmp_path / "go").exists():
            relay.cut()
            (tmp_path / "go").touch()

    command = "echo 0; until [ -e go ]; do sleep 0.02; done; seq 200000"
    result = sdk.connect(sandbox_id).commands.run(command, on_stdout=cut_once)
    assert result.stdout == "".join(f"{number}\n" for number in range(200_001))
    assert len(relay.sockets) == 4
