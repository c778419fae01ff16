import pytest

from hybridrun.model import units


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("2d", 172800), ("12:00:00", 43200), ("0s", 0)],
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "-1h", "1x", "1:2", "infs", "1e9s"])
def test_what_is_not_a_duration_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="write it like 90s"):
        units.parse_duration(text)


@pytest.mark.parametrize("text", ["24GB", "24G", "24GiB", "24 gb"])
def test_sizes(text):
    assert units.parse_size(text) == 24 << 30


def test_money_is_exact():
    assert units.parse_money("$0.07") == 70_000
    assert units.parse_money("500") == 500_000_000


@pytest.mark.parametrize("text", ["-5", "1,000", "nan", "€5"])
def test_doubtful_money_is_refused(text):
    with pytest.raises(ValueError, match="US dollars"):
        units.parse_money(text)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (61, "1m1s"), (3601, "1h"), (5400, "1h30m"), (90000, "1d1h")]
)
def test_durations_are_shown_in_two_units(seconds, text):
    assert units.format_duration(seconds) == text
