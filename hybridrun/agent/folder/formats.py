"""Using a checkpoint's own format to tell whether it was written completely.

A format is known by content, never by name alone: `model.pt` may hold anything.
"""

import contextlib
import json
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import BinaryIO, NamedTuple

from hybridrun.sync import members
from hybridrun.sync.manifest import Entry
from hybridrun.sync.members import ZIP_START, Range, safetensors_header

_OLD_TORCH_START = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_ZIP_END, _ZIP_END_LENGTH = b"PK\x05\x06", 22
_END_OF_TENSOR = re.compile(rb'"data_offsets"\s*:\s*\[\s*\d{1,20}\s*,\s*(\d{1,20})\s*\]')
_LONGEST_PARSED = 8 << 20
"""Parsed JSON can take 25 times the memory of its text."""
_HEAD, _PART = 1024, 1 << 20
_SIGNS_OF_A_FOLDER = re.compile(
    r"trainer_state\.json|random_states_\d+\.pkl|adapter_config\.json|.*\.distcp"
)


class Proof(Enum):
    """What the end mark shows. A torn file lacks its mark, and with NONE the format has none."""

    WHOLE = "whole"
    TORN = "torn"
    NONE = "none"
    ELSEWHERE = "elsewhere"
    """These are shards, and the end mark is for the first node to write."""


class Mark(NamedTuple):
    proof: Proof
    why: str = ""


class Content(NamedTuple):
    proof: Proof = Proof.NONE
    is_checkpoint: bool = False
    """The file is in a format that holds tensors. Not every zip is."""
    text: str | None = None
    """The beginning of the file, if it is text."""
    is_cut_json: bool = False


_WHOLE, _UNKNOWN = Mark(Proof.WHOLE), Mark(Proof.NONE)


def inspect(path: Path) -> Content:
    try:
        with opened(path) as file:
            return _content_of(file, path.name)
    except PermissionError:
        raise
    except OSError:  # The file has gone or been replaced, which the index will notice.
        return Content()


def judge_folder(folder: Path, files: Mapping[str, Entry]) -> Mark:
    """Judge the formats that consist of several files. `files` has the folder's files by name."""
    try:
        shards = [name for name in files if name.endswith(".distcp") and _is_shard(folder / name)]
        marks = [_of_shard(folder, files, shard) for shard in shards]
        marks += filter(None, [_of_trainer(folder, files)])
    except (FileNotFoundError, NotADirectoryError):
        return Mark(Proof.TORN, "it is being deleted")
    incomplete = (mark for mark in marks if mark.proof is not Proof.WHOLE)
    return next(incomplete, _WHOLE if marks else _UNKNOWN)


def is_loaded_as_folder(name: str) -> bool:
    """Tell whether a file of this name shows that a framework loads the folder that it is in."""
    return bool(_SIGNS_OF_A_FOLDER.fullmatch(name))


def searchable(path: Path, most: int) -> bytes:
    """Return the part of a file that could name another: its text, or a checkpoint's metadata."""
    with contextlib.suppress(OSError, *members.UNREADABLE), opened(path) as file:
        head = file.read(_HEAD)
        if head.startswith(ZIP_START):
            return _pickles_in(_as_zip(file), most)
        if length := safetensors_header(head):
            return os.pread(file.fileno(), min(length, most), 8)
        if b"\0" not in head or head.startswith(b"\x80"):
            return head + file.read(most)
    return b""


def opened(path: Path) -> BinaryIO:
    """Open a file of the job's, which could have been made a pipe or a link since it was listed.

    Our reads must not look like the job's, so the access time is left alone where that is allowed.
    """
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
    is_ours = path.lstat().st_uid == os.getuid()
    return open(os.open(path, flags | os.O_NOATIME if is_ours else flags), "rb")


def _content_of(file: BinaryIO, name: str) -> Content:
    head = file.read(_HEAD) or b""
    if head.startswith(ZIP_START):
        if name.endswith(".distcp"):  # A shard is many zips in a row; `.metadata` is its end mark.
            return Content(is_checkpoint=True)
        first_member = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        return _of_zip(file, first_member.endswith(b"data.pkl"))
    if length := safetensors_header(head):
        proof = _of_safetensors(file, length)
        return Content(proof, is_checkpoint=proof is not Proof.NONE)
    if head.startswith(_OLD_TORCH_START):
        return Content(is_checkpoint=True)
    if b"\0" in head:
        return Content()
    is_json = name.endswith(".json") and head.startswith((b"{", b"["))
    return Content(text=head.decode(errors="replace"), is_cut_json=is_json and not _is_closed(file))


def _is_closed(document: BinaryIO) -> bool:
    size = os.fstat(document.fileno()).st_size
    return os.pread(document.fileno(), 16, max(0, size - 16)).rstrip().endswith((b"}", b"]"))


def _as_zip(file: BinaryIO) -> zipfile.ZipFile:
    def read(ranges: Sequence[Range]) -> bytes:
        return b"".join(os.pread(file.fileno(), part.length, part.offset) for part in ranges)

    return members.opened_zip(read, os.fstat(file.fileno()).st_size)


def _pickles_in(archive: zipfile.ZipFile, most: int) -> bytes:
    found = bytearray()
    for member in archive.infolist():
        # With its other methods, `zipfile` unpacks without a limit.
        is_safe = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if member.filename.endswith("data.pkl") and is_safe and len(found) < most:
            with archive.open(member) as pickle:
                while part := pickle.read(min(most - len(found), _PART)):
                    found += part
    return bytes(found)


def _of_zip(file: BinaryIO, begins_as_torch: bool) -> Content:
    """`torch.save`, and so Lightning, writes a zip, whose directory comes last."""
    try:
        archive = _as_zip(file)
    except members.LargeDirectory:
        return Content(Proof.NONE, begins_as_torch)
    except members.UNREADABLE:
        return Content(Proof.TORN, begins_as_torch)
    listed = archive.infolist()
    # In a torn file, the search for the directory could find a nested zip's instead.
    is_outermost = min((member.header_offset for member in listed), default=None) == 0
    if not is_outermost or _ends_in_comment(file, archive.comment):
        return Content(Proof.TORN, begins_as_torch)
    return Content(Proof.WHOLE, any(member.filename.endswith("data.pkl") for member in listed))


def _ends_in_comment(file: BinaryIO, comment: bytes) -> bool:
    """`zipfile` accepts a comment that is shorter than the zip's last record says."""
    start = os.fstat(file.fileno()).st_size - len(comment) - _ZIP_END_LENGTH
    record = os.pread(file.fileno(), _ZIP_END_LENGTH, start)
    return record.startswith(_ZIP_END) and int.from_bytes(record[-2:], "little") > len(comment)


def _of_safetensors(file: BinaryIO, length: int) -> Proof:
    """The header gives the file's length. A writer may set that length first, and leave a hole.

    The header may have 100 MB, so it is searched and not parsed.
    """
    size = os.fstat(file.fileno()).st_size
    if size < 8 + length:
        return Proof.TORN
    header = os.pread(file.fileno(), length, 8)
    end = max((int(found[1]) for found in _END_OF_TENSOR.finditer(header)), default=None)
    if end is None or not header.rstrip().endswith(b"}"):
        return Proof.NONE
    if size < 8 + length + end:
        return Proof.TORN
    try:
        os.lseek(file.fileno(), size - 1, os.SEEK_DATA)
    except OSError:
        return Proof.NONE
    return Proof.WHOLE


def _is_shard(path: Path) -> bool:
    with opened(path) as file:
        return ZIP_START.startswith(file.read(len(ZIP_START)))


def _of_shard(folder: Path, files: Mapping[str, Entry], shard: str) -> Mark:
    """torch.distributed.checkpoint writes `.metadata` last. Until then, the old file is there."""
    for mark in (".metadata", re.sub(r"_\d+\.distcp", ".metadata", shard)):
        entry = files.get(mark)
        if entry and entry.mtime_ns >= files[shard].mtime_ns:
            with opened(folder / mark) as file:
                if b"torch.distributed" in file.read(200):
                    return _WHOLE
    return Mark(Proof.ELSEWHERE, f"it has no .metadata as new as {shard}")


def _of_trainer(folder: Path, files: Mapping[str, Entry]) -> Mark | None:
    """The Hugging Face Trainer writes its state last, except for other ranks' random states."""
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
    with opened(path) as file:
        start = file.read(1 << 16)
    return start.startswith(ZIP_START) and b"transformers." in start


def _is_trainer_state(path: Path) -> bool:
    with opened(path) as file:
        text = file.read(_LONGEST_PARSED)
        if len(text) == _LONGEST_PARSED:  # The Trainer indents all but the outermost braces.
            file.seek(-16, os.SEEK_END)
            return b'"global_step":' in text and file.read().rstrip().endswith(b"\n}")
    try:
        return "global_step" in json.loads(text).keys()  # noqa: SIM118
    except (ValueError, AttributeError, RecursionError):
        return False
