"""Usage: onion.py URL ID signed|unsigned FILE_URL IMAGE_URL. Prints what it was told, as JSON."""

import json
import sys

from connectonion import address, connect

url, instance, signing, file, image = sys.argv[1:]
keys = address.generate() if signing == "signed" else False
agent = connect(instance, keys=keys, relay_url=url.replace("http", "ws", 1))
files = [{"name": "résumé.txt", "data": file}]

replies = [
    agent.input("héllo ☃", files=files, images=[image], on_ask=lambda _: "words"),
    agent.input("again"),
    # With no callback the question is the reply, and the next input answers it on a new socket.
    agent.input("once more", files=files),
    agent.input("words"),
]
told = {
    "address": keys["address"] if keys else None,
    "replies": [[reply.text, reply.done] for reply in replies],
    "tools": [item["status"] for item in agent.ui if item["type"] == "tool_call"],
}
print(json.dumps(told))
