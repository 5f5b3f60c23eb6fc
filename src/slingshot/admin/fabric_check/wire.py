"""The daemon's own client, with retries, and an eye on the replies that it treats alike."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from slingshot.concurrency.backoff import delay_after
from slingshot.config import Config
from slingshot.errors import DeadConnection, FabricError, TryAgain
from slingshot.fabric import Fabric
from slingshot.fabric.replies import json_object
from slingshot.fabric.tls import TlsClient
from slingshot.native.rest import Response

T = TypeVar("T")

PAUSE_SECONDS = 0.5
_TRIES = 4
_LONGEST_RETRY_AFTER = 5
_CHECK_FM = "check the fabric manager's health and the route to it, and try again"


class Away(TryAgain):
    """The fabric manager does not answer, or has no room. That breaks no assumption."""


class Wire(TlsClient):
    def __init__(self, config: Config, quotes: bool) -> None:
        """Without `quotes` the texts of errors are dropped: no filter could know every secret."""
        super().__init__(config, idle_connections=1)
        self._quotes = quotes
        self._tokens: set[str] = set()
        self.status = 0  # of the latest reply
        self.is_json = False
        self.quirks: set[str] = set()
        self.fabric = Fabric(config, rest=self)

    def request(self, *arguments: Any, **options: Any) -> Response:
        response = super().request(*arguments, **options)
        self.status, document = response.status, json_object(response)
        self.is_json, document = document is not None, document or {}
        if (token := document.get("sessionToken")) and isinstance(token, str):
            self._tokens |= {token, json.dumps(token)[1:-1].replace("/", r"\/")}
        if document.get("nextPageLink"):
            self.quirks.add("paged-list")
        if response.status < 300:
            return response
        if "detail" in document and "message" not in document:
            self.quirks.add("error-detail")
        body = response.body if self._quotes else b""
        for token in self._tokens:
            body = body.replace(token.encode(errors="replace"), b"***")
        return replace(response, body=body)

    def ask(self, request: Callable[..., T], *arguments: object, is_post: bool = False) -> T:
        """Raises FabricError for what the fabric manager really answers, and otherwise Away."""
        tries = 0
        while True:
            try:
                return request(*arguments)
            except FabricError as error:
                is_dead, tries = isinstance(error, DeadConnection), tries + 1
                is_away = error.outage or is_dead
                # A POST's 409 or garbled reply is an answer: the record may well be there.
                if not error.transient or (is_post and not is_away and error.status < 500):
                    raise
                is_slow = error.retry_after > _LONGEST_RETRY_AFTER or error.timed_out
                if tries < _TRIES and (is_dead or not is_slow):
                    time.sleep(delay_after(tries, PAUSE_SECONDS, error.retry_after))
                    continue
                if not is_away and (error.status < 500 or self._is_up()):
                    raise  # it is this request alone that fails
                raise Away(error.problem, remedy=error.remedy or _CHECK_FM) from None

    def _is_up(self) -> bool:
        with suppress(FabricError):
            self.fabric.names()
            return True
        return False


def soon(condition: Callable[[], object], seconds: float | None = None) -> bool:
    """Whether it comes true within that time, or a few pauses."""
    deadline = time.monotonic() + (seconds or _TRIES * PAUSE_SECONDS)
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(PAUSE_SECONDS)
    return True
