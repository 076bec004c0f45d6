"""What the frontend launches sandboxes from, and what a sandbox uses."""

from dataclasses import dataclass
from datetime import datetime

from ._models import Gateway, Json, parse_time


@dataclass(frozen=True)
class Snapshot:
    """The instance that it was taken of may be gone. `image` is what its first ancestor ran."""

    id: str
    name: str | None
    instance_id: str
    image: str
    created_at: datetime

    @classmethod
    def parse(cls, data: Json) -> "Snapshot":
        return cls(
            data["snapshot_id"],
            data.get("name"),
            data["instance_id"],
            data["image"],
            parse_time(data["created_at"]),
        )


@dataclass(frozen=True)
class Template:
    """Options of `create` under a name. Of its `warm` sandboxes, `ready` could be claimed now."""

    name: str
    image: str
    user: str | None
    workspace: str
    cpu: int
    memory: int
    processes: int
    commands: list[list[str]]
    agent: str | None
    agent_protocol: str | None
    idle_stop: float | None
    warm: int
    ready: int
    network: str
    gateway: Gateway
    switch_users: bool = False

    @classmethod
    def parse(cls, data: Json) -> "Template":
        agent = data.get("agent") or {}
        return cls(
            data["name"],
            data["image"],
            data.get("user"),
            data["workspace"],
            data["cpu"],
            data["memory"],
            data["processes"],
            data["cmds"],
            agent.get("command"),
            agent.get("protocol"),
            data.get("idle_stop"),
            data["warm"],
            data["ready"],
            data["network"],
            Gateway.parse(data.get("gateway")),
            data.get("switch_users", False),
        )


@dataclass(frozen=True)
class Stats:
    """The container's figures, or else the machine's. Sizes are in bytes, `cpu_limit` in cores."""

    cpu_seconds: float
    cpu_limit: float
    memory_used: int
    memory_limit: int
    disk_used: int
    disk_total: int
    processes: int
    oom_kills: int

    @classmethod
    def parse(cls, data: Json) -> "Stats":
        return cls(
            data["cpu_seconds"],
            data["cpu_limit"],
            data["memory_used"],
            data["memory_limit"],
            data["disk_used"],
            data["disk_total"],
            data["processes"],
            data["oom_kills"],
        )
