"""One `AsyncClient` in several event loops."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import executor
from towline import AsyncClient

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def shared(frontend, token):
    return AsyncClient(frontend.url, token)


@pytest.fixture
def box(shared, workspace):
    instance = asyncio.run(shared.create())
    with executor(instance.join, workspace):
        yield instance


def test_each_run_works_once_and_closes_its_connections(box, workspace):
    asyncio.run(box.info())
    gc.collect()
    descriptors = len(os.listdir("/proc/self/fd"))
    for number in range(1, 6):
        assert asyncio.run(box.exec("echo >> log; wc -l < log")).stdout == f"{number}\n"
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_loops_in_several_threads_share_a_client(box):
    async def work(name):
        return [(await box.exec(f"printf {name}")).stdout for _ in range(5)]

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda name: asyncio.run(work(name)), "abcd"))
    assert results == [[name] * 5 for name in "abcd"]


def test_a_client_is_closed_and_used_again_in_any_loop(shared, box):
    async def work():
        async with shared:
            return (await box.exec("echo")).returncode

    assert [asyncio.run(work()), asyncio.run(work())] == [0, 0]
    asyncio.run(box.info())
    asyncio.run(shared.aclose())
