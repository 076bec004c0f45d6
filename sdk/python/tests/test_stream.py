import json
import shlex
import threading
import time

import pytest
from rig import executor, wait_until
from towline import ApiError, Client, ConnectionLost, TowlineError


def said(events):
    return [event["content"] for event in events if event.type == "assistant"]


@pytest.fixture
def direct(frontend, token):
    """A client that the relay's threads can use."""
    with Client(frontend.url, token) as client:
        yield client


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


@pytest.mark.parametrize("call", ["stream", "stream_cut_before_any_event", "wait"])
@pytest.mark.parametrize("later", ["say b", f"say {'b' * 2000}\nsay c"], ids=["whole", "dropped"])
def test_a_later_turn_is_not_taken_for_the_one_that_was_cut(
    puppet, connect, direct, relay, call, later
):
    agent = direct.instance(puppet("--event-buffer=1KB").id)
    instance, heard = connect(relay.url).instance(agent.id), []
    relay.cut_at = b"middle"
    relay.on_cut = lambda: (agent.sessions.wait("s"), agent.input(later, session_id="s"))
    prompt = "say middle" if call == "stream_cut_before_any_event" else "say a\nsay middle"
    with pytest.raises(TowlineError) as caught:
        if call == "wait":
            instance.sessions.wait(agent.start(prompt, session_id="s"))
        else:
            for event in instance.stream(prompt, session_id="s"):
                heard.append(event.data.get("content"))
    assert (caught.value.reason, caught.value.session_id) == ("turn_superseded", "s")
    assert heard == (["a"] if call == "stream" else [])


@pytest.mark.parametrize("call", ["stream", "wait"])
def test_a_later_turn_with_the_same_prompt_is_not_taken_either(agent, connect, direct, relay, call):
    instance, other = connect(relay.url).instance(agent.id), direct.instance(agent.id)
    relay.cut_at = b"middle"
    relay.on_cut = lambda: (other.sessions.wait("s"), other.input("say middle", session_id="s"))
    with pytest.raises(TowlineError) as caught:
        if call == "wait":
            instance.sessions.wait(other.start("say middle", session_id="s"))
        else:
            next(instance.stream("say middle", session_id="s"))
    assert caught.value.reason == "turn_superseded"


def test_a_stream_cut_before_any_event_goes_on(agent, connect, relay):
    relay.cut_at = b"middle"
    events = connect(relay.url).instance(agent.id).stream("say middle\r\n", files=[b"x"])
    assert (said(events), relay.cuts) == (["middle\r"], 1)


def test_events_dropped_during_a_cut_are_counted_once(puppet, connect, direct, relay, workspace):
    agent = direct.instance(puppet("--event-buffer=1KB").id)
    prompt = f"say a\nawait go\nsay middle\nawait on\nsay {'b' * 2000}\nsay last"
    events = connect(relay.url).instance(agent.id).stream(prompt, session_id="s")
    next(events)

    def finish_and_cut_again():
        (workspace / "on").touch()
        agent.sessions.wait("s")
        relay.cut_at, relay.on_cut = b'"last"', lambda: None

    relay.cut_at, relay.on_cut = b"middle", finish_and_cut_again
    (workspace / "go").touch()
    dropped, last, end = events
    assert (dropped["count"], last["content"], end.reply.text) == (2, "last", "finished")
    assert relay.cuts == 2


def test_an_id_of_an_earlier_turn_follows_the_latest_from_its_start(agent):
    first, _ = agent.stream("say a", session_id="s")
    agent.input("say b", session_id="s")
    assert said(agent.sessions.events("s", after=first.id)) == ["b"]


def test_cuts_far_apart_in_a_silent_turn_do_not_add_up(agent, connect, relay, workspace):
    events = connect(relay.url, resume_timeout=1).instance(agent.id).stream("say a\nawait go")
    next(events)

    def cut_twice():
        relay.cut()
        # Longer than `resume_timeout`, and too short for a comment from the server.
        time.sleep(3)
        relay.cut()
        (workspace / "go").touch()

    cutter = threading.Thread(target=cut_twice)
    cutter.start()
    try:
        assert next(events).reply.text == "finished"
    finally:
        cutter.join()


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
    assert agent.sessions.messages(session_id) == []
    reply = agent.input("say b", session_id=session_id)
    assert agent.sessions.messages(session_id) == reply.messages != []


def test_leaving_a_stream_leaves_the_turn_running(agent, workspace):
    events = agent.stream("say a\nawait go")
    session_id = next(events).session_id
    events.close()
    (workspace / "go").touch()
    assert agent.sessions.wait(session_id).text == "finished"
