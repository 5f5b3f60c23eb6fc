"""MUNGE credentials."""

import os
from typing import Any

from slingshot._native import ffi, lib
from slingshot.errors import AuthError


class Munge:
    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._socket = os.fsencode(socket) if socket else ffi.NULL

    def encode(self, payload: bytes, reader: int | None = None) -> bytes:
        """With `reader`, only that uid can decode the credential."""
        result = ffi.new("struct credential_result *")
        uid = -1 if reader is None else reader
        return _take(
            lib.credential_encode(self._socket, payload, len(payload), uid, result), result
        )

    def decode(self, credential: bytes) -> tuple[int, bytes]:
        """Returns the uid that made the credential, and its payload."""
        result = ffi.new("struct credential_result *")
        payload = _take(lib.credential_decode(self._socket, credential, result), result)
        return result.uid, payload


def _take(succeeded: bool, result: Any) -> bytes:
    if not succeeded:
        raise AuthError(f"MUNGE: {ffi.string(result.error).decode(errors='replace')}")
    data: bytes = ffi.unpack(result.data, result.length) if result.length else b""
    lib.credential_release(result)
    return data
