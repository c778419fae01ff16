"""The cloud account that the inventory names: its provider, its bucket and our SSH keys."""

import threading
from dataclasses import dataclass
from pathlib import Path

from hybridrun.cloud.provider import Access, Provider
from hybridrun.model.inventory import Aws
from hybridrun.sync.files import write_atomically
from hybridrun.sync.store import Store


@dataclass(frozen=True)
class Cloud:
    provider: Provider
    bucket: Store
    login_key_file: Path

    def access(self, token: str) -> Access:
        """Each rental has its own host key, so a new instance cannot pass for a dead one."""
        from hybridrun.ssh import keys

        login_key = self.login_key_file.read_bytes()
        host_key = keys.derived_private_key(login_key, f"host key {token}")
        return Access(keys.public_key(login_key), host_key.decode(), keys.public_key(host_key))


class Account:
    """boto3 is slow to load, so that is left to the first worker thread that needs it."""

    def __init__(self, installation: str, data: Path) -> None:
        self.installation = installation
        self.settings: Aws | None = None
        """Kept when the inventory drops its cloud, so that what is running can still be ended."""
        self._key_file = data / "instance-login.key"
        self._opened: tuple[Aws, Cloud] | None = None
        self._lock = threading.Lock()

    def require(self) -> Cloud:
        with self._lock:
            settings = self.settings
            if settings is None:
                raise OSError("this needs the cloud; put 'cloud:' back in the inventory")
            if self._opened is None or self._opened[0] != settings:
                self._opened = settings, self._open(settings)
            return self._opened[1]

    def _open(self, settings: Aws) -> Cloud:
        from hybridrun.cloud.aws.provider import AwsProvider
        from hybridrun.ssh import keys
        from hybridrun.sync.s3 import S3Store

        if not self._key_file.exists():
            write_atomically(self._key_file, keys.new_private_key())
        provider = AwsProvider(settings, self.installation)
        client = provider.clients.get("s3", provider.bucket.region)
        return Cloud(provider, S3Store(client, provider.bucket), self._key_file)
