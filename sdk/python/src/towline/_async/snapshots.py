"""A tenant's snapshots. `Instance.snapshot` takes one."""

from .._address import segment
from .._launch import Snapshot
from .http import AsyncHttp, Request

_PATH = "/api/snapshots"


class AsyncSnapshots:
    def __init__(self, http: AsyncHttp) -> None:
        self._http = http

    async def delete(self, id_or_name: str) -> None:
        """Its forks stay."""
        await self._http.json(Request("DELETE", f"{_PATH}/{segment(id_or_name)}"))

    async def list(self) -> list[Snapshot]:
        """Oldest first."""
        answer = await self._http.json(Request("GET", _PATH))
        return [Snapshot.parse(record) for record in answer["snapshots"]]
