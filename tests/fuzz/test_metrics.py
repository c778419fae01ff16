"""The sources of a job's metrics and progress. What cannot be read is passed over."""

import io
import itertools
import json
import math
import struct

import pytest

from hybridrun.agent.metrics import rows, tensorboard, trainer
from hybridrun.agent.metrics.bars import Bars
from hybridrun.agent.metrics.samples import Sample, Source
from hybridrun.agent.metrics.tally import MAX_NAMES, Tally
from tests.fuzz.mutation import binaries, texts
from tests.fuzz.running import fuzz, survive

LONGEST = 1 << 18
NUMBERS = "NaN", "Infinity", "1e308", "-", "\\ud800", "{}", "[]"
STATE = json.dumps(
    {
        "global_step": 20,
        "max_steps": 100,
        "log_history": [{"step": 10, "loss": 0.5}, {"step": 20, "train_runtime": 3}, {"acc": 1}],
    }
)
BARS = [
    "Epoch 1/3\nEpoch 1: 10%|# | 1/10 [00:01<00:09, 1it/s, loss=2]\n"
    "Epoch 1: 90%|##| 9/10 [00:09<00:01, 1it/s]\nEpoch 2: 20%|# | 2/10 [00:02<00:08, 1it/s]",
    " 1%| | 1.5k/150k [00:05<1:08:15, 3it/s]\n 2%| | 3.0k/150k [00:10<?, ?it/s]",
    "Downloading: 5/10 [00:01<00:01, 5MB/s]",
]


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def event(value):
    return b"\x10\x07" + field(5, field(1, field(1, b"loss") + value))


def record(data):
    length = struct.pack("<Q", len(data))
    return b"".join(
        part + struct.pack("<I", tensorboard._checksum(part)) for part in (length, data)
    )


EVENTS = [
    event(b"\x15" + struct.pack("<f", 0.5)),
    event(field(8, b"\x08\x02" + field(2, field(2, b"\x08\x01")) + field(4, struct.pack("<d", 2)))),
    event(
        field(8, b"\x08\x13" + field(13, b"\x80\x7c")) + field(9, field(1, field(1, b"scalars")))
    ),
    event(field(8, b"\x08\x09" + field(10, b"\xff" * 9 + b"\x01"))),
]


def tallied(samples):
    """Check that all that is reported is JSON, and return whether there is any metric."""
    tally = Tally()
    for sample in samples:
        if point := tally.add(Source.JSON_LINES, sample, 0):
            json.loads(point)
    metrics = tally.metrics()
    assert len(metrics) <= MAX_NAMES
    assert all(name.isprintable() for name in metrics)
    json.dumps([vars(metric) for metric in metrics.values()], allow_nan=False)
    return bool(metrics)


def followed(read, content):
    found = list(read(io.BytesIO(content)))
    ends = [0, *(end for end, _ in found)]
    assert all(one < other <= len(content) for one, other in itertools.pairwise(ends))
    return tallied(sample for _, sample in found)


def read_events(content):
    return followed(lambda file: tensorboard.read_events(file, "train"), content)


def read_json_lines(text):
    return followed(rows.read_json_lines, text.encode())


def read_csv(text):
    return followed(rows.read_csv, text.encode())


def read_state(text):
    state = trainer.read_state(io.BytesIO(text.encode()))
    return bool(state) and tallied(state.after([1], [state.mark]) + state.after_training)


def read_results(text):
    return tallied([Sample(None, trainer.read_results(io.BytesIO(text.encode())))])


def read_printed(line):
    return tallied(filter(None, [trainer.printed_sample(line)]))


def read_bars(output):
    bars, estimate = Bars("train.py --epochs 3", is_resumed=False), None
    for now, line in enumerate(output.split("\n")):
        bars.read(line, 8.0 * now)
        if estimate := bars.estimate(8.0 * now):
            assert 0 <= estimate.share <= 1
            assert estimate.ends_at is None or 0 <= estimate.ends_at < math.inf
    return estimate is not None


def test_a_damaged_event_file_is_read_as_far_as_it_can_be():
    assert all(read_events(record(data)) for data in EVENTS)
    fuzz(read_events, binaries([b"".join(map(record, EVENTS))]))


def test_a_damaged_event_with_the_right_checksum_does_not_hide_the_next():
    def read(data):
        *_, (_, last) = tensorboard.read_events(io.BytesIO(record(data) + record(EVENTS[0])), "")
        assert last == Sample(7, {"loss": 0.5})
        return read_events(record(data))

    fuzz(read, binaries(EVENTS, (b"\xff" * 10, b"\x80", b"\xff\xff\x7f\x7f")))


def test_the_worst_event_files_are_read_within_bounds():
    endless = struct.pack("<Q", 2**64 - 1)
    cases = [
        bytes(LONGEST),
        b"\1\0\0\0\0\0\0\0" * 20_000,
        (record(b"") + b"x") * 3000,
        record(b"\x08\x01" * 100_000),
        endless + struct.pack("<I", tensorboard._checksum(endless)),
    ]
    assert not any(survive(read_events, cases))


@pytest.mark.parametrize(
    ("read", "samples"),
    [
        (read_json_lines, ['{"step": 1, "loss": 0.5, "acc": "nan"}\n']),
        (read_csv, ['epoch,step,loss,"val acc"\n0,1,0.5,\n']),
        (read_state, [STATE]),
        (read_results, ['{"eval_runtime": 1.5, "eval_loss": 0.25}']),
        (read_printed, ["{'loss': '0.31', 'learning_rate': np.float64(5e-05), 'epoch': 1.5}"]),
        (read_bars, BARS),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_damaged_text_gives_finite_numbers_or_none(read, samples):
    assert read(samples[0])
    fuzz(read, texts(samples, NUMBERS, LONGEST))


@pytest.mark.parametrize("read", [read_json_lines, read_csv, read_results, read_printed, read_bars])
def test_long_and_deep_lines_are_passed_over_within_bounds(read):
    lines = [unit * 100_000 + "}" for unit in ("[", '{"a":', "{'", "'a': ", '"', ",", "1", "1/")]
    bars = [unit * 900 + " 1/2 [00:01<00:01]" for unit in "1a/ "]
    survive(read, [f"{line}\n" * 2 for line in lines + bars])


def test_a_state_of_millions_of_empty_rows_is_passed_over():
    rows = '{"log_history": [' + "{}," * 10_000_000 + "{}]}"
    assert not any(survive(read_state, [rows, "[" * LONGEST]))
