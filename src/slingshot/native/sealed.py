"""libsodium's sealed boxes: anybody can seal one for a public key, and only its owner open it.

A box does not say who sealed it. libsodium is loaded at the first use.
"""

from slingshot._native import ffi, lib
from slingshot.errors import AuthError

KEY_BYTES = 32


def load() -> None:
    """Raises AuthError if libsodium is not installed."""
    if problem := lib.sealed_load():
        raise AuthError(ffi.string(problem).decode())


def seal(message: bytes, public_key: bytes) -> bytes:
    load()
    box = ffi.new("unsigned char[]", len(message) + lib.SEALED_EXTRA_BYTES)
    if len(public_key) != KEY_BYTES or not lib.sealed_seal(box, message, len(message), public_key):
        raise AuthError("the request holds no usable public key")
    return bytes(ffi.buffer(box))


class KeyPair:
    def __init__(self) -> None:
        load()
        public, self._secret = (ffi.new("unsigned char[]", KEY_BYTES) for _ in range(2))
        if not lib.sealed_keypair(public, self._secret):
            raise AuthError("libsodium cannot make a key")
        self.public = bytes(ffi.buffer(public))

    def open(self, box: bytes) -> bytes:
        message = ffi.new("unsigned char[]", max(len(box) - lib.SEALED_EXTRA_BYTES, 0))
        if not lib.sealed_open(message, box, len(box), self.public, self._secret):
            raise AuthError("the reply is not sealed for this request")
        return bytes(ffi.buffer(message))
