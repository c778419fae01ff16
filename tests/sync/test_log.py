from hybridrun.sync.log import SEGMENT, TAIL_SEGMENTS, CappedLog


def test_lines_that_come_twice_are_kept_once(tmp_path):
    log = CappedLog(tmp_path)
    log.append(0, b"a\nb\n")
    log.append(2, b"b\nc\n")
    log.append(0, b"a\n")
    assert log.chunks() == [(0, b"a\nb\nc\n")]


def test_the_middle_is_dropped_and_offsets_stay_valid(tmp_path):
    log, block = CappedLog(tmp_path), (b"x" * 1023 + b"\n") * 1024
    for lines in (b"head\n", *[block] * 40, b"tail\n"):
        log.append(log.end(), lines)

    chunks = log.chunks()
    assert chunks[0][1].startswith(b"head\n")
    assert log.read(5 + 40 * len(block)) == (5 + 40 * len(block), b"tail\n")
    assert 2 * SEGMENT < sum(len(lines) for _, lines in chunks) < (2 + TAIL_SEGMENTS) * SEGMENT
    assert all(lines.endswith(b"\n") for _, lines in chunks)
