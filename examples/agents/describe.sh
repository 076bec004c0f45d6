#!/bin/sh
# An agent for the `text` protocol that needs no model: it describes the files that it is given.
# Standard input is the prompt and then, under "Attached files:", one absolute path to a line.

IFS= read -r prompt
printf 'You asked: %s\n' "$prompt"
sed '1,/^Attached files:$/d' | while IFS= read -r path; do
    printf '%s has %d lines and %d bytes. It begins: %s\n' \
        "${path##*/}" "$(wc -l <"$path")" "$(wc -c <"$path")" "$(head -n 1 "$path" | head -c 80)"
done
