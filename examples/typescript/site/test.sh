#!/bin/sh
set -e
for tag in title h1; do
    grep -q "<$tag>." index.html
    echo "ok: the page has its $tag"
done
