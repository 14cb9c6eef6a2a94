"""Calls a centre or an authority."""

import ssl

import httpx
from pydantic import ValidationError

from ..base.errors import PacerError
from ..service import certificates
from ..service.web import Refusal
from .messages import M, Message
from .settings import Card

TIMEOUT_SECONDS = 10


class Unreachable(PacerError):
    pass


class _Refused(Message):
    check: str
    message: str


class Client:
    def __init__(self, card: Card) -> None:
        self._address = card.address
        trust = ssl.create_default_context(cadata=certificates.pem(card.certificate))
        self._http = httpx.Client(
            base_url=f"https://{card.address}/v1/",
            verify=trust,
            trust_env=False,
            headers={"Content-Type": "application/json"},
        )

    def call(self, route: str, message: Message, reply: type[M], wait: float = 0) -> M:
        """Raises Refusal or Unreachable. `wait` is how long the server may rightly take."""
        timeout = httpx.Timeout(TIMEOUT_SECONDS, read=TIMEOUT_SECONDS + wait)
        try:
            response = self._http.post(route, content=message.model_dump_json(), timeout=timeout)
            if response.is_success:
                return reply.model_validate_json(response.content)
            refused = _Refused.model_validate_json(response.content)
        except httpx.HTTPError as error:
            raise Unreachable(f"can't reach {self._address}: {error}") from None
        except ValidationError:
            status = f"HTTP status {response.status_code}"
            raise Unreachable(f"{self._address} gave no usable answer ({status})") from None
        raise Refusal(refused.check, refused.message, response.status_code)

    def close(self) -> None:
        self._http.close()
