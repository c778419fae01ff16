"""Calls to Azure over HTTP. Microsoft's SDKs need compiled packages, which an agent cannot have."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from hybridrun.backends.provider_clock import ProviderClock

MANAGEMENT, STORAGE = "https://management.azure.com", "https://storage.azure.com"
"""These are the audiences of our two tokens."""

Tokens = Callable[[str], str]
"""Returns a token for an audience, or raises AzureError."""

_VERSIONS = {
    "": "2025-04-01",
    "Microsoft.Authorization": "2022-04-01",
    "Microsoft.Authorization/locks": "2020-05-01",
    "Microsoft.Compute": "2026-04-01",
    "Microsoft.Compute/disks": "2026-03-02",
    "Microsoft.Compute/galleries": "2026-03-03",
    "Microsoft.Compute/skus": "2021-07-01",
    "Microsoft.Insights/eventtypes": "2015-04-01",
    "Microsoft.Insights/metrics": "2023-10-01",
    "Microsoft.MachineLearningServices": "2024-10-01",
    "Microsoft.ManagedIdentity": "2023-01-31",
    "Microsoft.Network": "2026-05-01",
    "Microsoft.Resources": "2025-04-01",
    "Microsoft.Storage": "2026-09-01",
}
_TIMEOUTS = 10, 60
_RETRY = Retry(
    total=3,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,  # It can be minutes, and the scheduler has its own backoff.
)


class AzureError(OSError):
    def __init__(self, code: str, message: str, status: int | None = None) -> None:
        """Without a `status` there was no reply."""
        self.code, self.status = code, status
        self.message = " ".join(message.split()).rstrip(".")[:400]
        super().__init__(f"{code}: {self.message}")


@dataclass(frozen=True)
class Endpoints:
    """With `url`, every call goes to that one server, which has Azurite's paths for blobs."""

    url: str | None = None

    @property
    def management(self) -> str:
        return self.url or MANAGEMENT

    @property
    def prices(self) -> str:
        return f"{self.url or 'https://prices.azure.com'}/api/retail/prices"

    def blobs(self, account: str) -> str:
        return f"{self.url}/{account}" if self.url else f"https://{account}.blob.core.windows.net"


class Rest:
    def __init__(self, endpoints: Endpoints, tokens: Tokens) -> None:
        self.endpoints = endpoints
        self.tokens = tokens
        self.clock = ProviderClock()
        self._session = new_session(use_proxies="http://127." not in (endpoints.url or ""))

    def request(
        self, method: str, url: str, audience: str | None, **options: Any
    ) -> requests.Response:
        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if audience:
                request.headers["Authorization"] = f"Bearer {self.tokens(audience)}"
            return request

        return checked(self._session, method, url, auth=sign, **options)

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Call the Resource Manager. A change may go on after this has returned."""
        url = self.endpoints.management + path
        query = {"api-version": version(path), **(query or {})}
        reply = self.request(method, url, MANAGEMENT, json=body, params=query, headers=headers)
        self.clock.note(reply.headers.get("Date"))
        return json_of(reply)

    def find(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        """Return a resource, or None if there is none."""
        with ignoring(404):
            return self.call("GET", path, query=query)
        return None

    def items(self, path: str, query: Mapping[str, str] | None = None) -> Iterator[Any]:
        """Yield what every page of a listing has. A group that does not exist has nothing."""
        page = self.find(path, query) or {}
        yield from page.get("value", ())
        while link := page.get("nextLink"):
            # Only the link's path is used, so that our token goes to no other host.
            url = self.endpoints.management + re.sub(r"^\w+://[^/]+", "", link)
            page = json_of(self.request("GET", url, MANAGEMENT))
            yield from page.get("value", ())


def version(path: str) -> str:
    """Return the version of the API for the last provider that the path names."""
    _, has_provider, rest = path.lower().rpartition("/providers/")
    provider, _, kind = rest.partition("/")
    is_about_a_provider = not has_provider or kind in ("", "register")
    versions = {name.lower(): number for name, number in _VERSIONS.items()}
    if is_about_a_provider:
        return "2022-12-01" if re.fullmatch("/subscriptions/[^/]+", path) else versions[""]
    return versions.get(f"{provider}/{kind.partition('/')[0]}") or versions[provider]


def new_session(use_proxies: bool) -> requests.Session:
    session, adapter = requests.Session(), HTTPAdapter(pool_maxsize=40, max_retries=_RETRY)
    session.trust_env = use_proxies
    session.mount("https://", adapter)
    session.mount("http://", adapter)
    return session


def checked(session: requests.Session, method: str, url: str, **options: Any) -> requests.Response:
    options.setdefault("timeout", _TIMEOUTS)
    try:
        reply = session.request(method, url, **options)
    except requests.RequestException as error:
        raise AzureError("NoAnswer", str(error)) from error
    if reply.ok:
        return reply
    code = reply.headers.get("x-ms-error-code", f"HTTP {reply.status_code}")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        said = reply.json()["error"]
        raise AzureError(said["code"], said["message"], reply.status_code)
    raise AzureError(code, reply.reason or "", reply.status_code)


def json_of(reply: requests.Response) -> Any:
    try:
        return reply.json() if reply.content else None
    except ValueError:
        raise AzureError("NotAzure", "the reply is not Azure's, but perhaps a proxy's") from None


@contextlib.contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except AzureError as error:
        if error.status not in statuses:
            raise
