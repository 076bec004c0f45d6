#!/bin/sh
# Makes `repo` and `worktree` in the current directory, with rules that try each of git's habits.
set -e
git init -q repo
cd repo
git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m empty
git worktree add -q ../worktree

mkdir -p .git/info "$HOME/.config/git" 'app/[odd]'
printf '*.swp\nglobal\n' >"$HOME/.config/git/ignore"
printf '/private\n*.bak\n!keep.swp\n' >.git/info/exclude
printf '\357\273\277.env\r\n*.log\r\n!keep.log\r\n!keep.bak\r\n# note\r\n\r\nnode_modules/\r\n!node_modules/kept\r\n' >.gitignore
printf '%s\n' /top 'app/gen/*' '!app/gen/kept' 'docs/**/*.tmp' 'out/**' '!out/kept' '\#hash' '\!bang' \
    'padded  ' 'space\ ' '{a,b}' '*.[oa]' 'v[!0-9]' 'é*' 'linked/' '[broken' 'x?z' 'n[[:digit:]]' 'voilà' >>.gitignore
printf '%s\n' '!*.log' /local 'cache/' >app/.gitignore
printf 'inside' >'app/[odd]/.gitignore'
mkdir only && printf '%s\n' '*' '!*/' '!*.py' >only/.gitignore

while IFS= read -r name; do
    mkdir -p "$(dirname "$name")" && echo "$name" >"$name"
done <<'NAMES'
.env
.hidden
a
a.log
A.LOG
a.swp
keep.swp
global
keep.log
a.bak
keep.bak
private
# note
#hash
!bang
padded
{a,b}
m.o
m.c
va
v1
été
xyz
xéz
n1
na
voilà
[broken
top
local
node_modules/kept
node_modules/x/index.js
docs/a.tmp
docs/x/y/a.tmp
docs/x/a.md
docs/cache/page
docs/node_modules
out/kept
out/lost
out/sub/kept
app/.env
app/top
app/private
app/a.log
app/a.bak
app/local
app/src/local
app/src/main.py
app/src/b.log
app/src/cache/x
app/gen/kept
app/gen/lost
app/gen/sub/kept
app/node_modules/x
app/[odd]/inside
app/[odd]/beside
only/a.py
only/a.txt
only/sub/b.py
only/sub/b.txt
only/dir.py/c.txt
NAMES
touch 'space ' space ../worktree/a.bak ../worktree/private ../worktree/a
ln -s docs linked
