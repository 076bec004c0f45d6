"""An instance's ports, and its previews of them."""

from .._address import segment
from .._ports import ListeningPort, Preview, choose_port
from .http import AsyncHttp, Request


class AsyncPorts:
    def __init__(self, http: AsyncHttp, base: str) -> None:
        self._http = http
        self._path = f"{base}/ports"

    async def list(self) -> list[ListeningPort]:
        """The TCP ports that listen, lowest first."""
        answer = await self._http.json(Request("GET", self._path))
        return [ListeningPort.parse(record) for record in answer["ports"]]


class AsyncPreviews:
    def __init__(self, http: AsyncHttp, base: str) -> None:
        self._http = http
        self._path = f"{base}/previews"
        self._ports = AsyncPorts(http, base)

    async def create(
        self, port: int | None = None, *, ttl: float | str | None = None, public: bool = False
    ) -> Preview:
        """A link that opens `port` in a browser, for `ttl` seconds or else a day.

        Without a port it takes the only one that listens, or the only one of a running command.
        """
        if port is None:
            port = choose_port(await self._ports.list())
        body = {"port": port, "ttl": ttl, "public": public}
        return Preview.parse(await self._http.json(Request("POST", self._path, json=body)))

    async def delete(self, preview_id: str) -> None:
        """Ends it, with its open connections."""
        await self._http.json(Request("DELETE", f"{self._path}/{segment(preview_id)}"))

    async def list(self) -> list[Preview]:
        """Those that have not ended, without their secrets."""
        answer = await self._http.json(Request("GET", self._path))
        return [Preview.parse(record) for record in answer["previews"]]
