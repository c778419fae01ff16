"""The fuzzers' own checks can fail."""

import re

import pytest

from hybridrun.model.units import parse_size, parse_time
from tests.fuzz.running import MEMORY, TooSlow, bounded, fuzz


def test_a_regular_expression_that_would_never_end_is_interrupted():
    with pytest.raises(TooSlow), bounded(seconds=0.02):
        re.fullmatch("(a+)+b", "a" * 100)


@pytest.mark.parametrize(
    ("read", "cases", "message"),
    [
        (bytearray, [2 * MEMORY], "MemoryError"),
        (parse_time, ["noon"], "the message is not ours"),
        (parse_size, [None], "AttributeError"),
        (parse_size, ["1GB"], "no input was refused"),
        (parse_size, ["large"], "no input was accepted"),
    ],
)
def test_a_fault_or_a_fuzzer_that_shows_nothing_fails(read, cases, message):
    with pytest.raises((AssertionError, pytest.fail.Exception), match=message):
        fuzz(read, cases, ValueError)
