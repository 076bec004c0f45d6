"""isolate.py PORT COMMAND...: runs an executor on a network of its own, where nothing listens.

Its first connection to PORT on loopback leads to that port outside, which is its tunnel.
"""

import os
import select
import socket
import subprocess
import sys
from contextlib import suppress

port, *command = sys.argv[1:]
address = ("127.0.0.1", int(port))

if "OUTSIDE_FD" not in os.environ:
    outside = socket.create_connection(address)
    outside.set_inheritable(True)
    os.environ["OUTSIDE_FD"] = str(outside.fileno())
    os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv])

outside = socket.socket(fileno=int(os.environ.pop("OUTSIDE_FD")))
outside.set_inheritable(False)
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with socket.create_server(address) as listener:
    if os.fork():
        os.execv(command[0], command)
    listener.settimeout(60)
    inside, _ = listener.accept()

with suppress(OSError):
    while True:
        source = select.select([inside, outside], [], [])[0][0]
        if not (data := source.recv(65536)):
            break
        (outside if source is inside else inside).sendall(data)
