import base64
import json
from pathlib import Path

import pytest
from rig import PNG
from towline import ApiError

PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"


def test_every_form_of_attachment_arrives_whole(agent, tmp_path):
    report = tmp_path / 'Q3 "报告"; 100%.pdf'
    report.write_bytes(b"%PDF\r\n--\r\n")
    (tmp_path / "chart.png").write_bytes(PNG)
    reply = agent.input(
        "show images",
        files=[
            str(report),
            {"name": "a.csv", "data": "data:text/csv,a%2Cb"},
            {"name": "..\\b\r\n.txt", "data": "aGVs\r\nbG8"},
            {"name": "c", "data": b"", "mime_type": "text/x-empty"},
            b"\x00raw",
        ],
        images=[PNG_URL, PNG, tmp_path / "chart.png"],
    )
    contents = [Path(file.path).read_bytes() for file in reply.files]
    assert contents == [b"%PDF\r\n--\r\n", b"a,b", b"hello", b"", b"\x00raw", PNG, PNG, PNG]
    assert [file.name for file in reply.files[:4]] == [report.name, "a.csv", "b__.txt", "c"]
    assert [reply.files[index].mime_type for index in (1, 3)] == ["text/csv", "text/x-empty"]
    assert all(file.name.endswith(".png") for file in reply.files[5:])
    assert json.loads(reply.text) == [PNG_URL] * 3


def test_a_bad_attachment_is_named_before_anything_is_sent(client, tmp_path):
    instance = client.create()
    with pytest.raises(ValueError, match=r"files\[1\] is bad"):
        instance.input("hi", files=[b"", {"name": "a", "data": "not base64!"}])
    with pytest.raises(ValueError, match=r"images\[0\] has no 'data'"):
        instance.input("hi", images=[{"name": "a"}])
    with pytest.raises(FileNotFoundError):
        instance.input("hi", files=[tmp_path / "missing"])
    with pytest.raises(TypeError, match="list"):
        instance.input("hi", files="a.pdf")


def test_a_limit_comes_back_in_the_words_of_the_server(launch):
    instance = launch("--agent=cat", "--max-file-size=1MB")
    with pytest.raises(ApiError, match=r"^File too large: big") as caught:
        instance.input("hi", files=[{"name": "big", "data": bytes(8 << 20)}])
    assert caught.value.status == 400


def test_a_session_remembers(agent):
    first = agent.input("say hello")
    second = agent.input("show history", session_id=first.session_id, files=[b"x"])
    assert [message["content"] for message in json.loads(second.text)] == ["say hello", "finished"]
    assert agent.sessions.list() == [agent.sessions.get(first.session_id)]
    assert agent.sessions.get(first.session_id).result == second.text


def test_a_turn_outlasts_the_timeout(agent, connect):
    assert connect(timeout=2).instance(agent.id).input("sleep 2.5").text == "finished"


def test_a_repeated_key_joins_the_first_turn(agent):
    replies = [agent.input("say once", idempotency_key="key") for _ in range(2)]
    assert replies[0].session_id == replies[1].session_id


def test_a_failed_agent_raises(agent):
    for run in (agent.input, lambda prompt: list(agent.stream(prompt))):
        with pytest.raises(ApiError, match="out of ink") as caught:
            run("fail out of ink")
        assert (caught.value.status, caught.value.reason) == (502, "agent_failed")


def test_a_started_turn_can_be_awaited_later(agent, workspace):
    session_id = agent.start("await go")
    assert agent.sessions.get(session_id).status == "running"
    with pytest.raises(ApiError) as caught:
        agent.input("say too soon", session_id=session_id)
    assert caught.value.reason == "session_busy"
    (workspace / "go").touch()
    assert agent.sessions.wait(session_id).text == "finished"
