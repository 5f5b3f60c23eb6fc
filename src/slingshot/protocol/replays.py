"""Remembers Slurm's tokens until they expire, because Slurm accepts one any number of times."""

import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from hashlib import sha256

from slingshot.errors import AuthError
from slingshot.slurm.sack import Claims

# With Slurm's default lifetime of 60 s, over 1,600 requests a second. That takes about 20 MB.
MAX_TOKENS_PER_USER = 100_000


class Replays:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._seen: defaultdict[int, set[bytes]] = defaultdict(set)
        self._by_expiry: list[tuple[int, int, bytes]] = []

    def admit(self, claims: Claims) -> None:
        """Raises AuthError unless this is the first use of the token."""
        # Not the token itself, whose signature can be spelt in several ways in base64.
        digest = sha256(claims.payload).digest()
        with self._lock:
            now = int(self._clock())
            self._forget_expired(now)
            if claims.expires < now:  # since Slurm verified it, so we may have forgotten it
                raise AuthError("the token has expired")
            seen = self._seen[claims.uid]
            if digest in seen:
                raise AuthError("the token was replayed")
            if len(seen) >= MAX_TOKENS_PER_USER:
                raise AuthError(
                    f"uid {claims.uid} has sent {MAX_TOKENS_PER_USER} requests within the lifetime "
                    "of a token"
                )
            seen.add(digest)
            heapq.heappush(self._by_expiry, (claims.expires, claims.uid, digest))

    def _forget_expired(self, now: int) -> None:
        while self._by_expiry and self._by_expiry[0][0] < now:
            _, uid, digest = heapq.heappop(self._by_expiry)
            self._seen[uid].remove(digest)
            if not self._seen[uid]:
                del self._seen[uid]
