"""What a user could rig up instead of Towline: nginx in the sandbox, reached through a tunnel."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.clients import Request
from bench.link import Link
from bench.rig import Rig, accepts, free_port, locate
from bench.ssh import HOST, start_sshd

SSH = "nginx behind `ssh -R`"
RATHOLE = "nginx behind rathole"


@dataclass(frozen=True)
class Nginx:
    """Serves `root`. It checks no token, logs no request and syncs no upload."""

    port: int
    root: Path

    def download(self, file: Path) -> Request:
        return [f"http://127.0.0.1:{self.port}/{file.relative_to(self.root)}"]

    def upload(self, source: Path, target: Path) -> Request:
        return [*self.download(target), "--upload-file", str(source)]


@contextmanager
def behind_tunnels(rig: Rig, nginx: Nginx, link: Link) -> Iterator[dict[str, Nginx]]:
    """Reach nginx across `link` through ssh, and through rathole where it is installed."""
    tunnels = {SSH: _ssh_tunnel, **({RATHOLE: _rathole_tunnel} if locate("rathole") else {})}
    with ExitStack() as stack:
        yield {
            name: replace(nginx, port=stack.enter_context(tunnel(rig, nginx.port, link)))
            for name, tunnel in tunnels.items()
        }


@contextmanager
def start_nginx(rig: Rig, root: Path) -> Iterator[Nginx]:
    home, port = rig.folder("nginx"), free_port()
    # Root's worker would otherwise become `nobody`, who cannot enter the rig's folder.
    user = "user root;" if os.geteuid() == 0 else ""
    (home / "nginx.conf").write_text(f"""
        {user}
        daemon off;
        worker_processes 1;
        pid nginx.pid;
        error_log stderr;
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            sendfile on;
            keepalive_requests 1000000000;
            client_max_body_size 0;
            client_body_temp_path body;
            fastcgi_temp_path unused;
            proxy_temp_path unused;
            scgi_temp_path unused;
            uwsgi_temp_path unused;
            server {{
                listen 127.0.0.1:{port};
                root {root};
                dav_methods PUT;
            }}
        }}
    """)
    with rig.start("nginx", "-p", home, "-c", "nginx.conf") as nginx:
        nginx.wait_until("listen", lambda: accepts(port))
        yield Nginx(port, root)


@contextmanager
def _ssh_tunnel(rig: Rig, target: int, link: Link) -> Iterator[int]:
    port = free_port()
    forward = ["-o", "ExitOnForwardFailure=yes", "-R", f"127.0.0.1:{port}:127.0.0.1:{target}"]
    with (
        start_sshd(rig, link) as login,
        # With -N instead of a command, ssh leaves Nagle's algorithm on and is unfairly slow.
        rig.start("ssh", *login, *forward, HOST, "echo ready; exec cat") as tunnel,
    ):
        tunnel.first_line()
        tunnel.wait_until("forward its port", lambda: accepts(port))
        yield port


@contextmanager
def _rathole_tunnel(rig: Rig, target: int, link: Link) -> Iterator[int]:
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
            services.files = {{ token = "{token}", local_addr = "127.0.0.1:{target}" }}
        """)
        with rig.start("rathole", "--server", config) as server:
            server.wait_until("listen", lambda: accepts(control))
            with rig.start("rathole", "--client", config) as client:
                client.wait_until("forward its port", lambda: accepts(port))
                yield port
