"""What a user could rig up instead of Towline: nginx in the sandbox, reached through `ssh -R`."""

import os
from dataclasses import dataclass
from pathlib import Path

from bench.clients import Request
from bench.rig import Rig, accepts, free_port, locate, output_of


@dataclass(frozen=True)
class Nginx:
    """Serves `root`. It checks no token, logs no request and syncs no upload."""

    url: str
    root: Path

    def download(self, file: Path) -> Request:
        return [f"{self.url}/{file.relative_to(self.root)}"]

    def upload(self, source: Path, target: Path) -> Request:
        return [*self.download(target), "--upload-file", str(source)]


def start_nginx_behind_ssh(rig: Rig, root: Path) -> Nginx:
    """Run nginx, an sshd and the reverse tunnel between them, until the rig ends."""
    nginx_port = _start_nginx(rig, root)
    ssh = _start_sshd(rig)
    port = free_port()
    forward = ["-o", "ExitOnForwardFailure=yes", "-R", f"127.0.0.1:{port}:127.0.0.1:{nginx_port}"]
    # With -N instead of a command, ssh leaves Nagle's algorithm on and is unfairly slow.
    tunnel = rig.enter_context(rig.start(*ssh, *forward, "127.0.0.1", "echo ready; exec cat"))
    tunnel.first_line()
    tunnel.wait_until("forward its port", lambda: accepts(port))
    return Nginx(f"http://127.0.0.1:{port}", root)


def _start_nginx(rig: Rig, root: Path) -> int:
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
    nginx = rig.enter_context(rig.start("nginx", "-p", home, "-c", "nginx.conf"))
    nginx.wait_until("listen", lambda: accepts(port))
    return port


def _start_sshd(rig: Rig) -> list[str]:
    """Run an sshd with keys of its own, and return the `ssh` command, less the host, to use it."""
    home, port = rig.folder("sshd"), free_port()
    for key in ("host", "user"):
        output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key)
    (home / "known_hosts").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {home}/host
        AuthorizedKeysFile {home}/user.pub
        AuthenticationMethods publickey
        PidFile none
        # Anyone may write to the folder above the rig's.
        StrictModes no
    """)
    if os.geteuid() == 0:
        # Root's sshd needs this empty folder, which only Debian's service would make.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    sshd = rig.enter_context(rig.start(locate("sshd"), "-D", "-e", "-f", home / "sshd_config"))
    sshd.wait_until("listen", lambda: accepts(port))
    return [
        *("ssh", "-F", "none", "-p", str(port), "-i", f"{home}/user"),
        *("-c", "aes128-gcm@openssh.com", "-o", "BatchMode=yes"),
        *("-o", f"UserKnownHostsFile={home}/known_hosts"),
    ]
