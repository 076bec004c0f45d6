#!/usr/bin/env bash
# Installs the last commit as a user would, outside the checkout: the command by `cargo install`
# from a git URL, and the Python package from a wheel. Then sends a file and a prompt with them.
# Arguments go to `cargo install`.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cd "$scratch"

cargo install --locked --git "file://$checkout" --root . --target-dir "$checkout/target" "$@" towline

git clone --quiet "$checkout" source
python3 -m venv venv
venv/bin/pip wheel --quiet --disable-pip-version-check --no-deps source/sdk/python
rm -rf source
venv/bin/pip install --quiet --disable-pip-version-check towline-*.whl

mkfifo ready
bin/towline dev --json --listen 127.0.0.1:0 --ssh-listen 127.0.0.1:0 --state-dir state \
    --workspace work --agent 'cat note -' --log-level warn >ready &
read -r -t 60 line <ready

venv/bin/python -I - "$line" <<'PYTHON'
import json
import sys

from towline import Client

ready = json.loads(sys.argv[1])
with Client(url=ready["url"], token=ready["token"]) as client:
    sandbox = client.instance(ready["instance_id"])
    sandbox.files.upload(b"hello", "note")
    assert sandbox.files.read("note") == b"hello"
    assert sandbox.input(" there").text == "hello there"
print("The installed command and package work.")
PYTHON
