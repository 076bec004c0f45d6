"""The mock internet: `hosts.py FOLDER`, where FOLDER has `key`, `cert.pem` and `key.pem`.

Ports 80 and 443 serve a package index and a git repository. Port 9000 is a model that wants the
key. Each request is a line of standard output.
"""

import os
import ssl
import subprocess
import sys
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).parents[2] / "agent"))
import model  # noqa: E402

FOLDER = Path(sys.argv[1])
KEY = (FOLDER / "key").read_text().strip()
REPOSITORY = """
git init --quiet source
echo cloned > source/README
git -C source add README
git -C source -c user.name=a -c user.email=a@b.test commit --quiet --message first
git clone --quiet --bare source project.git
git -C project.git update-server-info
"""


def make_site():
    (FOLDER / "site/simple/greeting").mkdir(parents=True)
    os.chdir(FOLDER / "site")
    subprocess.run(["sh", "-ec", REPOSITORY], check=True)
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile("simple/greeting/greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('installed')")
        for name, text in files.items():
            wheel.writestr(f"greeting-1.dist-info/{name}", text)


class Site(SimpleHTTPRequestHandler):
    def log_request(self, code, *_):
        print(self.headers["Host"], self.path, int(code), flush=True)


class Model(model.Handler):
    log_request = Site.log_request

    def do_POST(self):
        if self.headers.get_all("x-api-key") == [KEY]:
            super().do_POST()
        else:
            self.send_error(401)


make_site()
plain, secure, llm = (
    ThreadingHTTPServer(("127.0.0.1", port), handler)
    for port, handler in [(80, Site), (443, Site), (9000, Model)]
)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(FOLDER / "cert.pem", FOLDER / "key.pem")
secure.socket = tls.wrap_socket(secure.socket, server_side=True)
for server in (plain, secure, llm):
    Thread(target=server.serve_forever).start()
print("listening", flush=True)
