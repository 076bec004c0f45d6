"""listen.py NAME PORT ADDRESS...: a web server called NAME, which answers with its port.

It makes the file NAME.PORT once it listens.
"""

import select
import socket
import sys
from pathlib import Path

name, port, *addresses = sys.argv[1:]
Path("/proc/self/comm").write_text(name)
listeners = [
    socket.create_server(
        (address, int(port)), family=socket.AF_INET6 if ":" in address else socket.AF_INET
    )
    for address in addresses
]
Path(f"{name}.{port}").touch()
while True:
    for listener in select.select(listeners, [], [])[0]:
        with listener.accept()[0] as connection, connection.makefile("rb") as request:
            while request.readline().strip():
                pass
            connection.sendall(
                f"HTTP/1.0 200 OK\r\nContent-Length: {len(port)}\r\n\r\n{port}".encode()
            )
