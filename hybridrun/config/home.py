"""Where everything is kept: under HYBRIDRUN_HOME, or else in the XDG folders."""

import os
import zlib
from pathlib import Path
from typing import NamedTuple

from hybridrun.model.errors import Error

_LONGEST_SOCKET_PATH = 100


class Home(NamedTuple):
    config: Path
    data: Path

    @classmethod
    def find(cls) -> "Home":
        if chosen := os.environ.get("HYBRIDRUN_HOME"):
            folder = Path(chosen).expanduser().resolve()
            return cls(folder, folder)
        import platformdirs

        return cls(
            platformdirs.user_config_path("hybridrun"), platformdirs.user_data_path("hybridrun")
        )

    @property
    def inventory(self) -> Path:
        return self.config / "inventory.yaml"

    @property
    def socket(self) -> Path:
        """In the home, unless the kernel would find that path too long."""
        path = self.data / "scheduler.sock"
        if len(bytes(path)) <= _LONGEST_SOCKET_PATH:
            return path
        folder = Path(f"/tmp/hybridrun-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise Error(f"{folder} is another user's; set HYBRIDRUN_HOME to a shorter path")
        return folder / f"{zlib.crc32(bytes(path)):08x}{zlib.adler32(bytes(path)):08x}.sock"

    @property
    def database(self) -> Path:
        return self.data / "state.db"

    @property
    def indexes(self) -> Path:
        return self.data / "indexes"

    @property
    def last_scan(self) -> Path:
        return self.data / "cleanup.json"

    @property
    def notified(self) -> Path:
        return self.data / "notified.json"

    @property
    def scheduler_log(self) -> Path:
        return self.data / "scheduler.log"

    @property
    def scheduler_lock(self) -> Path:
        """Locked for as long as a scheduler lives."""
        return self.data / "scheduler.lock"

    def create(self) -> None:
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            mend = "set HYBRIDRUN_HOME to a folder of yours"
            raise Error(f"cannot make {self.data}: {error.strerror}; {mend}") from None
