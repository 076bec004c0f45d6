"""OpenSSH's clients, and the two servers that they reach: OpenSSH's own and a frontend's."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.clients import CURL, JSON
from bench.link import Link
from bench.rig import Process, Rig, accepts, free_port, locate, output_of
from bench.towline import Towline

HOST = "127.0.0.1"
# The fastest that each server has. The frontend has only the second.
CIPHERS = "aes128-gcm@openssh.com,aes256-gcm@openssh.com"

# What `ssh` or `scp` needs, before the host, to log in to one server.
Login = list[str]


@contextmanager
def start_sshd(rig: Rig, link: Link) -> Iterator[Login]:
    with sshd_process(rig, link) as (_, login):
        yield login


@contextmanager
def sshd_process(rig: Rig, link: Link) -> Iterator[tuple[Process, Login]]:
    """Run an sshd with keys of its own, across `link`."""
    home, port = rig.folder("sshd"), free_port()
    host_key, user_key = _new_key(home / "host"), _new_key(home / "user")
    (home / "sshd_config").write_text(f"""
        ListenAddress {HOST}:{port}
        HostKey {host_key}
        AuthorizedKeysFile {user_key}.pub
        AuthenticationMethods publickey
        Subsystem sftp internal-sftp
        # As for the executor, the shell finds no start-up files.
        SetEnv HOME={home}
        PermitUserRC no
        PidFile none
        # Anyone may write to the folder above the rig's.
        StrictModes no
    """)
    if os.geteuid() == 0:
        # Root's sshd needs this empty folder, which only Debian's service would make.
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    with (
        rig.start(locate("sshd"), "-D", "-e", "-f", home / "sshd_config") as sshd,
        link.to(rig, port) as dialled,
    ):
        sshd.wait_until("listen", lambda: accepts(port))
        yield sshd, _login(dialled, user_key)


def towline_login(rig: Rig, towline: Towline) -> Login:
    key = _new_key(rig.folder("ssh") / "user")
    body = json.dumps({"public_key": key.with_suffix(".pub").read_text().strip()})
    url = towline.instances_url.removesuffix("agent") + "ssh-keys"
    output_of(*CURL, url, *towline.auth, *JSON, "--data", body)
    return [*_login(towline.ssh_port, key), f"-oUser={towline.instance_id}"]


@contextmanager
def control_connection(rig: Rig, login: Login) -> Iterator[Login]:
    shared = [*login, f"-oControlPath={rig.folder('control')}/socket"]
    # With -N instead of a command, ssh leaves Nagle's algorithm on and is unfairly slow.
    with rig.start("ssh", *shared, "-M", HOST, "echo ready; exec cat") as master:
        master.first_line()
        yield shared


def _new_key(file: Path) -> Path:
    output_of("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file)
    return file


def _login(port: int, key: Path) -> Login:
    return [
        *("-F", "none", f"-oPort={port}", "-i", str(key), "-oBatchMode=yes"),
        *("-c", CIPHERS, "-oStrictHostKeyChecking=accept-new"),
        f"-oUserKnownHostsFile={key.with_name('known_hosts')}",
    ]
