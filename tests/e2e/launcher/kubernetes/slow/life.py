"""A sandbox's whole life, through the Python package alone."""

import sys
import time

from towline import Client

with Client().create(image=sys.argv[1], user="1000", agent="cat note", idle_stop=5) as box:
    box.files.upload(b"kept", "/workspace/note")
    reply = box.input("What does the note say?")
    assert reply.text == "kept", reply

    box.stop()
    assert box.record().status == "stopped"
    box.start()
    assert box.files.read("/workspace/note") == b"kept"

    while box.record().status != "stopped":
        time.sleep(0.2)
    assert box.files.read("/workspace/note") == b"kept"
    assert [session.id for session in box.sessions.list()] == [reply.session_id]
print("deleted")
