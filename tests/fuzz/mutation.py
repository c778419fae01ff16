"""Making bad input out of good samples, with a seed. `make fuzz` sets the two variables."""

import os
import random

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
SEED = os.environ.get("FUZZ_SEED", "1")
_ROUNDS_FOR_A_REPEAT = 250
"""A long input costs as much as hundreds of short ones, so `make test` has only the listed ones."""

SPLINTERS = (
    *"0-:.,'\"\\/[]{}*&!#$%\n\r\t \0é٣²\ufeff",
    *("..", "-1", "1e999", "nan", "inf", "9" * 30, "9" * 5000, "null", "true", "[[", "**", "&a *a"),
)
_LYING_NUMBERS = (0, 1, 255, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1)


def texts(samples, splinters=(), longest=None):
    """Yield the samples, and damaged copies. A few have a part repeated to `longest` characters."""
    dice, splinters = random.Random(SEED), (*SPLINTERS, *splinters, *splinters)
    yield from samples
    for _ in range(ROUNDS):
        yield damaged_text(dice.choice(samples), splinters, dice)
    for _ in range(ROUNDS // _ROUNDS_FOR_A_REPEAT if longest else 0):
        yield _with_a_repeat(dice.choice(samples), splinters, longest, dice)


def binaries(samples, splinters=()):
    dice = random.Random(SEED)
    yield from samples
    for _ in range(ROUNDS):
        yield damaged_bytes(dice.choice(samples), splinters, dice)


def damaged_text(text, splinters, dice):
    for _ in range(dice.randint(1, 3)):
        start = dice.randrange(len(text) + 1)
        splinter = dice.choice(splinters) if dice.random() < 0.8 else ""
        text = text[:start] + splinter + text[start + dice.choice((0, 0, 1, 2, 8)) :]
    return text


def damaged_bytes(content, splinters, dice):
    data = bytearray(content)
    for _ in range(dice.randint(1, 3)):
        at = _place_in(data, dice)
        match dice.choice(("number", "number", "number", "bit", "splinter", "copy", "gap", "cut")):
            case "number":
                width = dice.choice((1, 2, 4, 8))
                number = dice.choice((*_LYING_NUMBERS, len(data), dice.randrange(len(data) + 1)))
                data[at : at + width] = number.to_bytes(8, "little")[:width]
            case "bit" if at < len(data):
                data[at] ^= 1 << dice.randrange(8)
            case "splinter" if splinters:
                splinter = dice.choice(splinters)
                data[at : at + len(splinter)] = splinter
            case "copy":
                source = _place_in(data, dice)
                data[at:at] = data[source : source + dice.randint(1, 100)]
            case "gap":
                del data[at : at + dice.randint(1, 100)]
            case "cut":
                del data[at:]
    return bytes(data)


def _place_in(data, dice):
    """Prefer both ends, which is where formats keep their lengths and counts."""
    near = dice.randint(0, min(len(data), 300))
    return dice.choice((near, len(data) - near, dice.randint(0, len(data))))


def _with_a_repeat(text, splinters, longest, dice):
    start = dice.randrange(len(text))
    parts = text[start : start + dice.randint(1, 20)], *dice.choices(splinters, k=2)
    unit = "".join(dice.sample(parts, dice.randint(1, 2)))
    count = (longest - len(text.encode())) // len(unit.encode())
    return text[:start] + unit * count + text[start:]
