"""The connection pools of each half. `generate.py` turns `AsyncPools` into `Pools`."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable

import httpx
from anyio.lowlevel import current_token


class AsyncPools:
    """One pool for each event loop, since a connection works only in the loop that opened it."""

    def __init__(self, create: Callable[[], httpx.AsyncClient]) -> None:
        self._create = create
        self._pools: dict[object, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}

    async def current(self) -> httpx.AsyncClient:
        loop = _running_loop()
        if (found := self._pools.get(loop)) is not None:
            return found[0]
        for other in list(self._pools):
            # One that was closed by hand may not have shut down its generators.
            if isinstance(other, asyncio.AbstractEventLoop) and other.is_closed():
                self._pools.pop(other, None)
        pool = self._create()
        closer = self._close_with(loop, pool)
        self._pools[loop] = pool, closer
        await anext(closer)
        return pool

    async def aclose(self) -> None:
        """Other loops close theirs themselves, as they do with any generator that is dropped."""
        found = self._pools.get(_running_loop())
        self._pools.clear()
        if found is not None:
            await found[1].aclose()

    async def _close_with(
        self, loop: object, pool: httpx.AsyncClient
    ) -> AsyncGenerator[None, None]:
        """A loop has no hook for its end, but `asyncio.run` closes suspended generators then."""
        try:
            yield
        finally:
            if self._pools.get(loop, (None,))[0] is pool:
                self._pools.pop(loop, None)
            await pool.aclose()


class Pools:
    """Threads can share a blocking pool, so there is one."""

    def __init__(self, create: Callable[[], httpx.Client]) -> None:
        self._create = create
        self._lock = threading.Lock()
        self._pool: httpx.Client | None = None

    def current(self) -> httpx.Client:
        with self._lock:
            self._pool = self._pool or self._create()
            return self._pool

    def close(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()


def _running_loop() -> object:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        # Trio.
        return current_token()
