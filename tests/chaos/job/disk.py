"""Writing checkpoint files slowly in their real formats, and reading them back strictly."""

import hashlib
import json
import os
import zipfile
import zlib
from pathlib import Path

from checkpoints import as_safetensors, as_zip
from sizes import weights_size

_PIECES = 6


def _tensors(state):
    text = json.dumps(state).encode()
    return {"state": text, "weights": hashlib.shake_128(text).digest(weights_size(state["step"]))}


class Disk:
    def __init__(self, wait, seconds):
        """A file of weights takes so many seconds to write, which `wait` lets pass."""
        self._wait, self._seconds = wait, seconds

    def weights(self, path, state):
        encode = as_safetensors if str(path).endswith(".safetensors") else as_zip
        content = encode(_tensors(state))
        size = len(content) // _PIECES + 1
        with _opened(path) as file:
            for start in range(0, len(content), size):
                if start:
                    self._wait(self._seconds / _PIECES)
                file.write(content[start : start + size])
                file.flush()

    def small(self, path, value):
        with _opened(path) as file:
            file.write(as_zip({"state": json.dumps(value).encode()}))

    def text(self, path, text):
        with _opened(path) as file:
            file.write(text.encode())

    def read(self, *paths):
        """Return the state that all these files hold. Raise an error if they are not one save."""
        states = [_read(Path(path)) for path in paths]
        if any(state != states[0] for state in states):
            raise ValueError(f"the files of one save differ: {paths}, {states}")
        return states[0]


def _opened(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return open(path, "wb")


def _read(path):
    if path.suffix != ".safetensors":
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError(f"{path} is damaged")
            return json.loads(archive.read("archive/data/0"))
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    state = json.loads(content[start:][: json.loads(content[8:start])["state"]["data_offsets"][1]])
    if content != as_safetensors(_tensors(state)):
        raise ValueError(f"{path} is damaged")
    return state


def listing():
    """Return a checksum of each file here, the target of each link, and the steps in each log."""
    found = {}
    for path in sorted(Path().rglob("*")):
        if path.is_symlink():
            found[str(path)] = os.readlink(path)
        elif path.suffix == ".csv":
            found[str(path)] = sorted({int(row.split(",")[0]) for row in path.read_text().split()})
        elif path.is_file() and path.suffix not in (".py", ".pyc") and ".so" not in path.suffixes:
            found[str(path)] = zlib.crc32(path.read_bytes())
    return found
