"""Checkpoint files: judging whether they are complete, searching them, and cutting them up."""

import io
import itertools
import json
import os
import random
import struct
import zipfile

import pytest

from hybridrun.agent.folder import formats
from hybridrun.agent.folder.formats import Proof
from hybridrun.sync import pieces
from hybridrun.sync.growing import GrowingFile
from hybridrun.sync.members import ZIP_START, Range
from hybridrun.sync.scan import scan
from tests.fuzz.mutation import binaries, texts
from tests.fuzz.running import fuzz, survive
from tests.support.checkpoints import as_safetensors, as_zip, reader

SEARCHED = 1 << 16
TENSORS = {f"t{size}": random.Random(size).randbytes(size) for size in (5, 700, 0, 90, 300)}
SPLINTERS = ZIP_START, b"PK\1\2", b"PK\5\6", b"PK\6\6", b"PK\6\7", b"PK\7\x08", b"-", b"9999"
STATE = json.dumps({"global_step": 2, "log_history": [{"loss": 1}, {"loss": 2}]}, indent=2) + "\n"


def zipped(members, method=zipfile.ZIP_STORED, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def as_zip64(content):
    """Give a zip the end records of one that is over 4 GiB, which `torch.save` always writes."""
    count, size, offset = struct.unpack("<HII", content[-12:-2])
    record = struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, count, count, size, offset)
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, len(content) - 22, 1)
    return content[:-22] + record + locator + content[-22:]


def with_header(text, data=b""):
    return len(text.encode()).to_bytes(8, "little") + text.encode() + data


SAMPLES = [
    as_zip(TENSORS),
    as_zip64(as_zip(TENSORS, seekable=True)),
    as_zip({"inner": as_zip({"a": b"1"}), "after": b"2" * 50}),
    zipped({"a/data.pkl": b"weights " * 200}, zipfile.ZIP_DEFLATED, comment=b"saved at step 9"),
    zipped({"a/data.pkl": b"weights " * 200}, zipfile.ZIP_LZMA),
    as_safetensors(TENSORS),
]


def with_damaged_headers():
    """Yield safetensors files whose length is right, so that their JSON is what is read."""
    length = int.from_bytes(SAMPLES[-1][:8], "little")
    header, data = SAMPLES[-1][8 : 8 + length].decode(), SAMPLES[-1][8 + length :]
    for text in texts([header], ("NaN", "Infinity", "-", "-999", "999", "[]", "{}")):
        yield with_header(text, data)


@pytest.fixture
def judge(tmp_path):
    def judge(content):
        path.write_bytes(content)
        assert len(formats.searchable(path, SEARCHED)) <= 2 * SEARCHED
        return formats.inspect(path).proof is Proof.WHOLE

    path = tmp_path / "model"
    return judge


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE", 256)
    monkeypatch.setattr(pieces, "SMALL", 64)


def strict_reader(content):
    def read(ranges):
        assert all(0 <= part.offset <= part.end <= len(content) for part in ranges), ranges
        return reader(content)(ranges)

    return read


def cut(content):
    """Check the pieces, and return whether they follow the file's members."""
    found = pieces.cut(strict_reader(content), len(content))
    position = 0
    for part in sorted(itertools.chain(*found)):
        assert part.offset == position, "the pieces overlap or leave a gap"
        assert part.length > 0
        position = part.end
    assert position == len(content)
    assert all(pieces.length_of(piece) <= pieces.PIECE for piece in found)
    return found != list(pieces.evenly(Range(0, len(content))))


def follow(content):
    """Check the pieces that are predicted as the file grows, and return whether there are any."""
    growing, position = GrowingFile(strict_reader(content)), 0
    for written in (*range(0, len(content), len(content) // 7 + 1), len(content)):
        for (part,) in growing.new_pieces(written):
            assert position <= part.offset < part.end <= written, "a piece is repeated or unwritten"
            position = part.end
    return position > 0


def test_a_damaged_file_is_judged_and_searched_without_an_error(judge):
    fuzz(judge, binaries(SAMPLES, SPLINTERS))
    fuzz(judge, with_damaged_headers())


@pytest.mark.parametrize("content", SAMPLES, ids=range(len(SAMPLES)))
def test_a_file_that_is_cut_short_anywhere_is_never_whole(content, tmp_path):
    def is_whole(size):
        os.truncate(path, size)
        return formats.inspect(path).proof is Proof.WHOLE

    (path := tmp_path / "model").write_bytes(content)
    assert survive(is_whole, range(len(content), -1, -1)) == [True] + [False] * len(content)


@pytest.mark.parametrize("check", [cut, follow])
def test_pieces_cover_a_damaged_file_exactly_and_predictions_stay_inside_it(check, tiny_pieces):
    fuzz(check, binaries(SAMPLES, SPLINTERS))
    fuzz(check, with_damaged_headers())


def test_the_worst_files_are_read_within_bounds(judge):
    data = bytes(9 << 20)
    overlapping = {str(number): {"data_offsets": [0, len(data)]} for number in range(2000)}
    first_header = as_zip({})[:46]
    cases = [
        with_header('{"a":' * 100_000, data),
        with_header('{"a":[' + "[]," * 10_000_000 + "[]]}"),
        with_header(json.dumps(overlapping), data),
        with_header('{"a": {"data_offsets": [-9000000, 0]}}', data),
        first_header + bytes(1 << 20) + ZIP_START * 40_000 + data,
        zipped({f"{number}/data.pkl": data[:SEARCHED] for number in range(9)}),
    ]
    for check in (judge, cut, follow):
        survive(check, cases)


def test_a_zip_whose_directory_claims_to_be_gigabytes_is_not_read(tmp_path):
    def judge(size):
        with path.open("wb") as file:  # It has a hole, so it takes no room.
            file.write(as_zip({})[:46])
            file.seek(size)
            file.write(struct.pack("<4s4HIIH", b"PK\5\6", 0, 0, 1, 1, size - 46, 46, 0))
        return (
            formats.searchable(path, SEARCHED) != b"" or formats.inspect(path).proof is Proof.WHOLE
        )

    path = tmp_path / "model"
    assert survive(judge, [1 << 20, 2 << 30]) == [False, False]


def test_a_trainers_folder_is_whole_only_with_all_of_its_state(tmp_path):
    def judge(text):
        (tmp_path / "trainer_state.json").write_text(text)
        return formats.judge_folder(tmp_path, files).proof is Proof.WHOLE

    (tmp_path / "trainer_state.json").touch()
    files = {entry.path: entry for entry in scan(tmp_path)}
    fuzz(judge, texts([STATE]))
    beginnings = [STATE[:size] for size in range(len(STATE) - 1)]
    assert not any(survive(judge, [*beginnings, "[" * 100_000, "[" + "[]," * 10_000_000]))
