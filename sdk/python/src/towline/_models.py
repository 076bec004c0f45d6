"""Answers as typed values. Fields that a newer server adds are ignored."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

Json = dict[str, Any]


def parse_time(text: str) -> datetime:
    # Python 3.10 reads neither the Z, nor a fraction unless it has three or six digits.
    text = re.sub(r"(?<=\.)\d+", lambda digits: digits[0].ljust(6, "0")[:6], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


@dataclass(frozen=True)
class Gateway:
    """What a sandbox may reach through the frontend: the operator's services, and hosts by proxy.

    A host is `HOST` or `*.DOMAIN`, with an optional `:PORT`.
    """

    services: list[str] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, data: Json | None) -> "Gateway":
        return cls(data.get("services", []), data.get("hosts", [])) if data else cls()


@dataclass(frozen=True)
class InstanceRecord:
    """`status` is `pending`, `running`, `disconnected`, `stopped` or `failed`."""

    id: str
    name: str | None
    namespace: str
    labels: dict[str, str]
    status: str
    status_reason: str | None
    last_seen: str | None
    executor_version: str | None
    expires_at: str | None
    last_activity: str | None = None
    idle_stop: float | None = None
    gateway: Gateway = field(default_factory=Gateway)
    launched: bool = False

    @classmethod
    def parse(cls, data: Json) -> "InstanceRecord":
        return cls(
            data["instance_id"],
            data.get("name"),
            data["namespace"],
            data["labels"],
            data["status"],
            data.get("status_reason"),
            data.get("last_seen"),
            data.get("executor_version"),
            data.get("expires_at"),
            data.get("last_activity"),
            data.get("idle_stop"),
            Gateway.parse(data.get("gateway")),
            data.get("launched", False),
        )


@dataclass(frozen=True)
class JoinKey:
    """`join` is a secret, and is known only when the key is created."""

    id: str
    labels: dict[str, str]
    max_instances: int | None
    join: str | None = field(repr=False)
    gateway: Gateway = field(default_factory=Gateway)

    @classmethod
    def parse(cls, data: Json) -> "JoinKey":
        labels, gateway = data.get("labels", {}), Gateway.parse(data.get("gateway"))
        return cls(data["key_id"], labels, data.get("max_instances"), data.get("join"), gateway)


@dataclass(frozen=True)
class MintedToken:
    """`jti` is what revokes it."""

    token: str = field(repr=False)
    jti: str
    expires_at: datetime

    @classmethod
    def parse(cls, data: Json) -> "MintedToken":
        return cls(data["token"], data["jti"], parse_time(data["expires_at"]))


@dataclass(frozen=True)
class Info:
    name: str
    version: str
    workspace: str
    accepted_inputs: Json

    @classmethod
    def parse(cls, data: Json) -> "Info":
        return cls(data["name"], data["version"], data["workspace"], data["accepted_inputs"])


@dataclass(frozen=True)
class FileItem:
    name: str
    path: str
    size: int
    is_directory: bool
    modified_time: datetime
    mode: str
    link_target: str | None

    @classmethod
    def parse(cls, data: Json) -> "FileItem":
        return cls(
            data["name"],
            data["path"],
            data["size"],
            data["is_directory"],
            parse_time(data["modified_time"]),
            data["mode"],
            data.get("link_target"),
        )


class Listing(list[FileItem]):
    """The items found. `unreadable` names the subdirectories whose content is missing."""

    def __init__(self, items: Iterable[FileItem] = ()) -> None:
        super().__init__(items)
        self.unreadable: list[str] = []


@dataclass(frozen=True)
class Match:
    """A line, counted from 1, or in a search for files only a `path`."""

    path: str
    line: int | None = None
    text: str | None = None
    text_truncated: bool = False

    @classmethod
    def parse(cls, data: Json) -> "Match":
        return cls(
            data["path"], data.get("line"), data.get("text"), data.get("text_truncated", False)
        )


class Matches(list[Match]):
    """`truncated` says that there are more, and `unreadable` names what could not be searched."""

    def __init__(self, matches: Iterable[Match] = ()) -> None:
        super().__init__(matches)
        self.truncated = False
        self.unreadable: list[str] = []


@dataclass(frozen=True)
class Uploaded:
    """`etag` is `None` after a resumable upload."""

    path: str
    size: int
    etag: str | None = None


@dataclass(frozen=True)
class Unpacked:
    """Where a tree went, its regular files and their bytes, and which changed or vanished."""

    path: str
    files: int
    size: int
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Change:
    """`type` is `ready`, `created`, `modified`, `removed` or `overflow`.

    Those of a turn are only of the middle three.
    """

    type: str
    path: str


@dataclass(frozen=True)
class SavedFile:
    """An attachment, as it lies in the sandbox."""

    name: str
    path: str
    size: int
    mime_type: str | None


@dataclass(frozen=True)
class Reply:
    """The end of a turn that succeeded. `changes` is `None` unless they were asked for."""

    text: str
    session_id: str
    duration_ms: int
    files: list[SavedFile]
    messages: list[Json] = field(repr=False)
    changes: list[Change] | None = None
    changes_truncated: bool = False

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> "Reply":
        files = [
            SavedFile(file["name"], file["path"], file["size"], file.get("mime_type"))
            for file in data["files"]
        ]
        messages = data["session"].get("messages") or []
        return cls(
            data["result"],
            data["session_id"],
            data["duration_ms"],
            files,
            messages,
            *_changes(data),
        )


@dataclass(frozen=True)
class Session:
    """A session's latest turn: `running`, `done`, `failed`, `cancelled` or `interrupted`."""

    id: str
    status: str
    prompt: str
    result: str | None
    created: float
    duration_ms: int | None
    changes: list[Change] | None = None
    changes_truncated: bool = False

    @classmethod
    def parse(cls, data: Json) -> "Session":
        return cls(
            data["session_id"],
            data["status"],
            data["prompt"],
            data.get("result"),
            data["created"],
            data.get("duration_ms"),
            *_changes(data),
        )


@dataclass(frozen=True)
class Event:
    """One step of a turn. `event["content"]` is short for `event.data["content"]`."""

    type: str
    id: str | None
    session_id: str
    data: Json

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401 - agents choose their events' fields
        return self.data[key]

    @property
    def reply(self) -> Reply | None:
        """The turn's outcome, on the last event alone."""
        return Reply.parse(self.data) if self.type == "OUTPUT" else None


def _changes(turn: Mapping[str, Any]) -> tuple[list[Change] | None, bool]:
    listed = turn.get("changes")
    changes = None if listed is None else [Change(it["type"], it["path"]) for it in listed]
    return changes, turn.get("changes_truncated", False)
