"""One call makes one instance, with every option. Needs tests/released.sh."""

import uuid
from contextlib import closing

import pytest
from rig import ROOT, Frontend, Relay, executor
from towline import ApiError, ConnectionLost, Gateway, TowlineError


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    binaries = ROOT / "target" / "released" / "debug"
    with Frontend.start(tmp_path_factory.mktemp("state"), binaries=binaries) as frontend:
        yield frontend


@pytest.fixture
def released_token(released):
    return released.token(f"--tenant={uuid.uuid4()}")


def test_a_lost_answer_is_asked_for_again_and_makes_no_second_instance(connect, relay, workspace):
    client, relay.cut_at = connect(relay.url), b'"join"'
    made = client.create("dev")
    assert relay.cuts == 1
    assert [record.id for record in client.list()] == [made.id]
    with executor(made.join, workspace):
        made.wait_until_running(timeout=60)


def test_a_key_of_the_callers_gives_the_same_instance(client):
    first, second = (client.create(idempotency_key="job 1") for _ in range(2))
    assert (first.id, first.join) == (second.id, second.join)
    with pytest.raises(ApiError) as caught:
        client.create("other", idempotency_key="job 1")
    assert caught.value.reason == "key_reused"


def test_a_frontend_that_was_never_reached_is_not_waited_for(connect, relay):
    relay.close()
    with pytest.raises(ConnectionLost) as caught:
        connect(relay.url, resume_timeout=3600).create()
    assert caught.value.reason == "unreachable"


def test_a_frontend_that_goes_away_may_have_made_the_instance(connect, relay):
    relay.cut_at, relay.on_cut = b'"join"', relay.close
    with pytest.raises(ConnectionLost) as caught:
        connect(relay.url, resume_timeout=0.3).create()
    assert caught.value.reason == "connection_lost"


def test_a_released_frontend_is_never_asked_twice(connect, released, released_token):
    with closing(Relay(released.url)) as relay:
        client, relay.cut_at = connect(relay.url, released_token), b'"join"'
        with pytest.raises(ConnectionLost):
            client.create()
        assert len(list(client.list())) == 1
        assert client.create().record().idle_stop is None


def test_a_frontend_that_comes_back_older_is_not_asked_again(connect, relay, released):
    relay.cut_at, relay.on_cut = b'"join"', lambda: setattr(relay, "target", released.url)
    # Had the request been repeated there, it would have been refused for its token.
    with pytest.raises(ConnectionLost):
        connect(relay.url).create()


@pytest.mark.parametrize(
    ("option", "others"),
    [("template", {}), ("snapshot", {}), ("idempotency_key", {}), ("network", {"image": "a"})],
)
def test_an_option_that_a_released_frontend_ignores_is_an_error(
    connect, released, released_token, option, others
):
    client = connect(released.url, released_token)
    with pytest.raises(TowlineError, match=option) as caught:
        client.create(**{option: "none"}, **others)
    assert caught.value.reason == "frontend_too_old"
    assert list(client.list()) == []


def test_asking_a_released_frontend_for_a_gateway_is_an_error(connect, released, released_token):
    client, asked = connect(released.url, released_token), Gateway(services=["llm"])
    for ask in (client.create, client.create_join_key):
        with pytest.raises(TowlineError, match="gateway"):
            ask(gateway=asked)
    assert [*client.list(), *client.join_keys()] == []
    with pytest.raises(ApiError) as caught:
        client.create().set_gateway(asked)
    assert caught.value.reason == "route_not_found"
