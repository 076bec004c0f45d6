"""Usage: upload.py urllib|requests URL TOKEN FILE. Prints the answer, then its status."""

import sys
import urllib.error
import urllib.request
from pathlib import Path

client, url, token, file = sys.argv[1:]
content = Path(file).read_bytes()
headers = {"X-Auth": token}

if client == "requests":
    import requests

    reply = requests.put(url, data=content, headers=headers)
    print(reply.text, reply.status_code, sep="\n", end="")
else:
    request = urllib.request.Request(url, content, headers, method="PUT")
    try:
        reply = urllib.request.urlopen(request)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    print(reply.read().decode(), reply.status, sep="\n", end="")
