"""What is reached without the SDK: signed URLs, `get_host`, and ports by their header."""

import json
import os
import subprocess
from urllib.parse import urlsplit

import e2b
import httpx
import pytest

# It answers with the headers that it was sent.
SERVER = """
import http.server, json
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, **self.headers}).encode())
http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Echo).serve_forever()
"""


def visit(sandbox, port, headers=None):
    host = {"host": sandbox.get_host(port)}
    return httpx.get(os.environ["TOWLINE_URL"] + "/a?b=c", headers={**host, **(headers or {})})


def forward(sandbox, port, headers):
    named = {"e2b-sandbox-id": sandbox.sandbox_id, "e2b-sandbox-port": str(port)}
    return httpx.get(os.environ["E2B_SANDBOX_URL"] + "/a?b=c", headers={**named, **headers})


def traffic(sandbox):
    return {"e2b-traffic-access-token": sandbox.traffic_access_token}


def serve(sandbox, until):
    sandbox.files.write("server.py", SERVER)
    sandbox.commands.run("python3 server.py", background=True)
    until(lambda: forward(sandbox, 3000, traffic(sandbox)).is_success)


def test_signed_urls_carry_a_file_each_way(either, folder):
    path = f"{folder}/a b+é&.txt"
    upload = either.upload_url(path, use_signature_expiration=600)
    assert httpx.post(upload, files={"file": b"sent"}).json()[0]["path"] == path
    download = httpx.get(either.download_url(path, user="root"))
    assert download.content == b"sent"
    assert download.headers["content-disposition"].startswith("attachment")
    assert httpx.get(upload).status_code == 401
    assert httpx.get(either.download_url(f"{folder}/missing")).status_code == 404
    late = httpx.get(either.download_url(path, use_signature_expiration=-10))
    assert late.json() == {"code": 401, "message": "signature is already expired"}


def test_ports_are_public_by_default_and_see_no_token(until):
    with e2b.Sandbox.create(allow_internet_access=False) as sandbox:
        serve(sandbox, until)
        assert sandbox.get_host(3000) == f"3000-{sandbox.sandbox_id}.preview.localhost:8888"
        assert visit(sandbox, 3000).json()["path"] == "/a?b=c"
        access = {"x-access-token": sandbox._envd_access_token}
        for send in [visit, forward]:
            for tokens in [access, traffic(sandbox)]:
                seen = send(sandbox, 3000, {**tokens, "x-own": "passes"}).json()
                assert seen["x-own"] == "passes" and "token" not in json.dumps(seen).lower()
        assert forward(sandbox, 3000, {}).status_code == 401
        assert forward(sandbox, 3001, access).status_code == 502

        listing = ["towline", "--json", "preview", sandbox.sandbox_id, "--list"]
        preview = json.loads(subprocess.check_output(listing))
        path = f"/api/agent/{sandbox.sandbox_id}/previews/{preview['preview_id']}"
        token = {"x-auth": os.environ["TOWLINE_TOKEN"]}
        httpx.delete(os.environ["TOWLINE_URL"] + path, headers=token).raise_for_status()
        assert visit(sandbox, 3000).status_code == 401


@pytest.mark.slow
def test_private_ports_take_the_sandboxs_own_traffic_token(sandbox, until):
    options = {"allow_internet_access": False, "network": {"allow_public_traffic": False}}
    with e2b.Sandbox.create(**options) as private:
        serve(private, until)
        assert visit(private, 3000).status_code == 401
        assert visit(private, 3000, traffic(private)).status_code == 200
        assert visit(private, 3000, traffic(sandbox)).status_code == 404


def test_a_network_that_containers_share_is_never_public(sandbox):
    assert visit(sandbox, 8888).status_code == 401
    with pytest.raises(e2b.SandboxException, match="share one network"):
        e2b.Sandbox.create(network={"allow_public_traffic": True})


@pytest.mark.slow
def test_the_gateways_port_is_reached_only_from_inside():
    with e2b.Sandbox.create("granted") as sandbox:
        port = urlsplit(sandbox.commands.run("echo $API_URL").stdout.strip()).port
        sandbox.commands.run(f"exec 3<>/dev/tcp/127.0.0.1/{port}")
        for answer in [visit(sandbox, port), forward(sandbox, port, traffic(sandbox))]:
            assert answer.status_code == 502
