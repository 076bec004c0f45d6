"""What a user could rig up instead of Towline: nginx in the sandbox, reached through a tunnel."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.clients import Request
from bench.cpu import Meter
from bench.link import Link
from bench.rig import Process, Rig, accepts, free_port, locate
from bench.ssh import HOST, sshd_process

SSH = "nginx behind `ssh -R`"
RATHOLE = "nginx behind rathole"


@dataclass(frozen=True)
class Nginx:
    """Serves `root`. It checks no token, logs no request and syncs no upload."""

    port: int
    root: Path
    # Of the server, and of both ends of the tunnel to it.
    pids: tuple[int, ...]

    def download(self, file: Path) -> Request:
        return [f"http://127.0.0.1:{self.port}/{file.relative_to(self.root)}"]

    def upload(self, source: Path, target: Path) -> Request:
        return [*self.download(target), "--upload-file", str(source)]

    def behind(self, port: int, *ends: Process) -> "Nginx":
        return Nginx(port, self.root, (*self.pids, *(end.pid for end in ends)))

    def meter(self) -> Meter:
        return Meter(self.pids, descendants=True)


@contextmanager
def behind_tunnels(rig: Rig, nginx: Nginx, link: Link) -> Iterator[dict[str, Nginx]]:
    """Reach nginx across `link` through ssh, and through rathole where it is installed."""
    tunnels = {SSH: _ssh_tunnel, **({RATHOLE: _rathole_tunnel} if locate("rathole") else {})}
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(start(rig, nginx, link)) for name, start in tunnels.items()
        }


@contextmanager
def start_nginx(rig: Rig, root: Path, listen_options: str = "") -> Iterator[Nginx]:
    home, port = rig.folder("nginx"), free_port()
    # Root's worker would otherwise become `nobody`, who cannot enter the rig's folder.
    user = "user root;" if os.geteuid() == 0 else ""
    (home / "nginx.conf").write_text(f"""
        {user}
        daemon off;
        worker_processes 1;
        pid nginx.pid;
        error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off;
            sendfile on;
            send_timeout 1h;
            keepalive_requests 1000000000;
            client_max_body_size 0;
            client_body_temp_path body;
            fastcgi_temp_path unused;
            proxy_temp_path unused;
            scgi_temp_path unused;
            uwsgi_temp_path unused;
            server {{
                listen 127.0.0.1:{port} {listen_options};
                root {root};
                dav_methods PUT;
            }}
        }}
    """)
    with rig.start("nginx", "-p", home, "-c", "nginx.conf") as nginx:
        nginx.wait_until("listen", lambda: accepts(port))
        yield Nginx(port, root, (nginx.pid,))


@contextmanager
def start_bare_relay(rig: Rig, file: Path) -> Iterator[Nginx]:
    """Stand in for nginx and a tunnel, for downloads of one file."""
    with rig.start(rig.built("bench-bare-relay"), file) as relay:
        yield Nginx(int(relay.first_line()), file.parent, (relay.pid,))


@contextmanager
def _ssh_tunnel(rig: Rig, nginx: Nginx, link: Link) -> Iterator[Nginx]:
    port, target = free_port(), nginx.port
    forward = ["-o", "ExitOnForwardFailure=yes", "-R", f"127.0.0.1:{port}:127.0.0.1:{target}"]
    with (
        sshd_process(rig, link) as (sshd, login),
        # With -N instead of a command, ssh leaves Nagle's algorithm on and is unfairly slow.
        rig.start("ssh", *login, *forward, HOST, "echo ready; exec cat") as tunnel,
    ):
        tunnel.first_line()
        tunnel.wait_until("forward its port", lambda: accepts(port))
        yield nginx.behind(port, sshd, tunnel)


@contextmanager
def _rathole_tunnel(rig: Rig, nginx: Nginx, link: Link) -> Iterator[Nginx]:
    config, control, port = rig.folder("rathole") / "config.toml", free_port(), free_port()
    # Encrypted like the others. The pattern that needs no keys differs only in its handshake.
    noise = '{ type = "noise", noise = { pattern = "Noise_NN_25519_ChaChaPoly_BLAKE2s" } }'
    token = os.urandom(16).hex()
    with link.to(rig, control) as dialled:
        config.write_text(f"""
            [server]
            bind_addr = "127.0.0.1:{control}"
            transport = {noise}
            services.files = {{ token = "{token}", bind_addr = "127.0.0.1:{port}" }}
            [client]
            remote_addr = "127.0.0.1:{dialled}"
            transport = {noise}
            services.files = {{ token = "{token}", local_addr = "127.0.0.1:{nginx.port}" }}
        """)
        with rig.start("rathole", "--server", config) as server:
            server.wait_until("listen", lambda: accepts(control))
            with rig.start("rathole", "--client", config) as client:
                client.wait_until("forward its port", lambda: accepts(port))
                yield nginx.behind(port, server, client)
