"""Granting a gateway and reading it back. Nothing here connects through one."""

import pytest
from rig import Frontend, executor, wait_until
from towline import ApiError, Gateway

FILE = """
[services.llm]
url = "http://127.0.0.1:1"
env = { LLM = "{url}" }

[proxy]
allow = ["a.test", "*.b.test"]
"""


@pytest.fixture(scope="module")
def frontend(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frontend")
    (folder / "gateway.toml").write_text(FILE)
    with Frontend.start(folder / "state", f"--gateway={folder / 'gateway.toml'}") as frontend:
        yield frontend


def test_a_gateway_is_set_replaced_and_taken_away(launch):
    agent = launch()
    assert agent.record().gateway == Gateway()
    stored = agent.set_gateway(Gateway(services=["LLM"], hosts=["*.b.test"]))
    assert stored == agent.record().gateway == Gateway(["llm"], ["*.b.test"])
    assert agent.exec("echo $LLM").stdout.startswith("http://127.0.0.1:")
    assert agent.set_gateway(Gateway()) == agent.record().gateway == Gateway()
    assert agent.exec("echo $LLM").stdout == "\n"


def test_an_instance_and_a_join_key_are_created_with_one(client, workspace):
    asked = Gateway(services=["llm"], hosts=["a.test"])
    key = client.create_join_key(gateway=asked)
    assert [key.gateway] == [it.gateway for it in client.join_keys()] == [asked]
    with executor(key.join, workspace):
        wait_until(lambda: list(client.list()))
    client.create(gateway=asked)
    assert [record.gateway for record in client.list()] == [asked, asked]


@pytest.mark.parametrize(
    ("asked", "reason", "words"),
    [
        (Gateway(hosts=["c.test"]), "gateway_forbidden", "c.test"),
        (Gateway(services=["mail"]), "gateway_forbidden", "mail"),
        (Gateway(hosts="a.test"), "invalid_json", "hosts"),
    ],
)
def test_what_cannot_be_granted_is_named(client, asked, reason, words):
    for ask in (client.create, client.create_join_key, client.create().set_gateway):
        with pytest.raises(ApiError, match=words) as caught:
            ask(gateway=asked)
        assert caught.value.reason == reason
