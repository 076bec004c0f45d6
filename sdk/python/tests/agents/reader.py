"""A ConnectOnion agent whose model is a script."""

import json
import re
import subprocess
from pathlib import Path

from connectonion import Agent
from connectonion.core.llm import LLM, LLMResponse, TokenUsage, ToolCall
from connectonion.useful_tools.ask_user import ask_user

print("noise on import", flush=True)


def read_file(path: str) -> str:
    """Reads a text file."""
    subprocess.run("echo noise from a child; cat", shell=True, check=True)
    return Path(path).read_text(encoding="utf-8")


def deploy(agent) -> str:
    """Deploys, if allowed to."""
    return "deployed" if agent.io.request_approval("deploy", {"to": "staging"}) else "held back"


class Scripted(LLM):
    model = "scripted"

    def complete(self, messages, tools=None, **options):
        last = messages[-1]["content"]
        if messages[-1]["role"] == "tool":
            return LLMResponse(f"tool said: {last}", [], None, TokenUsage())
        if path := re.search(r"/.*\.txt", str(last)):
            return call("read_file", path=path.group())
        if last == "ask":
            return call("ask_user", question="Which colour?", options=["red", "blue"])
        if last == "deploy":
            return call("deploy")
        if last == "fail":
            raise RuntimeError("the model is down")
        return LLMResponse(json.dumps(messages), [], None, TokenUsage())

    def structured_complete(self, messages, output_schema, **options):
        raise AssertionError("the script has no structured answers")


def call(tool, **arguments):
    return LLMResponse(None, [ToolCall(tool, arguments, "call-1")], None, TokenUsage())


agent = Agent("reader", Scripted(), [read_file, ask_user, deploy], system_prompt="Be brief now.")
