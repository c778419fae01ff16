"""Whether a checkpoint's own format shows it to be whole.

A format is known by content, never by name alone: `model.pt` may hold anything.
"""

import json
import os
import re
import zipfile
from enum import Enum
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hybridrun.sync.manifest import Entry, Kind

UNFINISHED = (".tmp", ".part", ".partial", ".incomplete")

_ZIP_START = b"PK\x03\x04"
_LONGEST_HEADER = 100_000_000


class Proof(Enum):
    WHOLE = "whole"
    TORN = "torn"
    NONE = "none"
    ELSEWHERE = "elsewhere"
    """These are shards, and the end mark is for the first node to write."""


class Mark(NamedTuple):
    proof: Proof
    why: str = ""


_WHOLE, _UNKNOWN = Mark(Proof.WHOLE), Mark(Proof.NONE)


def judge(root: Path, entries: list[Entry]) -> Mark:
    """Of a file, or of a folder that is the first of these entries."""
    top = entries[0]
    files = {entry.path[len(top.path) + 1 :]: entry for entry in entries if entry.kind is Kind.FILE}
    if not any(entry.size for entry in files.values()):
        return Mark(Proof.TORN, "it is empty")
    if unfinished := next((name for name in files if name.endswith(UNFINISHED)), None):
        return Mark(Proof.TORN, f"{unfinished} is unfinished")
    try:
        if top.kind is Kind.FILE:
            return _of_file(root / top.path, "it")
        return _of_folder(root / top.path, files)
    except FileNotFoundError:
        return Mark(Proof.TORN, "it is being deleted")


def _of_folder(folder: Path, files: dict[str, Entry]) -> Mark:
    shards = [name for name in files if name.endswith(".distcp") and _is_shard(folder / name)]
    marks = [_of_file(folder / name, name) for name in files if name not in shards]
    marks = [mark for mark in marks if mark.proof is Proof.TORN]
    marks += [_of_shard(folder, files, shard) for shard in shards]
    marks += filter(None, [_of_trainer(folder, files)])
    wanting = (mark for mark in marks if mark.proof is not Proof.WHOLE)
    return next(wanting, _WHOLE if marks else _UNKNOWN)


def _of_file(path: Path, name: str) -> Mark:
    with _opened(path) as file:
        start = file.read(9)
        if start.startswith(_ZIP_START):
            return _of_zip(file, name)
        length = int.from_bytes(start[:8], "little")
        if start[8:] == b"{" and 1 < length < _LONGEST_HEADER:
            return _of_safetensors(file, length, name)
    return _UNKNOWN


def _of_zip(file: BinaryIO, name: str) -> Mark:
    """`torch.save`, and so Lightning, writes a zip, whose directory comes last."""
    try:
        # In a torn file, the search for the directory could find that of a zip within it.
        if min(each.header_offset for each in zipfile.ZipFile(file).infolist()) == 0:
            return _WHOLE
    except (zipfile.BadZipFile, ValueError, RuntimeError):
        pass
    return Mark(Proof.TORN, f"{name} is cut short")


def _of_safetensors(file: BinaryIO, length: int, name: str) -> Mark:
    """Its header says how long it is. A writer may set that length first, and leave a hole."""
    size = os.fstat(file.fileno()).st_size
    if size < 8 + length:
        return Mark(Proof.TORN, f"{name} is cut short")
    try:
        header = json.loads(os.pread(file.fileno(), length, 8))
        ends = [each["data_offsets"][1] for key, each in header.items() if key != "__metadata__"]
        if size < 8 + length + max(ends, default=0):
            return Mark(Proof.TORN, f"{name} is cut short")
        os.lseek(file.fileno(), size - 1, os.SEEK_DATA)
    except (ValueError, TypeError, LookupError, RecursionError, OSError):
        return _UNKNOWN
    return _WHOLE


def _is_shard(path: Path) -> bool:
    with _opened(path) as file:
        return _ZIP_START.startswith(file.read(len(_ZIP_START)))


def _of_shard(folder: Path, files: dict[str, Entry], shard: str) -> Mark:
    """torch.distributed.checkpoint writes `.metadata` last. An old one stays until then."""
    parent, slash, name = shard.rpartition("/")
    for mark in (".metadata", re.sub(r"_\d+\.distcp", ".metadata", name)):
        entry = files.get(parent + slash + mark)
        if entry and entry.mtime_ns >= files[shard].mtime_ns:
            with _opened(folder / (parent + slash + mark)) as file:
                if b"torch.distributed" in file.read(200):
                    return _WHOLE
    return Mark(Proof.ELSEWHERE, f"it has no .metadata as new as {shard}")


def _of_trainer(folder: Path, files: dict[str, Entry]) -> Mark | None:
    """The Hugging Face Trainer writes its state last, but for other ranks' random numbers."""
    state = files.get("trainer_state.json")
    begun = "training_args.bin" in files and _holds_arguments(folder / "training_args.bin")
    if "checkpoint-is-incomplete.txt" in files and (begun or state):
        return Mark(Proof.TORN, "the Trainer has marked it incomplete")
    if state and _is_trainer_state(folder / "trainer_state.json"):
        newer = (name for name, entry in files.items() if entry.mtime_ns > state.mtime_ns)
        rewritten = (name for name in newer if re.match("model|pytorch_model|optimizer", name))
        if name := next(rewritten, None):
            return Mark(Proof.TORN, f"its trainer_state.json is older than {name}")
        return _WHOLE
    # `save_model` writes the arguments too, and no state.
    if begun and (state or "optimizer.pt" in files or re.fullmatch(r"checkpoint-\d+", folder.name)):
        return Mark(Proof.TORN, "it has no whole trainer_state.json")
    return None


def _holds_arguments(path: Path) -> bool:
    with _opened(path) as file:
        start = file.read(1 << 16)
    return start.startswith(_ZIP_START) and b"transformers." in start


def _is_trainer_state(path: Path) -> bool:
    with _opened(path) as file:
        try:
            return "global_step" in json.loads(file.read(_LONGEST_HEADER)).keys()  # noqa: SIM118
        except (ValueError, AttributeError, RecursionError):
            return False


def _opened(path: Path) -> BinaryIO:
    """The job could have made it a pipe since it was listed."""
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")
