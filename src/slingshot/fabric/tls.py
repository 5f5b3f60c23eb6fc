"""Takes up a new CA or client certificate, and keeps the last good pair while one is replaced."""

import ctypes
import math
import os
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from slingshot.config import Config
from slingshot.errors import ConfigError
from slingshot.fabric.certificates import check_pair
from slingshot.logs import log
from slingshot.native.rest import Response, Rest

# Reading the files can fail for reasons that pass without a change to them.
_RETRY_SECONDS = 10
_MFD_CLOEXEC = 1


class _Copies:
    """The files as they are now. The copies last as long as this object."""

    def __init__(self, files: Sequence[Path]) -> None:
        descriptors = ExitStack()
        weakref.finalize(self, descriptors.close)
        self.paths = [_copy_to_memory(path, descriptors) for path in files]


class TlsClient:
    """Stands in for a `Rest`. It looks at the files before each request."""

    def __init__(self, config: Config, idle_connections: int) -> None:
        self._idle_connections = idle_connections
        self._lock = threading.Lock()
        self.reload(config)

    def reload(self, config: Config) -> None:
        with self._lock:
            self._config = config
            self._pair = [path for path in (config.fm_mtls_cert, config.fm_mtls_key) if path]
            self._stamps: list[object] | None = None
            self._good_pair: _Copies | None = None
            self._retry_at = math.inf
            self.pair_error: str | None = None  # why the files on disk are not the ones in use
        self._current()

    def close(self) -> None:
        """Gives up the connections and the copy of the key. A later request begins afresh."""
        with self._lock:
            self._rest.close()
            self._stamps = self._good_pair = None

    def request(self, *arguments: Any, **options: Any) -> Response:
        # libcurl reads the copies for each new connection, so they must outlast the request.
        rest, _copies = self._current()
        return rest.request(*arguments, **options)

    def _current(self) -> tuple[Rest, _Copies | None]:
        stamps = [_stamp(path) for path in (self._config.fm_mtls_ca, *self._pair) if path]
        with self._lock:
            has_changed = stamps != self._stamps
            if has_changed or time.monotonic() > self._retry_at:
                if self._take_up_pair() or has_changed:
                    self._rest = self._open()
                self._stamps = stamps
                self._retry_at = time.monotonic() + _RETRY_SECONDS if self.pair_error else math.inf
            return self._rest, self._good_pair

    def _take_up_pair(self) -> bool:
        if not self._pair:
            return False
        copies = _Copies(self._pair)
        try:
            check_pair(self._config, copies.paths)
        except ConfigError as error:
            # With no pair to fall back on, libcurl has the files, and says what is wrong.
            if self._good_pair and self.pair_error != str(error):
                self.pair_error = str(error)
                log.warning("keeping the last good client certificate: %s", self.pair_error)
            return False
        if self._good_pair:
            log.info("using the client certificate that is now in %s", self._pair[0])
        self._good_pair, self.pair_error = copies, None
        return True

    def _open(self) -> Rest:
        config = self._config
        cert, key = self._good_pair.paths if self._good_pair else self._pair or (None, None)
        return Rest(
            ca=config.fm_mtls_ca,
            cert=cert,
            key=key,
            verify=config.fm_verify,
            timeout=config.fm_timeout,
            idle_connections=self._idle_connections,
        )


def _stamp(path: Path) -> object:
    """Changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return None  # libcurl will say what is wrong with the file
    return status.st_ino, status.st_ctime_ns, status.st_size


def _copy_to_memory(path: Path, copies: ExitStack) -> Path:
    """A name for the file as it is now, on no disk. If there can be none, the file's own."""
    with suppress(OSError):
        content = path.read_bytes()
        # A Python that was built for an old glibc, as conda's is, has no os.memfd_create.
        if (descriptor := ctypes.CDLL(None).memfd_create(b"slingshot-tls", _MFD_CLOEXEC)) >= 0:
            copies.callback(os.close, descriptor)
            copy = Path(f"/proc/self/fd/{descriptor}")
            copy.write_bytes(content)
            return copy
    return path
