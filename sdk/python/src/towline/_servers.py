"""Which frontend to call, and with which token. The command chooses in the same order."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import IO

import httpx

if sys.platform != "win32":
    import fcntl


@dataclass(frozen=True)
class Server:
    """`is_direct` says that no proxy from the environment is to see its token."""

    url: str
    token: str | None = field(repr=False)
    is_direct: bool = False


def choose(url: str | None, token: str | None) -> Server:
    """A login outranks `towline dev`: starting one must not redirect what other programs do."""
    named = (url or os.environ.get("TOWLINE_URL", "")).strip()
    if named.lower() == "dev":
        lack = "no `towline dev` is running; start one in another terminal"
        server = _first(_running(), lack)
    elif named:
        server = Server(_usual_spelling(named), None)
    else:
        lack = (
            "there is no frontend to call. Run `towline dev` in another terminal, "
            "or `towline login URL`, or pass url or set TOWLINE_URL"
        )
        server = _first(_known(), lack)
    if token is None:
        token = os.environ.get("TOWLINE_TOKEN", "").strip() or None
    if token is None:
        # One that was kept goes only to the URL that it came with.
        return next((known for known in _known() if known.url == server.url), server)
    return Server(server.url, token, server.is_direct)


def _known() -> Iterator[Server]:
    path = _home("XDG_CONFIG_HOME", ".config") / "login.json"
    if os.path.exists(path):
        try:
            with path.open("rb") as file:
                login = _read(file)
        except (OSError, ValueError) as cause:
            raise ValueError(f"cannot use {path}; run `towline login URL` again") from cause
        if login:
            yield login
    yield from _running()


def _running() -> Iterator[Server]:
    """Each `towline dev`, the newest first."""
    found = []
    for path in (_home("XDG_STATE_HOME", ".local/state") / "running").glob("*.json"):
        with suppress(OSError, ValueError), path.open("rb") as file:
            if _is_held(file) and (server := _read(file)):
                found.append((os.fstat(file.fileno()).st_mtime_ns, server))
    for _, server in sorted(found, key=lambda pair: -pair[0]):
        yield server


def _is_held(file: IO[bytes]) -> bool:
    """One that was killed leaves its file, but not its lock. Another program may have its port."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _read(file: IO[bytes]) -> Server | None:
    match json.load(file):
        case None:
            return None
        case {"url": str(url), **rest} if isinstance(token := rest.get("token"), str | None):
            return Server(_usual_spelling(url), token, _is_loopback(httpx.URL(url).host))
    raise ValueError("it does not hold a URL and a token")


def _first(servers: Iterator[Server], lack: str) -> Server:
    if (server := next(servers, None)) is None:
        raise ValueError(lack)
    return server


def _home(variable: str, default: str) -> Path:
    moved = Path(os.environ.get(variable, ""))
    return (moved if moved.is_absolute() else Path(os.path.expanduser("~"), default)) / "towline"


def _usual_spelling(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("url or TOWLINE_URL must start with http:// or https://, or be dev")
    scheme, _, rest = url.partition(":")
    # httpx drops a default port only if the scheme is in lower case.
    return str(httpx.URL(f"{scheme.lower()}:{rest}")).rstrip("/")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
