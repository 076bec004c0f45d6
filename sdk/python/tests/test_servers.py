"""The client finds the frontend that the command finds."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest
from rig import BINARIES, ENVIRONMENT, wait_until
from towline import ApiError, Client


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The options of `subprocess` that give `towline` the same home as this process."""
    homes = {"XDG_CONFIG_HOME": tmp_path / "config", "XDG_STATE_HOME": tmp_path / "state"}
    for name, path in homes.items():
        monkeypatch.setenv(name, str(path))
    return {"executable": BINARIES / "towline", "env": ENVIRONMENT | homes, "text": True}


@contextmanager
def dev(command, tmp_path):
    words = ["towline", "dev", f"--workspace={tmp_path}", "--json"]
    words += ["--listen=127.0.0.1:0", "--ssh-listen=127.0.0.1:0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, **command) as child:
        try:
            yield child, json.loads(child.stdout.readline())
        finally:
            child.terminate()


def found(*url):
    with Client(*url) as client:
        return [record.name for record in client.list()]


def test_a_login_outranks_a_running_dev(command, tmp_path, frontend, token, monkeypatch):
    with pytest.raises(ValueError, match="towline dev"):
        Client()
    with Client(frontend.url, token) as client:
        client.create("mine")
    with dev(command, tmp_path) as (child, ready):
        with monkeypatch.context() as patch:
            patch.setenv("HTTP_PROXY", frontend.url)
            patch.setenv("NO_PROXY", "")
            assert found() == found(ready["url"]) == ["dev"]
        with pytest.raises(ApiError) as refusal:
            found(frontend.url)
        assert refusal.value.reason == "missing_token"

        subprocess.run(["towline", "login", frontend.url], input=token, check=True, **command)
        assert found() == found(f"{frontend.url.upper()}/") == ["mine"]
        assert found("dev") == ["dev"]
        monkeypatch.setenv("TOWLINE_URL", "dev")
        assert found() == ["dev"]

        child.kill()
        wait_until(lambda: child.poll() is not None)
        assert os.listdir(tmp_path / "state/towline/running")
        with pytest.raises(ValueError, match="no `towline dev` is running"):
            Client()


def test_a_damaged_login_is_named(command, tmp_path):
    login = tmp_path / "config/towline/login.json"
    login.parent.mkdir(parents=True)
    for text in ("{", "[]", '{"url": "http://a", "token": 1}'):
        login.write_text(text)
        with pytest.raises(ValueError, match=r"login\.json"):
            Client()
