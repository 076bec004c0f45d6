# Written by generate.py from _async/snapshots.py. Edit that file.
"""A tenant's snapshots. `Instance.snapshot` takes one."""

from .._address import segment
from .._launch import Snapshot
from .http import Http, Request

_PATH = "/api/snapshots"


class Snapshots:
    def __init__(self, http: Http) -> None:
        self._http = http

    def delete(self, id_or_name: str) -> None:
        """Its forks stay."""
        self._http.json(Request("DELETE", f"{_PATH}/{segment(id_or_name)}"))

    def list(self) -> list[Snapshot]:
        """Oldest first."""
        answer = self._http.json(Request("GET", _PATH))
        return [Snapshot.parse(record) for record in answer["snapshots"]]
