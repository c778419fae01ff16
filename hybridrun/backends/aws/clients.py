"""boto3 clients that have timeouts, and that threads can share."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import boto3
import boto3.s3.inject  # Otherwise the first S3 client would import it, on a worker thread.
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from botocore.session import Session

from hybridrun.backends.provider_clock import ProviderClock

TRIES = 3
SDK_ERRORS = ClientError, BotoCoreError, ResponseParserError
"""The last is raised for a reply that is not AWS's, such as a proxy's error page."""


class Clients:
    def __init__(
        self, session: Callable[[], boto3.Session], endpoint_url: str | None, tries: int = TRIES
    ) -> None:
        self.clock = ProviderClock()
        self._session = functools.cache(session)
        self._endpoint_url = endpoint_url
        self._tries = tries
        self._made: dict[tuple[str, str | None], Any] = {}
        self._lock = threading.Lock()  # A client is safe between threads; a session is not.

    @classmethod
    def of_inventory(cls, aws: Any, tries: int = TRIES) -> "Clients":
        """The inventory's keys and endpoint override the SDK's own settings and profile."""

        def session() -> boto3.Session:
            if aws.access_key_id is None:
                return boto3.Session(profile_name=aws.profile)
            no_profile = Session({"profile": (None, None, None, None)})
            return boto3.Session(
                aws.access_key_id, aws.secret_access_key, botocore_session=no_profile
            )

        return cls(session, aws.endpoint_url, tries)

    @classmethod
    def of_instance(cls, metadata_url: str, endpoint_url: str | None) -> "Clients":
        """The SDK asks for the role's keys only at this address, and not at its own default."""
        session = Session()
        session.set_config_variable("ec2_metadata_service_endpoint", f"{metadata_url}/")
        session.set_config_variable("metadata_service_num_attempts", 5)
        return cls(lambda: boto3.Session(botocore_session=session), endpoint_url)

    def get(self, service: str, region: str | None) -> Any:
        if client := self._made.get((service, region)):  # Do not wait while others are made.
            return client
        with self._lock:
            if (service, region) not in self._made:
                client = self._session().client(  # type: ignore[call-overload]
                    service, region, endpoint_url=self._endpoint_url, config=self._config()
                )
                client.meta.events.register("after-call", self._note_time)
                self._made[service, region] = client
            return self._made[service, region]

    def link_to(self, bucket: str, key: str, region: str, seconds: int) -> str:
        """Return a link to an object. The SDK's default form works only in its oldest regions."""
        style = "path" if self._endpoint_url or "." in bucket else "virtual"
        form: Any = {"signature_version": "s3v4", "s3": {"addressing_style": style}}
        config = self._config().merge(Config(**form))
        with self._lock:
            s3 = self._session().client(
                "s3", region, endpoint_url=self._endpoint_url, config=config
            )
        return s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}, seconds)

    def forget(self) -> None:
        """A session reads its keys once, so renewed ones take a new session."""
        with self._lock:
            self._session.cache_clear()
            self._made.clear()

    def _note_time(self, http_response: Any, **_: object) -> None:
        self.clock.note(http_response.headers.get("Date"))

    def _config(self) -> Config:
        on_loopback = "://127." in (self._endpoint_url or "")
        return Config(
            # A user's "auto" would ask the metadata service.
            defaults_mode="standard",  # type: ignore[arg-type]
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": self._tries},
            proxies={} if on_loopback else None,
            # We verify our own hashes, and stores other than S3 mishandle the SDK's.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            s3={"payload_signing_enabled": False},  # As over HTTPS, where it is the default.
            max_pool_connections=40,
        )


def all_items(client: Any, operation: str, key: str, size: Any = None, **request: Any) -> Any:
    """Yield what is listed under `key` in every page of the reply."""
    pages = client.get_paginator(operation).paginate(PaginationConfig={"PageSize": size}, **request)
    return (item for page in pages for item in page.get(key, []))
