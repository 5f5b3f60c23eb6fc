"""The frames and messages of docs/protocol.md. Internal."""

import re
from collections.abc import Mapping

from slingshot.errors import ProtocolError
from slingshot.model import MAX_ID

VERSION = "1"
HEADER_BYTES = 4
MAX_REQUEST_BYTES = 4096
MAX_REPLY_BYTES = 65536
MAX_REASON_BYTES = 512
PLAIN_REFUSAL = b"!"

Message = dict[str, str]

_LINES = re.compile(r"(?:[a-z_]+=[^\x00-\x1f\x7f-\x9f]*\n)*")
_NUMBER = re.compile(r"[0-9]{1,10}")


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


def number(message: Message, key: str, default: int | None = None) -> int:
    if key not in message and default is not None:
        return default
    text = message.get(key, "")
    if not _NUMBER.fullmatch(text) or int(text) > MAX_ID:
        raise ProtocolError(f"the message needs a 32-bit number for {key}")
    return int(text)
