"""What listens in a sandbox, and the links that open it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ._errors import TowlineError
from ._models import Json, parse_time


@dataclass(frozen=True)
class PortProcess:
    """`pid` is the operating system's, not an ID for `processes`."""

    pid: int
    name: str


@dataclass(frozen=True)
class ListeningPort:
    """`reachable` is by a preview. `from_executor` is true of a running command's port."""

    port: int
    address: str
    reachable: bool
    process: PortProcess | None
    from_executor: bool

    @classmethod
    def parse(cls, data: Json) -> "ListeningPort":
        owner = data.get("process")
        process = None if owner is None else PortProcess(owner["pid"], owner["name"])
        return cls(data["port"], data["address"], data["reachable"], process, data["from_executor"])


@dataclass(frozen=True)
class Preview:
    """A private one's `url` holds its secret only when it is created."""

    id: str
    url: str = field(repr=False)
    port: int
    public: bool
    created_at: datetime
    expires_at: datetime

    @classmethod
    def parse(cls, data: Json) -> "Preview":
        created_at, expires_at = parse_time(data["created_at"]), parse_time(data["expires_at"])
        return cls(
            data["preview_id"], data["url"], data["port"], data["public"], created_at, expires_at
        )


def choose_port(listening: Sequence[ListeningPort]) -> int:
    """The only reachable port, or else the only such port of the executor's descendants."""
    reachable = [it for it in listening if it.reachable]
    for candidates in reachable, [it for it in reachable if it.from_executor]:
        if len(candidates) == 1:
            return candidates[0].port
    if reachable:
        message = f"several ports listen; pass one of them: {_describe(reachable)}"
        raise TowlineError(message, "ambiguous_port")
    message = "nothing listens; start the app first, or pass the port that it will use"
    if listening:
        message = (
            "nothing listens where a preview can reach it; "
            f"bind the app to 127.0.0.1 or to all addresses: {_describe(listening)}"
        )
    raise TowlineError(message, "no_port")


def _describe(ports: Sequence[ListeningPort]) -> str:
    def one(it: ListeningPort) -> str:
        name = f" ({it.process.name!r})" if it.process else ""
        return f"{it.port}{name} on {it.address}"

    return ", ".join(map(one, ports))
