import pickle
import threading
import uuid
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from rig import executor, wait_until
from towline import ApiError, ConnectionLost, TowlineError
from towline._models import parse_time


def test_the_environment_names_the_frontend(connect, frontend, token, monkeypatch):
    monkeypatch.setenv("TOWLINE_URL", f"{frontend.url}/")
    monkeypatch.setenv("TOWLINE_TOKEN", f"{token}\r\n")
    assert connect(None, None).create("dev").record().name == "dev"
    monkeypatch.delenv("TOWLINE_URL")
    with pytest.raises(ValueError, match="TOWLINE_URL"):
        connect(None, None)


def test_an_instance_is_found_by_any_name(client):
    name = "开发 a&b=c/#?"
    client.create("other")
    made = client.create(name)
    assert client.instance(name).id == made.id
    with pytest.raises(ApiError) as caught:
        client.instance("missing")
    assert (caught.value.status, caught.value.reason) == (404, "instance_not_found")


def test_a_name_in_two_namespaces_is_never_guessed(client):
    client.create("dev", namespace="a")
    second = client.create("dev", namespace="b")
    with pytest.raises(TowlineError) as caught:
        client.instance("dev")
    assert caught.value.reason == "ambiguous_name"
    assert client.instance("dev", namespace="b").id == second.id


def test_a_confined_token_reaches_its_instance_by_id(connect, frontend):
    made = connect(token=frontend.token()).create()
    confined = connect(token=frontend.token(f"--instance={made.id}"))
    assert confined.instance(made.id.upper()).record().status == "pending"
    with pytest.raises(ApiError) as caught:
        list(confined.list())
    assert caught.value.status == 403


def test_listing_follows_pages_and_filters(client):
    made = [client.create(labels={"odd": str(number % 2)}).id for number in range(5)]
    assert sorted(record.id for record in client.list(page_size=2)) == sorted(made)
    odd = client.list(labels={"odd": "1"}, page_size=1)
    assert {record.id for record in odd} == {made[1], made[3]}


def test_a_with_block_deletes_what_it_created(client):
    with client.create() as made:
        first = made.join
        assert made.rotate() == made.join != first
    with client.create() as made:
        made.delete()
    assert list(client.list()) == []


def test_renewing_moves_the_end_of_an_instance(client):
    assert client.create().record().expires_at is None
    made = client.create(ttl=600)
    first = made.record().expires_at
    made.renew(7200)
    assert made.record().expires_at > first
    made.renew(1)
    wait_until(lambda: made.id not in [record.id for record in client.list()])


def test_a_join_key_makes_an_instance_of_each_executor(client, tmp_path):
    key = client.create_join_key(labels={"pool": "a"}, max_instances=2, ttl=600)
    assert key.join not in repr(key)
    [listed] = client.join_keys()
    assert (listed.id, listed.labels, listed.max_instances) == (key.id, {"pool": "a"}, 2)
    assert listed.join is None
    with executor(key.join, tmp_path / "a"), executor(key.join, tmp_path / "b"):
        wait_until(lambda: len(list(client.list(labels={"pool": "a"}, status="running"))) == 2)
    client.delete_join_key(key.id)
    assert list(client.join_keys()) == []


def test_waiting_ends_with_the_executor_or_the_timeout(client, workspace):
    made = client.create()
    with pytest.raises(TowlineError, match="pending") as caught:
        made.wait_until_running(timeout=0)
    assert caught.value.reason == "not_running"
    with executor(made.join, workspace):
        made.wait_until_running()
        assert made.record().status == "running"


def test_a_container_needs_an_image_and_a_launcher(client):
    for option in {"agent": "cat"}, {"idle_stop": 60}, {"network": "none"}:
        with pytest.raises(ValueError, match="image"):
            client.create(**option)
    with pytest.raises(ValueError, match="template is empty"):
        client.create(template="")
    with pytest.raises(ApiError) as caught:
        client.create(image="debian")
    assert caught.value.reason == "no_launcher"


def test_only_a_launched_instance_stops_starts_and_has_snapshots(client):
    made = client.create()
    for call in made.stop, made.start, made.snapshot:
        with pytest.raises(ApiError) as caught:
            call()
        assert caught.value.reason == "not_launched"
    with pytest.raises(TypeError, match="prompt"):
        made.start(session_id="a")
    assert client.templates() == client.snapshots.list() == []


def test_any_executor_has_stats_and_a_last_activity(launch):
    instance = launch()
    stats = instance.stats()
    assert 0 < stats.memory_used <= stats.memory_limit
    assert 0 < stats.disk_used <= stats.disk_total
    before = datetime.now(timezone.utc)
    instance.exec("true")
    assert parse_time(instance.record().last_activity) > before


def test_an_error_carries_the_envelope(client):
    with pytest.raises(ApiError) as caught:
        client.instance(str(uuid.uuid4())).delete()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.status, error.reason) == (404, "instance_not_found")
    assert error.message.startswith("instance not found")
    assert error.trace_id


def test_a_broken_token_stays_out_of_the_message(connect):
    with pytest.raises(ValueError, match="token") as caught:
        connect(token="secret\nmore")
    assert "secret" not in str(caught.value)


def test_a_lost_frontend_is_an_error_of_this_package(connect, relay):
    relay.cut_at = b"instances"
    with pytest.raises(ConnectionLost) as caught:
        list(connect(relay.url).list())
    assert (caught.value.status, caught.value.reason) == (None, "connection_lost")


def test_a_redirect_is_not_followed(connect, frontend):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", frontend.url + self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(ApiError, match="redirect") as caught:
            list(connect(f"http://127.0.0.1:{server.server_port}").list())
    assert (caught.value.status, caught.value.reason) == (307, "unexpected_response")
