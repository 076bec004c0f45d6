"""A token as a header, and an ID as part of a path."""

import re
from urllib.parse import quote


def authorization(token: str | None) -> dict[str, str]:
    token = (token or "").lstrip("\ufeff").strip()
    # httpx would refuse it too, with the token in its message.
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token holds a character that no token has")
    return {"Authorization": f"Bearer {token}"} if token else {}


def is_instance_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", text))


def segment(text: str) -> str:
    """`text` as one segment of a path, whatever it holds."""
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is not an ID")
    return quote(text, safe="")
