import asyncio
import shlex
import sys
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from blocking import Blocking
from rig import Frontend, Relay, executor
from towline import AsyncClient, Client


@pytest.fixture(autouse=True)
def no_login(tmp_path_factory, monkeypatch):
    """Keeps clients from finding the frontends of whoever runs the tests."""
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "nothing"))
    for name in ("TOWLINE_URL", "TOWLINE_TOKEN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def frontend(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with Frontend.start(state, "--preview-url=http://localhost:0") as frontend:
        yield frontend


@pytest.fixture
def token(frontend):
    """Of a tenant that no other test has."""
    return frontend.token(f"--tenant={uuid.uuid4()}")


@pytest.fixture(params=["sync", "async"])
def connect(request, frontend, token):
    """Makes clients of one kind. Every test that uses it runs with both."""
    with closing(asyncio.new_event_loop()) as loop, ExitStack() as cleanup:
        cleanup.callback(lambda: loop.run_until_complete(loop.shutdown_asyncgens()))

        def connect(url=frontend.url, token=token, **options):
            if request.param == "sync":
                return cleanup.enter_context(Client(url, token, **options))
            return cleanup.enter_context(Blocking(AsyncClient(url, token, **options), loop))

        yield connect


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def workspace(tmp_path):
    return tmp_path.resolve() / "workspace"


@pytest.fixture
def launch(client, workspace):
    """Makes an instance whose executor has these options."""
    with ExitStack() as cleanup:

        def launch(*options, **settings):
            instance = client.create()
            cleanup.enter_context(executor(instance.join, workspace, *options, **settings))
            instance.info()
            return instance

        yield launch


@pytest.fixture
def puppet(launch):
    """Makes an instance with the puppet as its agent, and these further options."""
    command = shlex.join([sys.executable, str(Path(__file__).parent / "agents" / "puppet.py")])
    return lambda *options: launch("--agent-protocol=jsonl", f"--agent={command}", *options)


@pytest.fixture
def agent(puppet):
    return puppet()


@pytest.fixture
def relay(frontend):
    with closing(Relay(frontend.url)) as relay:
        yield relay
