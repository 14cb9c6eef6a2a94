"""What gates and agents learn from the store, over HTTPS. api.py is the other end."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from ..base.errors import InputError, PacerError
from ..base.log import say
from . import names
from .config import Caller

PERIOD = 1  # seconds between polls, and so about the longest that a revocation takes
# Each poll asks again for this many seconds, since stores' clocks differ and commits take time.
OVERLAP = 60
_AFRESH = 3600  # polls, after which expired revocations are forgotten

Reply = dict[str, Any]


def token(key: bytes) -> str:
    return names.derive(key, "store").hex()


class Feed:
    def __init__(self, caller: Caller, role: str) -> None:
        self.problem: str | None = None
        self._caller, self._role = caller, role
        self._since, self._version, self._polls = 0, "", 0
        self._client = httpx.Client(
            base_url=f"https://{caller.address}" if caller.address else str(caller.store),
            headers={"Authorization": f"Bearer {token(caller.key)}"},
            verify=ssl.create_default_context(cafile=caller.ca),
            timeout=10,
            trust_env=False,
        )

    def get(self, path: str = "", **query: Any) -> Reply:
        store = self._caller.store
        try:
            reply = self._client.get(
                f"/v1/{self._role}{path}", params=query, extensions={"sni_hostname": store.host}
            )
            if reply.status_code == 401:
                raise InputError(f"{store} does not know this {self._role}'s key; copy it again")
            return dict(reply.raise_for_status().json())
        except (httpx.HTTPError, ValueError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            cure = "; check store_ca" if "CERTIFICATE_VERIFY" in cause else ""
            raise PacerError(f"can't ask the store at {store}: {cause}{cure}") from None

    def poll(self) -> Reply:
        """`settings` is there only if they have changed. `whole` says that `changes` has all."""
        since = self._since if self._polls % _AFRESH else 0
        reply = self.get(since=since, version=self._version)
        self._since, self._version = reply["now"] - OVERLAP, reply["version"]
        self._polls += 1
        return reply | {"whole": not since}

    @contextmanager
    def following(self, learn: Callable[[Reply], object]) -> Iterator[None]:
        """Call `learn` from a thread, with each later reply."""

        def follow() -> None:
            while not stop.wait(PERIOD):
                try:
                    learn(self.poll())
                except (PacerError, OSError) as error:
                    if not self.problem:
                        say(f"warning: {error}; going on with what is known")
                    self.problem = str(error)
                else:
                    if self.problem:
                        say("the store answers again")
                    self.problem = None

        stop = threading.Event()
        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stop.set()
