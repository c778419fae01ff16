"""A store in an S3 bucket."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from botocore.exceptions import BotoCoreError, ClientError

from hybridrun.model.cloud import Bucket
from hybridrun.sync.store import Missing

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


class S3Store:
    def __init__(self, client: Callable[[], "S3Client"], bucket: Bucket) -> None:
        self._client = client
        self._bucket = bucket

    def missing(self, keys: Iterable[str]) -> list[str]:
        absent = []
        for key in keys:
            try:
                with self._errors(key):
                    self._client().head_object(Bucket=self._bucket.name, Key=self._full(key))
            except Missing:
                absent.append(key)
        return absent

    def put(self, key: str, data: bytes) -> None:
        with self._errors(key):
            self._client().put_object(Bucket=self._bucket.name, Key=self._full(key), Body=data)

    def get(self, key: str) -> bytes:
        with self._errors(key):
            reply = self._client().get_object(Bucket=self._bucket.name, Key=self._full(key))
            return reply["Body"].read()

    def _full(self, key: str) -> str:
        return f"{self._bucket.prefix}/{key}"

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                raise Missing(f"{key} is missing from s3://{self._bucket.name}") from None
            if error.response["Error"]["Code"] == "NoSuchBucket":
                mend = "run 'hybridrun cloud setup aws'"
                raise OSError(f"there is no bucket {self._bucket.name}; {mend}") from error
            raise OSError(f"s3://{self._bucket.name}: {error}") from error
        except BotoCoreError as error:
            raise OSError(f"s3://{self._bucket.name}: {error}") from error
