"""Replies without their history, and sessions a page at a time."""

import os
import threading


def test_a_reply_can_leave_out_the_history_that_the_session_keeps(agent):
    first = agent.input("say one", session_id="s", files=[b"attached"], history=False)
    last = list(agent.stream("say two", session_id="s", history=False))[-1]
    assert (first.text, first.messages, last.reply.messages) == ("finished", [], [])
    assert last["session"] == {"session_id": "s"}
    assert agent.sessions.wait("s", history=False).messages == []
    assert len(agent.sessions.wait("s").messages) == 4


def test_the_history_is_left_out_of_a_turn_that_attaches_a_pipe(agent, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"piped"], daemon=True).start()
    reply = agent.input("say one", files=[pipe], history=False)
    assert (reply.files[0].size, reply.messages) == (5, [])


def test_pages_give_what_the_whole_list_does(agent):
    for name in "abcde":
        agent.input("say hi", session_id=name)
    everything = agent.sessions.list()
    assert len(everything) == 5
    assert list(agent.sessions.newest(page_size=2)) == everything
