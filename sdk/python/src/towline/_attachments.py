"""An input as a multipart form whose files are read as it is sent."""

import base64
import mimetypes
import os
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TypedDict
from urllib.parse import unquote_to_bytes

from ._local import LocalPath, Source, open_source

_UNKNOWN_TYPE = "application/octet-stream"
# Bytes come without a name, and agents' tools go by a file's extension.
_SIGNATURES = {
    rb"\x89PNG": ".png",
    rb"\xff\xd8\xff": ".jpg",
    rb"GIF8[79]a": ".gif",
    rb"(?s)RIFF....WEBP": ".webp",
    rb"%PDF-": ".pdf",
}


class _Named(TypedDict):
    name: str
    data: str | bytes


class InlineFile(_Named, total=False):
    """`data` is the bytes, a data URL or bare base64."""

    mime_type: str


Attachment = LocalPath | bytes | InlineFile
"""A string is a local path, unless it is a data URL."""


class Form:
    """Opens every file at once, so that a missing one is found before anything is sent."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._boundary = secrets.token_hex(16)
        self._parts: list[Source] = []
        self.content_type = f"multipart/form-data; boundary={self._boundary}"

    def text(self, field: str, value: str) -> None:
        self._part(f'name="{field}"', value.encode())

    def attach(self, field: str, attachments: Iterable[Attachment]) -> None:
        if isinstance(attachments, str | bytes | os.PathLike | Mapping):
            raise TypeError(f"{field}s must be a list")
        for index, attachment in enumerate(attachments):
            try:
                name, mime_type, content = _describe(attachment, field)
            except (KeyError, ValueError) as cause:
                problem = f"has no {cause}" if isinstance(cause, KeyError) else f"is bad: {cause}"
                raise ValueError(f"{field}s[{index}] {problem}") from None
            head = f'name="{field}"; filename="{_quoted(name)}"\r\nContent-Type: {mime_type}'
            self._part(head, content)

    def finish(self) -> list[Source]:
        self._add(f"--{self._boundary}--\r\n".encode())
        return self._parts

    def _part(self, head: str, content: LocalPath | bytes) -> None:
        head = f"--{self._boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n"
        self._add(head.encode(errors="replace"))
        self._add(content)
        self._add(b"\r\n")

    def _add(self, content: LocalPath | bytes) -> None:
        self._parts.append(self._cleanup.enter_context(open_source(content)))


def _describe(attachment: Attachment, stem: str) -> tuple[str, str, LocalPath | bytes]:
    """The name, the type and the content."""
    content: LocalPath | bytes
    name, mime_type = "", None
    if isinstance(attachment, Mapping):
        name, content = attachment["name"], attachment["data"]
        if isinstance(content, str):
            content, mime_type = _decode(content)
        mime_type = attachment.get("mime_type") or mime_type
    elif isinstance(attachment, str) and _is_data_url(attachment):
        content, mime_type = _decode(attachment)
    elif isinstance(attachment, str | os.PathLike):
        name, content = os.path.basename(attachment), attachment
    else:
        content = attachment
    if not name and isinstance(content, bytes):
        found = (suffix for start, suffix in _SIGNATURES.items() if re.match(start, content))
        name = stem + next(found, mimetypes.guess_extension(mime_type or "") or "")
    mime_type = mime_type or mimetypes.guess_type(name)[0] or _UNKNOWN_TYPE
    if not (mime_type.isascii() and mime_type.isprintable()):
        raise ValueError(f"{mime_type!r} is not a MIME type")
    return name, mime_type, content


def _is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def _decode(data: str) -> tuple[bytes, str | None]:
    """Forgives line breaks and missing padding, as the server does."""
    mime_type = None
    encoded = data.encode()
    if _is_data_url(data):
        head, comma, body = data[5:].partition(",")
        if not comma:
            raise ValueError("a data URL needs a comma")
        mime_type, *options = (part.strip() for part in head.lower().split(";"))
        encoded = unquote_to_bytes(body)
        if "base64" not in options:
            return encoded, mime_type
    encoded = b"".join(encoded.split())
    return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True), mime_type


def _quoted(name: str) -> str:
    """The server keeps the last component only, which leaves no backslash to escape."""
    name = re.split(r"[/\\]", name)[-1]
    return re.sub(r"[\x00-\x1f\x7f]", "_", name).replace('"', '\\"')
