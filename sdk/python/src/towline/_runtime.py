"""What the two halves cannot spell alike. `generate.py` turns `async_x` into `sync_x`."""

from collections.abc import Callable
from time import sleep as sync_sleep
from typing import TypeVar

from anyio import sleep as async_sleep
from anyio import to_thread

__all__ = ["async_disk", "async_sleep", "sync_disk", "sync_sleep"]

T = TypeVar("T")


async def async_disk(work: Callable[..., T], *arguments: object) -> T:
    """Keeps a slow disk from stalling the event loop."""
    return await to_thread.run_sync(work, *arguments)


def sync_disk(work: Callable[..., T], *arguments: object) -> T:
    return work(*arguments)
