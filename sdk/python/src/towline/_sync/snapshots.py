# Written by generate.py from _async/snapshots.py. Edit that file.
"""A tenant's snapshots. `Instance.snapshot` takes one."""

from .._address import is_instance_id
from .._errors import ApiError, TowlineError
from .._launch import Snapshot
from .http import Http, Request

_PATH = "/api/snapshots"


class Snapshots:
    def __init__(self, http: Http) -> None:
        self._http = http

    def delete(self, id_or_name: str) -> None:
        """Its forks stay."""
        snapshot_id = id_or_name if is_instance_id(id_or_name) else self._find(id_or_name)
        self._http.json(Request("DELETE", f"{_PATH}/{snapshot_id}"))

    def list(self) -> list[Snapshot]:
        """Oldest first."""
        answer = self._http.json(Request("GET", _PATH))
        return [Snapshot.parse(record) for record in answer["snapshots"]]

    def _find(self, name: str) -> str:
        if not name:
            raise ValueError("the snapshot's ID or name is empty")
        found = [snapshot.id for snapshot in self.list() if snapshot.name == name]
        if not found:
            raise ApiError(f"snapshot not found: {name}", "snapshot_not_found", 404)
        # The operator's token sees every tenant's.
        if len(found) > 1:
            message = f"several snapshots are named {name}; pick one of {', '.join(found)}"
            raise TowlineError(message, "ambiguous_name")
        return found[0]
