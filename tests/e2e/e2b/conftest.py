"""Fixtures for the tests of E2B's Python SDK. `rig.sh` runs them."""

import asyncio
import inspect
import os
import threading
import time
from importlib.metadata import version

import e2b
import pytest

assert os.environ.get("IN_E2B_RIG"), "run these with rig.sh: the SDK would call E2B's own hosts"

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


class Blocking:
    """An object of the async SDK whose methods are called as those of the sync SDK are."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return self.wrap(getattr(self.inner, name))

    def __call__(self, *args, **kwargs):
        async def call():
            result = self.inner(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return self.wrap(asyncio.run_coroutine_threadsafe(call(), LOOP).result())

    @classmethod
    def wrap(cls, value):
        is_async = type(value).__module__.startswith("e2b.sandbox_async")
        return cls(value) if is_async or callable(value) else value


def pytest_configure(config):
    config.addinivalue_line("markers", "newest: needs something that the old SDK lacks")
    config.addinivalue_line("markers", "slow: starts several containers, so .ci/run leaves it out")


def pytest_collection_modifyitems(items):
    if version("e2b") == "2.31.0":
        items[:] = [item for item in items if not item.get_closest_marker("newest")]


@pytest.fixture(scope="session")
def sandbox():
    """One that all tests share, of the sync SDK. Leave it running, and use paths of your own."""
    with e2b.Sandbox.create(timeout=3600) as shared:
        yield shared


@pytest.fixture(params=["sync", "async"])
def sdk(request):
    """The class `Sandbox`, and then `AsyncSandbox` as if it were that."""
    return e2b.Sandbox if request.param == "sync" else Blocking(e2b.AsyncSandbox)


@pytest.fixture
def either(sdk, sandbox):
    """The shared sandbox, through each of the two."""
    return sdk.connect(sandbox.sandbox_id)


@pytest.fixture
def folder(sandbox):
    """An empty folder of `user`'s in the shared sandbox."""
    return sandbox.commands.run("mktemp -d -p ~").stdout.strip()


@pytest.fixture
def create(sdk):
    """Creates sandboxes that end with the test."""
    made = []

    def create(*args, **kwargs):
        made.append(sdk.create(*args, **kwargs))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()


@pytest.fixture
def until():
    """Waits for a function's first true result."""

    def until(condition):
        deadline = time.monotonic() + 60
        while not (result := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)
        return result

    return until
