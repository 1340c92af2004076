"""Sends one HTTP request to Placement, and turns its failures into numasched's errors."""

from __future__ import annotations

import copy
import functools
import os
import re
import time
from typing import TYPE_CHECKING, Any

from numasched.errors import StoreError, StoreUnavailable, printable

if TYPE_CHECKING:
    from keystoneauth1.adapter import Adapter

_VERSION = "1.39"
_TIMEOUT_S = 30.0
_MAX_DETAIL_LENGTH = 400
_RETRY_OPTIONS = (
    "connect_retries",
    "connect_retry_delay",
    "status_code_retries",
    "status_code_retry_delay",
    "retriable_status_codes",
)


class PlacementRejected(StoreError):
    """Placement understood a request and answered with an error of the 400 class."""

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


class PlacementClient:
    """An HTTP client that is safe across threads and forks.

    Its errors never include a token, nor a library's message, since that may quote one.
    """

    def __init__(self, adapter: Adapter) -> None:
        from keystoneauth1.token_endpoint import Token

        self._adapter = adapter
        self._pid = os.getpid()
        self._is_reachable = False
        self._headers = {"OpenStack-API-Version": f"placement {_VERSION}", "Accept": "application/json"}
        auth = adapter.auth or adapter.session.auth
        self._token = auth.token if isinstance(auth, Token) else None
        if self._token:  # Placement without Keystone takes the roles from here; Keystone discards them
            self._headers["X-Roles"] = "admin,service"
        url = adapter.endpoint_override or (auth.endpoint if isinstance(auth, Token) else None)
        shown = url and re.sub(r"(?<=//).*@|[?#].*", "", url, flags=re.DOTALL)
        self.label = printable(f"Placement at {shown}") if shown else "Placement"

    @property
    def timeout(self) -> float:
        return self._adapter.session.timeout or _TIMEOUT_S

    def check_reachable(self) -> None:
        """Raise if Placement cannot be used. It is only asked if it did not answer the last request."""
        if not self._is_reachable:
            self.call("GET", "/resource_classes/VCPU")

    def call_if_exists(self, method: str, path: str) -> Any:
        """Like `call`, but return None for a 404."""
        try:
            return self.call(method, path)
        except PlacementRejected as error:
            if error.status != 404:
                raise
        return None

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Return the answer's JSON.

        Raises `PlacementRejected`, `StoreUnavailable`, or `StoreError` if the credentials are refused.
        """
        try:
            answer = self._parse(self._send(method, path, body), f"{method} {path.partition('?')[0]}")
        except StoreError as error:
            self._is_reachable = isinstance(error, PlacementRejected)
            raise
        self._is_reachable = True
        return answer

    def _send(self, method: str, path: str, body: object) -> Any:
        from keystoneauth1 import exceptions

        if self._pid != os.getpid():  # the open connections belong to the parent process
            self._adapter.session.session.close()
            self._pid = os.getpid()
        failure: StoreError
        try:
            return _with_deadline(self._adapter, self.timeout).request(
                path,
                method,
                json=body,
                endpoint_filter={"service_type": "placement"},
                headers=dict(self._headers),
                redirect=False,  # a redirect would send the token to another address
                raise_exc=False,
            )
        except (exceptions.ConnectionError, exceptions.DiscoveryFailure, TimeoutError) as error:
            failure = StoreUnavailable(f"{self.label} cannot be reached ({type(error).__name__})")
        except (exceptions.ClientException, OSError, ValueError, LookupError, TypeError) as error:
            # Placement's own statuses are returned, so one that is raised comes from Keystone.
            if isinstance(error, exceptions.HttpError) and _is_temporary(error.http_status):
                problem = f"Keystone answered {error.http_status}"
                failure = StoreUnavailable(f"cannot log in to {self.label} for now: {problem}")
            else:
                hint = "check the credentials, the certificates and the catalogue's entry for placement"
                failure = StoreError(f"cannot log in to {self.label} ({type(error).__name__}); {hint}")
        raise failure  # outside the handler, so that the library's exception is not chained to it

    def _parse(self, response: Any, call: str) -> Any:
        status = response.status_code
        answered = f"{self.label} answered {status} to {call}"
        if _is_temporary(status):
            raise StoreUnavailable(answered)
        if status in (401, 403):
            raise StoreError(f"{answered}; check the credentials, which need the roles admin and service")
        try:
            if response.headers.get("OpenStack-API-Version") == self._headers["OpenStack-API-Version"]:
                if status < 300:
                    return response.json() if response.content else {}
                error = response.json()["errors"][0]
                raise PlacementRejected(status, str(error.get("code")), self._printable(error["detail"]))
        except (ValueError, LookupError, TypeError):
            pass
        raise StoreError(f"{answered}, but not as Placement {_VERSION} does")

    def _printable(self, detail: str) -> str:
        """An error's detail, without the token or the generic sentence that Placement puts first."""
        text = " ".join(str(detail).split("\n\n", 1)[-1].split())
        return printable(text.replace(self._token, "***") if self._token else text)[:_MAX_DETAIL_LENGTH]


def _is_temporary(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _with_deadline(adapter: Adapter, timeout: float) -> Adapter:
    """A copy of the adapter whose requests, those to Keystone included, share one deadline.

    keystoneauth applies a request's timeout and retries to that request alone, not to the discovery and the
    login that it makes on the way. The session may be the caller's, so it is copied rather than changed.
    """
    session: Any = copy.copy(adapter.session)
    session._session = None  # otherwise the copy closes the shared connections when it is collected
    attempts = 1 + (adapter.connect_retries or 0) + (adapter.status_code_retries or 0)
    session.session = _Deadline(session.session, timeout, attempts)
    retries = {name: value for name in _RETRY_OPTIONS if (value := getattr(adapter, name)) is not None}
    session.request = functools.partial(session.request, **retries)
    limited = copy.copy(adapter)
    limited.session = session
    return limited


class _Deadline:
    """Wraps a ``requests`` session. One request may wait ``timeout``, and all ``attempts`` times that."""

    def __init__(self, session: Any, timeout: float, attempts: int) -> None:
        self._session = session
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout * attempts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def request(self, method: str, url: str, **options: Any) -> Any:
        remaining = self._deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        return self._session.request(method, url, **options | {"timeout": min(self._timeout, remaining)})
