"""What a command is, and what comes of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ._models import Json

Command = str | Sequence[str]


def spec(
    command: Command | None, cwd: str | None, env: Mapping[str, str] | None, user: str | None
) -> Json:
    words = command if command is None or isinstance(command, str) else list(command)
    body: Json = {"command": words, "cwd": cwd, "env": dict(env or {})}
    # An older executor refuses a field that it does not know, even a null one.
    return body if user is None else body | {"user": user}


@dataclass(frozen=True)
class Completed:
    """A command that has ended. Death by signal N is a `returncode` of `-N`.

    `incomplete` says that a child still held its output, so some of that may be missing.
    `out_of_memory` says that the kernel killed it for want of memory.
    """

    returncode: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    incomplete: bool = False
    out_of_memory: bool = False

    @classmethod
    def parse(cls, data: Json) -> "Completed":
        return cls(
            data["returncode"],
            data["stdout"],
            data["stderr"],
            data["timed_out"],
            data["truncated"],
            data.get("incomplete", False),
            data.get("out_of_memory", False),
        )


@dataclass(frozen=True)
class ProcessRecord:
    """`status` is `running` or `exited`. A login shell has no `command`."""

    id: str
    command: str | list[str] | None
    status: str
    returncode: int | None
    out_of_memory: bool = False
    timed_out: bool = False

    @classmethod
    def parse(cls, data: Json) -> "ProcessRecord":
        return cls(
            data["process_id"],
            data["command"],
            data["status"],
            data["returncode"],
            data.get("out_of_memory", False),
            data.get("timed_out", False),
        )


@dataclass(frozen=True)
class Output:
    """A process's new output. `dropped` bytes before it are lost, and `next` resumes after it.

    The last is `incomplete` if a child still held the output, so that more may have followed.
    """

    stdout: str
    stderr: str
    next: int
    dropped: int
    returncode: int | None
    incomplete: bool = False
    out_of_memory: bool = False
    timed_out: bool = False

    @classmethod
    def parse(cls, data: Json) -> "Output":
        return cls(
            data["stdout"],
            data["stderr"],
            data["next"],
            data["dropped"],
            data["returncode"],
            data.get("incomplete", False),
            data.get("out_of_memory", False),
            data.get("timed_out", False),
        )
