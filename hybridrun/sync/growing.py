"""Predicting how a file will be cut, while it is still being written.

A wrong prediction costs only a wasted upload, because the finished file is cut afresh.
"""

import itertools
from collections.abc import Generator, Iterator

from hybridrun.sync import members, pieces
from hybridrun.sync.members import ZIP_HEADER, ZIP_START, Range, Read
from hybridrun.sync.pieces import Piece

_DESCRIPTOR = b"PK\x07\x08"
_DESCRIPTOR_SIZES = 16, 24
_HAS_DESCRIPTOR = 8
_LOOK_AHEAD = max(_DESCRIPTOR_SIZES) + len(ZIP_START)
_FIRST_SEARCH, _SHORTEST_SEARCH, _LONGEST_SEARCH = 16 << 10, 64, 1 << 20


class GrowingFile:
    """Its generators yield None when they have to wait for the writer."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._written = 0
        self._steps = self._walk()

    def new_pieces(self, written: int) -> Iterator[Piece]:
        """Yield the pieces that lie within the first `written` bytes, each of them once."""
        self._written = written
        while piece := next(self._steps, None):
            yield piece

    def _walk(self) -> Iterator[Piece | None]:
        head = yield from self._when_written(Range(0, members.HEAD))
        if head.startswith(ZIP_START):
            yield from self._zip()
        elif 0 < (length := members.safetensors_header(head)) <= members.LONGEST_DIRECTORY:
            header = yield from self._when_written(Range(8, length))
            for data, _ in members.tensors_in(header):
                if data.length >= pieces.SMALL:
                    yield from self._as_written(pieces.evenly(data))
        else:
            offsets = itertools.count(0, pieces.PIECE)
            yield from self._as_written((Range(offset, pieces.PIECE),) for offset in offsets)

    def _zip(self) -> Iterator[Piece | None]:
        offset = 0
        for _ in range(members.MOST_TENSORS):
            header = yield from self._when_written(Range(offset, ZIP_HEADER))
            start = offset + members.zip_data_start(header)
            offset = yield from self._member(start, bool(header[6] & _HAS_DESCRIPTOR))

    def _member(self, start: int, has_descriptor: bool) -> Generator[Piece | None, None, int]:
        """Follow a member's data, and return where the next header begins.

        Writers fill in a member's length only afterwards, so we search for the next header.
        """
        searched = uncut = start
        most = _FIRST_SEARCH
        while True:
            yield from self._until(searched + len(ZIP_START))
            window = Range(searched, min(most, self._written - searched))
            found = self._read([window]).find(ZIP_START)
            if found >= 0:
                header = searched + found
                end = self._before_descriptor(start, header) if has_descriptor else header
                if end is not None:
                    if end - start >= pieces.SMALL:
                        yield from pieces.evenly(Range(uncut, end - uncut))
                    return header
            # Data may be full of what looks like a header, and each of those starts a new search.
            most = _SHORTEST_SEARCH if found >= 0 else min(2 * most, _LONGEST_SEARCH)
            searched = searched + found + 1 if found >= 0 else window.end - len(ZIP_START) + 1
            while uncut + pieces.PIECE + _LOOK_AHEAD <= searched:
                yield (Range(uncut, pieces.PIECE),)
                uncut += pieces.PIECE

    def _before_descriptor(self, start: int, header: int) -> int | None:
        """Return where the member's data ends, or None if the data only looks like a header."""
        for end in (header - size for size in _DESCRIPTOR_SIZES):
            if end >= start and self._read([Range(end, len(_DESCRIPTOR))]) == _DESCRIPTOR:
                return end
        return None

    def _as_written(self, predicted: Iterator[Piece]) -> Iterator[Piece | None]:
        for piece in predicted:
            yield from self._until(piece[-1].end)
            yield piece

    def _when_written(self, wanted: Range) -> Generator[None, None, bytes]:
        yield from self._until(wanted.end)
        return self._read([wanted])

    def _until(self, end: int) -> Iterator[None]:
        while self._written < end:
            yield None
