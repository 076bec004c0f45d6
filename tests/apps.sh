#!/usr/bin/env bash
# Installs real web apps into target/apps, for the slow tests in tests/e2e/previews. Vite comes with
# tests/e2e/clients.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$PWD/target/apps

mkdir -p "$prefix"
npm install --prefix "$prefix" --no-package-lock --ignore-scripts --no-audit --no-fund \
    next@16.5.3 react@19.3.1 react-dom@19.3.1
python3 -m venv "$prefix/venv"
"$prefix/venv/bin/pip" install --quiet --disable-pip-version-check \
    flask==3.1.3 flask-login==0.6.3 jupyterlab==4.7.0 jupyter-server==2.21.3 streamlit==1.69.0
