"""What the two halves cannot spell alike. `generate.py` turns `async_x` into `sync_x`."""

from collections.abc import Awaitable, Callable
from time import sleep as sync_sleep
from typing import TypeVar

from anyio import CancelScope, to_thread
from anyio import sleep as async_sleep

__all__ = [
    "async_disk",
    "async_shielded",
    "async_sleep",
    "sync_disk",
    "sync_shielded",
    "sync_sleep",
]

T = TypeVar("T")


async def async_disk(work: Callable[..., T], *arguments: object) -> T:
    """Keeps a slow disk from stalling the event loop."""
    return await to_thread.run_sync(work, *arguments)


def sync_disk(work: Callable[..., T], *arguments: object) -> T:
    return work(*arguments)


async def async_shielded(cleanup: Callable[[], Awaitable[None]]) -> None:
    """Runs `cleanup` even in a task that is being cancelled."""
    with CancelScope(shield=True):
        await cleanup()


def sync_shielded(cleanup: Callable[[], None]) -> None:
    cleanup()
