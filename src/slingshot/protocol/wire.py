"""The frames and messages of docs/api.md. Internal."""

import base64
import json
import re
import zlib
from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any

from slingshot.errors import ProtocolError
from slingshot.model import MAX_ID, Ending
from slingshot.text import printable

VERSION = "1"
HEADER_BYTES = 4
MAX_REQUEST_BYTES = 4096
MAX_REPLY_BYTES = 65536
MAX_REASON_BYTES = 512
MAX_PAUSE_REASON = 400  # bytes, so that it fits in a refusal's reason
# Of a packed document. In base64 once more, and with a signature, so many still fit a reply.
PAGE_CHARACTERS = 32_000
PLAIN_REFUSAL = b"!"

Message = dict[str, str]

_LINES = re.compile(r"(?:[a-z_]+=[^\x00-\x1f\x7f-\x9f]*\n)*")
_NUMBER = re.compile(r"[0-9]{1,10}")
_ENDING = re.compile(r"([0-9]{1,10})(?:\.([0-9]{1,10})@([0-9]{1,19}))?")


class ReplyStatus(StrEnum):
    OK = auto()
    GRANTED = auto()
    SKIPPED = auto()  # the step is not meant to have collectives
    REFUSED = auto()
    UNAVAILABLE = auto()  # another daemon may do better
    WORKING = auto()  # not the reply yet


def frame(content: bytes) -> bytes:
    return len(content).to_bytes(HEADER_BYTES, "big") + content


def frame_length(header: bytes | bytearray) -> int:
    return int.from_bytes(header[:HEADER_BYTES], "big")


def encode(message: Mapping[str, str]) -> bytes:
    text = "".join([f"{key}={value}\n" for key, value in message.items()])
    if text.count("\n") != len(message) or not _LINES.fullmatch(text):
        raise ProtocolError("a message may not hold control characters")
    return text.encode(errors="replace")


def decode(payload: bytes) -> Message:
    text = payload.decode(errors="replace")
    if not _LINES.fullmatch(text):
        raise ProtocolError("the message is not lines of key=value")
    pairs = [line.split("=", 1) for line in text.split("\n")[:-1]]
    message = dict(pairs)
    if len(message) != len(pairs):
        raise ProtocolError("the message repeats a key")
    return message


def pack(document: object) -> str:
    """A large document as the value of a key. A dataclass stands for its fields."""
    text = json.dumps(document, separators=(",", ":"), default=vars)
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def unpack(text: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(text)))


def endings(message: Message) -> list[Ending]:
    found = []
    for entry in message.get("list", "").split(","):
        if not (match := _ENDING.fullmatch(entry)):
            raise ProtocolError("the message needs a list of JOB or JOB.STEP@TIME")
        found.append(Ending(*(int(part) for part in match.groups() if part)))
    return found


def user_of(message: Message, uid: int) -> str:
    """Who sent an administrator's request, by its own word. A lookup here could wait for LDAP."""
    return printable(message.get("user", ""), 100) or f"uid {uid}"


def number(message: Message, key: str, default: int | None = None) -> int:
    if key not in message and default is not None:
        return default
    text = message.get(key, "")
    if not _NUMBER.fullmatch(text) or int(text) > MAX_ID:
        raise ProtocolError(f"the message needs a 32-bit number for {key}")
    return int(text)
