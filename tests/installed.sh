#!/usr/bin/env bash
# Installs the last commit as a user would, outside the checkout: the command by `cargo install`
# from a git URL, the Python package from a wheel, and the TypeScript package from `npm pack`. Then
# fetches the console, and sends a file and a prompt with each package. Arguments go to `cargo install`.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

# A user sets nothing to get the console.
unset TOWLINE_BUILD_CONSOLE
cargo install --locked --git "file://$checkout" --root . --target-dir "$checkout/target" "$@" towline

git clone --quiet "$checkout" source
python3 -m venv venv
venv/bin/pip wheel --quiet --disable-pip-version-check --no-deps source/sdk/python
(cd source/sdk/typescript && npm ci --no-audit --no-fund && npm pack --loglevel warn --pack-destination "$scratch")
rm -rf source
venv/bin/pip install --quiet --disable-pip-version-check towline-*.whl
echo '{"type": "module"}' >package.json
npm install --no-audit --no-fund ./towline-*.tgz

mkfifo ready
XDG_STATE_HOME=$scratch/state bin/towline dev --json --listen 127.0.0.1:0 --ssh-listen 127.0.0.1:0 \
    --workspace work --agent 'cat note -' --log-level warn >ready &
read -r -t 60 line <ready

venv/bin/python -I - "$line" <<'PYTHON'
import json
import re
import sys
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

from towline import Client

ready = json.loads(sys.argv[1])
with Client(url=ready["url"], token=ready["token"]) as client:
    sandbox = client.instance(ready["instance_id"])
    sandbox.files.upload(b"hello", "note")
    assert sandbox.files.read("note") == b"hello"
    assert sandbox.input(" there").text == "hello there"

# A build without the console answers 501.
fetch = build_opener(ProxyHandler({})).open
page = fetch(ready["console"]).read().decode()
files = re.findall(r'(?:src|href)="([^"]+)"', page)
assert any(name.endswith(".js") for name in files), page
for name in files:
    assert fetch(urljoin(ready["console"], name)).read(), name
PYTHON

cat >use.js <<'JAVASCRIPT'
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { Client } from "towline";

const ready = JSON.parse(process.argv[2]);
const sandbox = await new Client({ url: ready.url, token: ready.token }).instance(ready.instance_id);
await sandbox.files.write("note", "goodbye");
assert.equal((await sandbox.exec("cat note")).stdout, "goodbye");
assert.equal((await sandbox.input(" then")).result, "goodbye then");

const { exports } = JSON.parse(readFileSync("node_modules/towline/package.json"));
for (const entry of [exports["."].node, exports["."].default]) {
  assert(existsSync(`node_modules/towline/${entry.types}`), entry.types);
}
JAVASCRIPT
node use.js "$line"
echo "The installed command, its console and both packages work."
