"""A real ConnectOnion agent behind the adapter. That library calls public services, so the agent
runs in a network namespace of its own."""

import base64
import json
import shlex
import sys
from pathlib import Path

import pytest
from rig import PNG
from towline import ApiError

# The library takes seconds to import, on every turn, and the client is not what is tested here.
pytestmark = pytest.mark.parametrize("connect", ["sync"], indirect=True)


@pytest.fixture
def agent(launch, tmp_path):
    script = str(Path(__file__).parent / "agents" / "reader.py")
    isolated = ["unshare", "--net", "--map-root-user", "env", f"HOME={tmp_path}"]
    command = shlex.join([*isolated, sys.executable, "-m", "towline.connectonion", script])
    return launch("--agent-protocol=jsonl", f"--agent={command}")


def test_it_reads_an_upload_and_remembers_the_turn(agent, workspace, tmp_path):
    (tmp_path / "notes.txt").write_text("the code is 七", encoding="utf-8")
    call, result, last = agent.stream("Read this", files=[tmp_path / "notes.txt"])
    saved = workspace / ".co" / "uploads" / "notes.txt"
    assert (call.type, call["name"], call["args"]) == (
        "tool_call",
        "read_file",
        {"path": str(saved)},
    )
    assert (result.type, result["tool_id"]) == ("tool_result", call["tool_id"])
    assert last.reply.text == "tool said: the code is 七"
    assert list(saved.parent.glob("*notes*")) == [saved]

    reply = agent.input("And this?", images=[PNG], session_id=last.session_id)
    system, asked, answered, now, reminder = json.loads(reply.text)
    assert system["content"] == "Be brief now."
    assert asked["content"][0]["text"] == "Read this"
    assert answered["content"] == last.reply.text
    assert now["content"][1]["image_url"]["url"].endswith(base64.b64encode(PNG).decode())
    assert reply.files[0].path in reminder["content"]


@pytest.mark.parametrize(
    ("prompt", "answer", "outcome"), [("ask", "blue", "blue"), ("deploy", "allow", "deployed")]
)
def test_its_questions_reach_the_caller(agent, prompt, answer, outcome):
    for event in agent.stream(prompt):
        if event.type == "ask_user":
            assert answer in event["options"]
            agent.answer(event, answer)
    assert event.reply.text == f"tool said: {outcome}"


def test_no_answer_is_no_approval(agent):
    assert agent.input("deploy").text == "tool said: held back"


def test_its_exception_fails_the_turn(agent):
    with pytest.raises(ApiError, match="the model is down"):
        agent.input("fail")
