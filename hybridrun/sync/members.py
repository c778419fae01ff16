"""Finding the members of a zip, which is what `torch.save` writes, or of a safetensors file.

Members only decide where a file is cut. So a file that cannot be understood simply has none.
"""

import contextlib
import io
import itertools
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

ZIP_START = b"PK\x03\x04"
ZIP_HEADER = 30
HEAD = 9
"""This many bytes tell a file's format."""
MOST_TENSORS = 20_000
LONGEST_DIRECTORY = 8 << 20
"""This limit on a zip's directory or a safetensors header bounds the memory that they take."""
_LONGEST_SAFETENSORS_HEADER = 100_000_000
UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, OverflowError, RuntimeError),
    *(ValueError, TypeError, LookupError, AttributeError),
)
"""What `zipfile` and `json` raise for a damaged file, or what using their results does."""


class LargeDirectory(ValueError):
    """A zip's directory is over LONGEST_DIRECTORY."""


class Range(NamedTuple):
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


Read = Callable[[Sequence[Range]], bytes]
"""Reads ranges of one file, which are in order, and joins them."""


class Member(NamedTuple):
    data: Range
    lot: int
    """A hash that does not depend on where the member lies."""


class Layout(NamedTuple):
    members: Sequence[Member] = ()
    holds_tensors: bool = False
    """The members are tensors, and few enough to be told apart one by one."""


def layout_of(read: Read, size: int, large: int) -> Layout:
    """The ranges of tensors, and of any members of at least `large` bytes, are exact."""
    head, layout = read([Range(0, HEAD)]), Layout()
    with contextlib.suppress(*UNREADABLE):
        if head.startswith(ZIP_START):
            layout = _of_zip(read, size, large)
        elif 0 < (length := safetensors_header(head)) <= min(LONGEST_DIRECTORY, size - 8):
            tensors = tensors_in(read([Range(8, length)]))
            layout = Layout(tensors, holds_tensors=len(tensors) <= MOST_TENSORS)
    ranges = [Range(0, 0), *(member.data for member in layout.members), Range(size, 0)]
    return layout if _are_in_order(ranges) else Layout()


def opened_zip(read: Read, size: int) -> zipfile.ZipFile:
    """Open a zip, but raise LargeDirectory before its directory could take much memory."""
    return zipfile.ZipFile(_File(read, size))


def safetensors_header(head: bytes) -> int:
    """Return the length of the header, or 0 if this is another kind of file."""
    length = int.from_bytes(head[:8], "little")
    return length if head[8:9] == b"{" and 1 < length < _LONGEST_SAFETENSORS_HEADER else 0


def tensors_in(header: bytes) -> list[Member]:
    """Return the tensors that a safetensors header lists, or none if it is not one."""
    tensors = []
    try:
        for name, facts in json.loads(header).items():
            if name != "__metadata__":
                start, end = map(int, facts["data_offsets"])
                data = Range(8 + len(header) + start, end - start)
                tensors.append(Member(data, zlib.crc32(name.encode())))
    except UNREADABLE:
        return []
    tensors = sorted(tensor for tensor in tensors if tensor.data.length > 0)
    ranges = [Range(8, len(header)), *(tensor.data for tensor in tensors)]
    return tensors if _are_in_order(ranges) else []


def zip_data_start(header: bytes) -> int:
    """Return how far a member's data lies behind the start of its local header."""
    name, extra = struct.unpack_from("<HH", header, 26)
    return int(ZIP_HEADER + name + extra)


def _are_in_order(ranges: list[Range]) -> bool:
    return all(one.end <= other.offset for one, other in itertools.pairwise(ranges))


def _of_zip(read: Read, size: int, large: int) -> Layout:
    listed = opened_zip(read, size).infolist()
    listed = sorted((info for info in listed if info.compress_size), key=lambda i: i.header_offset)
    if not all(0 <= info.header_offset <= size - ZIP_HEADER for info in listed):
        return Layout()
    holds_tensors = len(listed) <= MOST_TENSORS and any(
        info.filename.endswith(("data.pkl", ".npy")) for info in listed
    )
    # Other small members stay with their headers, so it does not matter where those end.
    exact = [info for info in listed if holds_tensors or info.compress_size >= large]
    headers = io.BytesIO(read([Range(info.header_offset, ZIP_HEADER) for info in exact]))
    lengths = {info: zip_data_start(headers.read(ZIP_HEADER)) for info in exact}
    members = [
        Member(Range(info.header_offset + lengths.get(info, 0), info.compress_size), info.CRC)
        for info in listed
    ]
    return Layout(members, holds_tensors)


class _File(io.BytesIO):
    """What `zipfile` needs to read a directory. The base class only keeps the position."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size = read, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        start = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence]
        return super().seek(min(start + offset, self._size))

    def read(self, length: int | None = -1) -> bytes:
        left = self._size - self.tell()
        wanted = Range(self.tell(), left if length is None or length < 0 else min(length, left))
        if wanted.length > LONGEST_DIRECTORY:
            raise LargeDirectory("the zip has too many members")
        self.seek(wanted.end)
        return self._read([wanted]) if wanted.length else b""
