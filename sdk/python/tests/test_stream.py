import json
import shlex

import pytest
from rig import executor, wait_until
from towline import ApiError, ConnectionLost


def said(events):
    return [event["content"] for event in events if event.type == "assistant"]


def test_events_come_while_the_turn_runs(agent, workspace):
    text = "one\u2028line\u0085只"
    events = agent.stream(f"say {text}\nawait go", files=[b"x"])
    assert said([next(events)]) == [text]
    (workspace / "go").touch()
    *_, last = events
    assert (last.reply.text, last.reply.files[0].size) == ("finished", 1)


def test_a_cut_in_an_event_loses_and_repeats_nothing(agent, connect, relay, workspace):
    events = connect(relay.url).instance(agent.id).stream("say a\nawait go\nsay middle\nsay z")
    first = next(events)
    relay.cut_at = b"middle"
    (workspace / "go").touch()
    rest = list(events)
    assert relay.cuts == 1
    assert said([first, *rest]) == ["a", "middle", "z"]
    assert rest[-1].reply.text == "finished"


def test_a_stream_that_gives_up_names_the_session(agent, connect, relay, workspace):
    instance = connect(relay.url, resume_timeout=0).instance(agent.id)
    events = instance.stream("say a\nawait go\nsay middle")
    first = next(events)
    relay.cut_at = b"middle"
    (workspace / "go").touch()
    with pytest.raises(ConnectionLost) as caught:
        list(events)
    assert said(agent.sessions.events(caught.value.session_id, after=first.id)) == ["middle"]


def test_following_a_finished_turn_past_its_end_yields_nothing(agent):
    *_, last = agent.stream("say a")
    assert list(agent.sessions.events(last.session_id, after=last.id)) == []


def test_a_turn_lost_with_its_executor_raises(client, workspace):
    instance = client.create()
    # It outlives a killed executor only until its next write.
    command = shlex.join(["sh", "-c", "while echo working; do sleep 0.1; done"])
    with executor(instance.join, workspace, f"--agent={command}") as first:
        events = instance.stream("go")
        next(events)
        first.kill()
    with executor(instance.join, workspace, "--agent=cat"), pytest.raises(ApiError) as caught:
        list(events)
    assert caught.value.reason == "turn_interrupted"


def test_a_question_is_answered_in_a_stream_and_declined_outside_one(agent):
    for event in agent.stream("ask Which colour?"):
        if event.type == "ask_user":
            agent.answer(event, {"pick": event["options"][1]})
    assert json.loads(event.reply.text) == {"pick": "blue"}
    with pytest.raises(ApiError) as caught:
        agent.sessions.answer(event.session_id, "late")
    assert caught.value.reason == "no_question"
    assert agent.input("ask Which colour?").text == "null"


def test_cancelling_ends_the_stream(agent):
    events = agent.stream("say a\nawait never")
    session_id = next(events).session_id
    agent.sessions.cancel(session_id)
    with pytest.raises(ApiError) as caught:
        list(events)
    assert (caught.value.reason, caught.value.session_id) == ("turn_cancelled", session_id)
    wait_until(lambda: agent.sessions.get(session_id).status == "cancelled")


def test_leaving_a_stream_leaves_the_turn_running(agent, workspace):
    events = agent.stream("say a\nawait go")
    session_id = next(events).session_id
    events.close()
    (workspace / "go").touch()
    assert agent.sessions.wait(session_id).text == "finished"
