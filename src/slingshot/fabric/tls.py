"""Sends requests with the last good client certificate and key, while those files are replaced."""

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
from slingshot.native.rest import Response, Rest, file_stamp

# Reading the files can fail for reasons that pass without a change to them.
_RETRY_SECONDS = 10


class TlsClient:
    """Stands in for a `Rest`. It looks at the two files before each request."""

    def __init__(self, config: Config, idle_connections: int) -> None:
        self._idle_connections = idle_connections
        self._lock = threading.Lock()
        self.reload(config)

    def reload(self, config: Config) -> None:
        with self._lock:
            self._config = config
            self._pair = [path for path in (config.fm_mtls_cert, config.fm_mtls_key) if path]
            self._rest = self._open(self._pair)
            self._stamps: list[object] = []
            self._has_good_pair, self._retry_at = False, math.inf
            self.pair_error: str | None = None  # why the files on disk are not the ones in use
        self._current()

    def request(self, *arguments: Any, **options: Any) -> Response:
        return self._current().request(*arguments, **options)

    def _current(self) -> Rest:
        stamps = [file_stamp(os.fsencode(path)) for path in self._pair]
        with self._lock:
            if self._pair and (stamps != self._stamps or time.monotonic() > self._retry_at):
                self._take_up_pair()
                self._stamps = stamps
                self._retry_at = time.monotonic() + _RETRY_SECONDS if self.pair_error else math.inf
            return self._rest

    def _take_up_pair(self) -> None:
        with ExitStack() as copies:
            paths = [_copy_to_memory(path, copies) for path in self._pair]
            try:
                check_pair(self._config, paths)
            except ConfigError as error:
                # With no pair to fall back on, libcurl has the files, and says what is wrong.
                if self._has_good_pair and self.pair_error != str(error):
                    self.pair_error = str(error)
                    log.warning("keeping the last good client certificate: %s", error)
                return
            rest = self._open(paths)
            # libcurl reads them for each new connection, so they must outlast every request.
            weakref.finalize(rest, copies.pop_all().close)
        if self._has_good_pair:
            log.info("using the new client certificate in %s", self._pair[0])
        self._rest, self._has_good_pair, self.pair_error = rest, True, None

    def _open(self, pair: Sequence[Path]) -> Rest:
        config = self._config
        cert, key = pair or (None, None)
        return Rest(
            ca=config.fm_mtls_ca,
            cert=cert,
            key=key,
            verify=config.fm_verify,
            timeout=config.fm_timeout,
            idle_connections=self._idle_connections,
        )


def _copy_to_memory(path: Path, copies: ExitStack) -> Path:
    """A name for the file as it is now, on no disk. If there can be none, the file's own."""
    with suppress(OSError):
        content = path.read_bytes()
        copies.callback(os.close, descriptor := os.memfd_create("slingshot-tls"))
        copy = Path(f"/proc/self/fd/{descriptor}")
        copy.write_bytes(content)
        return copy
    return path
