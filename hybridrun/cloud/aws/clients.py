"""boto3 clients with deadlines. This is all of the package that an instance's agent uses."""

import threading
from typing import Any

import boto3
from botocore.config import Config


class Clients:
    """Keys and an endpoint, if given, override the SDK's own settings, profile and all."""

    def __init__(
        self,
        endpoint_url: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
    ) -> None:
        self._endpoint_url = endpoint_url
        self._keys = access_key_id, secret_access_key
        self._made: dict[tuple[str, str], Any] = {}
        self._session: boto3.Session | None = None
        self._lock = threading.Lock()  # A client is safe between threads; a session is not.

    def get(self, service: str, region: str) -> Any:
        with self._lock:
            self._session = self._session or self._new_session()
            if (service, region) not in self._made:
                self._made[service, region] = self._session.client(  # type: ignore[call-overload]
                    service, region, endpoint_url=self._endpoint_url, config=self._config()
                )
            return self._made[service, region]

    def _new_session(self) -> boto3.Session:
        if self._keys == (None, None):
            return boto3.Session()
        from botocore.session import Session

        nothing = (None, None, None, None)
        return boto3.Session(*self._keys, botocore_session=Session({"profile": nothing}))

    def _config(self) -> Config:
        on_loopback = "://127." in (self._endpoint_url or "")
        return Config(
            # A user's "auto" would ask the metadata service.
            defaults_mode="standard",  # type: ignore[arg-type]
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": 3},
            proxies={} if on_loopback else None,
            # We verify our own hashes, and stores other than S3 mishandle the SDK's.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
