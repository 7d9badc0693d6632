"""Parses a Datadog profile upload, refusing whatever departs from the format."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from email.message import Message
from email.parser import BytesHeaderParser
from typing import Any

from .._data.profile import Profile, from_bytes

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z")
_REQUIRED_TAGS = ("service", "language", "runtime-id")


@dataclass(frozen=True, slots=True)
class Upload:
    """One request: its headers (in any letter case), its event.json, its tags and its profile."""

    headers: Message
    event: dict[str, Any]
    tags: dict[str, str]
    profile: Profile


@dataclass(frozen=True, slots=True)
class _Part:
    headers: Message
    content: bytes


def parse_upload(headers: Message, body: bytes) -> Upload:
    """Raises ValueError, saying what is wrong."""
    if "Content-Encoding" in headers:
        raise ValueError("the request has a Content-Encoding; parts are compressed one by one")
    parts = _split(headers, body)
    event = _parse_event(parts.pop("event", None))
    files = {part.headers.get_filename(""): part.content for part in parts.values()}
    attachments = event.get("attachments")
    if not isinstance(attachments, list) or sorted(attachments, key=str) != sorted(files):
        raise ValueError(f"event.json lists the attachments {attachments!r}, not {list(files)}")
    profiles = [name for name in files if name.endswith(".pprof")]
    if len(profiles) != 1:
        raise ValueError(f"there are {len(profiles)} .pprof attachments, not one")
    try:
        profile = from_bytes(files[profiles[0]], strict=True)
    except ValueError as error:
        raise ValueError(f"{profiles[0]}: {error}") from None
    return Upload(headers, event, _parse_tags(event.get("tags_profiler")), profile)


def _split(headers: Message, body: bytes) -> dict[str, _Part]:
    """Splits the body itself, as the email package repairs damage that an intake would refuse."""
    boundary = headers.get_boundary()
    if headers.get_content_type() != "multipart/form-data" or not boundary:
        raise ValueError("the Content-Type is not multipart/form-data with a boundary")
    sections = (b"\r\n" + body).split(b"\r\n--" + boundary.encode())
    if sections[0] or sections[-1] not in (b"--", b"--\r\n"):
        raise ValueError("the body does not start and end with its boundary")
    parts = {}
    for section in sections[1:-1]:
        head, blank_line, content = section.partition(b"\r\n\r\n")
        part = _Part(BytesHeaderParser().parsebytes(head.removeprefix(b"\r\n")), content)
        name = part.headers.get_param("name", header="Content-Disposition")
        is_form_data = part.headers.get_content_disposition() == "form-data"
        if not (head.startswith(b"\r\n") and blank_line and is_form_data and isinstance(name, str)):
            raise ValueError("a part lacks a form-data Content-Disposition with a name")
        if name in parts:
            raise ValueError(f"the part {name!r} is repeated")
        parts[name] = part
    return parts


def _parse_event(part: _Part | None) -> dict[str, Any]:
    if part is None or part.headers.get_filename() != "event.json":
        raise ValueError("there is no part named event with the filename event.json")
    if part.headers.get_content_type() != "application/json":
        raise ValueError("event.json is not of type application/json")
    try:
        event = json.loads(part.content.decode())
    except ValueError as error:
        raise ValueError(f"event.json is not JSON: {error}") from None
    if not isinstance(event, dict):
        raise ValueError("event.json is not an object")
    for key, expected in (("version", "4"), ("family", "python")):
        if event.get(key) != expected:
            raise ValueError(f"event.json has the {key} {event.get(key)!r}, not {expected!r}")
    for key in ("start", "end"):
        if not _TIMESTAMP.fullmatch(str(event.get(key))):
            raise ValueError(f"event.json has the {key} {event.get(key)!r}, not an RFC 3339 time")
    if datetime.fromisoformat(event["end"]) < datetime.fromisoformat(event["start"]):
        raise ValueError("event.json ends before it starts")
    return event


def _parse_tags(joined: object) -> dict[str, str]:
    if not isinstance(joined, str):
        raise ValueError("event.json has no tags_profiler string")
    tags = {}
    for tag in joined.split(","):
        key, _, value = tag.partition(":")
        if not key or not value or tag.endswith(":") or len(tag.encode()) > 200:
            raise ValueError(f"the tag {tag!r} is not key:value in at most 200 bytes")
        if key in tags:
            raise ValueError(f"the tag {key!r} is repeated")
        tags[key] = value
    for key in _REQUIRED_TAGS:
        if key not in tags:
            raise ValueError(f"the tag {key!r} is missing")
    return tags
