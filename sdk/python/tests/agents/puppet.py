"""A `jsonl` agent that takes each line of its prompt as an order."""

import json
import os
import sys
import time


def send(**event):
    print(json.dumps(event), flush=True)


turn = json.loads(sys.stdin.buffer.readline())
result = "finished"
for line in turn["prompt"].split("\n"):
    match line.split(" ", 1):
        case ["say", text]:
            send(type="assistant", content=text)
        case ["await", path]:
            while not os.path.exists(path):
                time.sleep(0.02)
        case ["sleep", seconds]:
            time.sleep(float(seconds))
        case ["ask", question]:
            send(type="ask_user", question=question, options=["red", "blue"])
            result = json.dumps(json.loads(sys.stdin.buffer.readline())["answer"])
        case ["show", field]:
            result = json.dumps(turn[field])
        case ["fail", message]:
            sys.exit(message)
send(type="result", result=result)
