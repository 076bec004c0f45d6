"""A download into the sandbox through the gateway's proxy, beside one out of it through the API."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.clients import CURL, JSON
from bench.files import download_speed
from bench.frontend import start_frontend
from bench.report import TOWLINE, Row, ratio_at_least
from bench.rig import MB, BenchError, free_port, output_of
from bench.run import Run, check_and_remove
from bench.towline import Towline, attach_executor

PLAIN = "a plain download"
# curl's options for each way through the proxy.
WAYS = {"`CONNECT`": ["--proxytunnel"], "`http://`": []}


def gateway(run: Run) -> Iterator[Row]:
    rig, home, port = run.rig, run.rig.folder("gateway"), free_port()
    hosts = [f"127.0.0.1:{run.nginx.port}"]
    (home / "gateway.toml").write_text(f"[proxy]\nallow = {json.dumps(hosts)}\n")
    options = [f"--gateway={home / 'gateway.toml'}"]
    with (
        start_frontend(rig, home / "state", port, port, more_options=options) as frontend,
        attach_executor(rig, frontend) as towline,
    ):
        grant = ["--request", "PUT", *JSON, "--data", json.dumps({"hosts": hosts})]
        output_of(*CURL, *towline.request("gateway"), *grant)
        sides = {way: partial(_proxy_speed, run, towline, WAYS[way]) for way in WAYS}
        samples = run.interleave({**sides, PLAIN: partial(download_speed, run, towline)})
    for way in WAYS:
        work = f"Download 512 MB through the gateway's proxy by {way}"
        yield ratio_at_least(0.6, work, "MB/s", {TOWLINE: samples[way], **samples}, PLAIN)


CASES = [gateway]


def _proxy_speed(run: Run, towline: Towline, options: list[str]) -> float:
    """Download twice, as for the plain one: to compare the bytes, then against the clock."""
    copy = run.data / "copy"
    _fetch(run, towline, options, copy)
    check_and_remove(copy, run.bulk_file)
    meter, size = towline.meter(), run.bulk_file.stat().st_size
    return meter.transfer(size / MB / _fetch(run, towline, options, Path("/dev/null")))


def _fetch(run: Run, towline: Towline, options: list[str], output: Path) -> float:
    """Run curl in the sandbox, where its variables name the proxy. Return its own time."""
    figures = ["--write-out", "%{size_download} %{remote_port} %{time_total}"]
    # nginx is on loopback, which NO_PROXY exempts.
    curl = [*CURL, "--noproxy", "", *options, *figures, "--output", str(output)]
    body = json.dumps({"command": [*curl, *run.nginx.download(run.bulk_file)]})
    done = json.loads(output_of(*CURL, *towline.request("exec"), *JSON, "--data", body))
    if done["returncode"]:
        raise BenchError(f"curl failed in the sandbox: {done['stderr']}")
    received, port, seconds = done["stdout"].split()
    if int(port) == run.nginx.port:
        raise BenchError("curl reached nginx without the proxy")
    if int(received) != run.bulk_file.stat().st_size:
        raise BenchError(f"the proxy gave {received} bytes of {run.bulk_file.stat().st_size}")
    return float(seconds)
