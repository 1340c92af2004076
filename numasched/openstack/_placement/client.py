"""One call to Placement, and what its failure means."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

from numasched.errors import StoreError, StoreUnavailable, printable

if TYPE_CHECKING:
    from keystoneauth1.adapter import Adapter

VERSION = "1.39"
_TIMEOUT_S = 30.0
_LONGEST_DETAIL = 400


class Refusal(StoreError):
    """Placement understood a call and did not carry it out."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail

    @property
    def is_race(self) -> bool:
        return self.code == "placement.concurrent_update"

    @property
    def is_consumer_race(self) -> bool:
        return self.is_race and "consumer generation conflict" in self.detail

    def __str__(self) -> str:
        return f"Placement answered {self.status}: {self.detail}"


class Client:
    """Safe across threads and forks. No message has a token, or a library's words, which may quote one."""

    def __init__(self, adapter: Adapter) -> None:
        from keystoneauth1.token_endpoint import Token

        self._adapter = adapter
        self._process = os.getpid()
        self._answered = False
        self._headers = {"OpenStack-API-Version": f"placement {VERSION}", "Accept": "application/json"}
        auth = adapter.auth or adapter.session.auth
        self._token = auth.token if isinstance(auth, Token) else None
        if self._token:  # Placement without Keystone takes the roles from here; Keystone discards them
            self._headers["X-Roles"] = "admin,service"
        url = adapter.endpoint_override or (auth.endpoint if isinstance(auth, Token) else None)
        shown = url and re.sub(r"(?<=//).*@|[?#].*", "", url, flags=re.DOTALL)
        self.label = printable(f"Placement at {shown}") if shown else "Placement"

    def check(self) -> None:
        """Raise what a call would, unless the last one was answered."""
        if not self._answered:
            self.call("GET", "/resource_classes/VCPU")

    def find(self, path: str, method: str = "GET") -> Any:
        """The answer, or None if there is no such thing."""
        try:
            return self.call(method, path)
        except Refusal as refusal:
            if refusal.status != 404:
                raise
        return None

    def call(self, method: str, path: str, body: object = None) -> Any:
        """The answer's JSON. Raises `Refusal`, `StoreUnavailable`, or `StoreError` if we are not let in."""
        try:
            answer = self._read(self._send(method, path, body), f"{method} {path.partition('?')[0]}")
        except StoreError as error:
            self._answered = isinstance(error, Refusal)
            raise
        self._answered = True
        return answer

    def _send(self, method: str, path: str, body: object) -> Any:
        from keystoneauth1 import exceptions

        session = self._adapter.session
        if self._process != os.getpid():  # the open connections are the parent's
            session.session.close()
            self._process = os.getpid()
        failure: StoreError
        try:
            return self._adapter.request(
                path,
                method,
                json=body,
                endpoint_filter={"service_type": "placement"},  # unless the adapter names another
                headers=dict(self._headers),
                timeout=session.timeout or _TIMEOUT_S,
                redirect=False,  # the token would go along
                raise_exc=False,
            )
        except (exceptions.ConnectionError, exceptions.DiscoveryFailure, exceptions.HttpServerError) as error:
            failure = StoreUnavailable(f"{self.label} cannot be reached ({type(error).__name__})")
        except (exceptions.ClientException, OSError, ValueError) as error:
            hint = "check the credentials, the certificates and the catalogue's entry for placement"
            failure = StoreError(f"cannot log in to {self.label} ({type(error).__name__}); {hint}")
        raise failure  # out here, so that it keeps no hold of the library's exception

    def _read(self, response: Any, call: str) -> Any:
        status = response.status_code
        if status >= 500 or status in (408, 429):
            raise StoreUnavailable(f"{self.label} answered {status} to {call}")
        if status in (401, 403):
            hint = "check the credentials, which need the roles admin and service"
            raise StoreError(f"{self.label} answered {status} to {call}; {hint}")
        try:
            if response.headers.get("OpenStack-API-Version") == self._headers["OpenStack-API-Version"]:
                if status < 300:
                    return response.json() if response.content else {}
                error = response.json()["errors"][0]
                raise Refusal(status, str(error.get("code")), self._tidy(error["detail"]))
        except (ValueError, LookupError, TypeError):
            pass
        raise StoreError(f"{self.label} answered {status} to {call}, and not as Placement {VERSION} does")

    def _tidy(self, detail: str) -> str:
        """Without the stock sentence that comes first."""
        text = " ".join(str(detail).split("\n\n", 1)[-1].split())
        return printable(text.replace(self._token, "***") if self._token else text)[:_LONGEST_DETAIL]
