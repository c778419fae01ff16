"""Reading the Hugging Face Trainer's metrics from its files, and from the lines that it prints.

The state is exact, but is written only with a checkpoint. The lines have four digits, but they
also have what came after the last checkpoint. An evaluation after the training is usually not
printed, so it is found only if the script prints it, or calls `save_state` or `save_metrics`.
"""

import contextlib
import json
import math
import re
import zlib
from collections.abc import Collection
from dataclasses import astuple
from typing import BinaryIO, NamedTuple

from hybridrun.agent.metrics.samples import Sample, numbers_in
from hybridrun.model.metrics import Metric

STATE_FILE = "trainer_state.json"
RESULTS_FILES = frozenset(f"{split}_results.json" for split in ("train", "eval", "test", "predict"))
_LARGEST_STATE, _LARGEST_RESULTS = 32 << 20, 1 << 16
_MOST_ITEMS = 1_500_000
"""A real state of the largest size has fewer. Each takes memory, however short its text is."""
_PAIR = re.compile(r"'([^']+)': (?:np\.float\d+\()?'?([^,'()}]+)")


class TrainerState(NamedTuple):
    history: list[Sample]
    step: float
    max_steps: float

    @property
    def mark(self) -> int:
        """Identify the end of its history, to find that place again in a later state."""
        return _mark(self.history[-1]) if self.history else 0

    @property
    def after_training(self) -> list[Sample]:
        """Return what was logged after the summary with which the training ends."""
        ends = (at for at, sample in enumerate(self.history) if "train_runtime" in sample.values)
        later = self.history[max(ends, default=len(self.history)) + 1 :]
        return [] if any("loss" in sample.values for sample in later) else later

    def after(self, read: Collection[int], given: Collection[int]) -> list[Sample]:
        """Leave out the history of states that were read before, or that the job was given.

        A job may repeat exactly the run that it was given, so a given history is left out only
        if the job has added to it.
        """
        for place in reversed(range(len(self.history)) if read or given else ()):
            mark = _mark(self.history[place])
            if mark in read or (mark in given and place < len(self.history) - 1):
                return self.history[place + 1 :]
        return self.history


def read_state(file: BinaryIO) -> TrainerState | None:
    """Return None if the file is torn, too large or not the Trainer's."""
    text = file.read(_LARGEST_STATE)
    if sum(map(text.count, (b",", b"{", b"["))) > _MOST_ITEMS:
        return None
    try:
        state = json.loads(text, parse_int=float)
        rows = (row for row in state["log_history"] if isinstance(row, dict))
        history, numbers = [Sample.of(numbers_in(row)) for row in rows], numbers_in(state)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return TrainerState(history, numbers.get("global_step", 0), numbers.get("max_steps", 0))


def read_results(file: BinaryIO) -> dict[str, float]:
    """Read what `save_metrics` wrote. Return nothing if the file is torn or not the Trainer's."""
    try:
        sample = Sample.of(numbers_in(json.loads(file.read(_LARGEST_RESULTS), parse_int=float)))
    except (ValueError, AttributeError, RecursionError):
        return {}
    return sample.values if _is_summary(sample.values) else {}


def printed_sample(line: str) -> Sample | None:
    """Read a line like `{'loss': '0.31', 'learning_rate': '5e-05', 'epoch': '1.5'}`."""
    start = line.find("{'")
    if start < 0 or not line.rstrip().endswith("}"):
        return None
    numbers = {}
    for name, text in _PAIR.findall(line, start):
        with contextlib.suppress(ValueError):
            numbers[name] = float(text)
    is_step = numbers.keys() >= {"loss", "learning_rate", "epoch"}
    return Sample.of(numbers) if _is_summary(numbers) or is_step else None


def refined(printed: Metric, exact: Metric) -> Metric:
    """Replace each printed number that is only the exact one rounded."""

    def choose(rounded: float | None, precise: float | None) -> float | None:
        if rounded is None or precise is None:
            return rounded
        is_same = math.isclose(rounded, float(f"{precise:.4g}")) or rounded == round(precise, 4)
        return precise if is_same else rounded

    chosen = Metric(*map(choose, astuple(printed), astuple(exact)))
    return chosen if chosen.last is None else chosen.with_value(chosen.last)


def _is_summary(names: Collection[str]) -> bool:
    return any(name.endswith("_runtime") for name in names)


def _mark(sample: Sample) -> int:
    return zlib.crc32(ascii((sample.step, sorted(sample.values.items()))).encode())
