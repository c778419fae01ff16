"""A GPU, and what a job may ask of one."""

import re
from dataclasses import dataclass

from hybridrun.model.faults import Fault
from hybridrun.model.units import counted, parse_size

MAX_PER_NODE = 64
WHOLE = 1000
"""Shares of a GPU are counted in thousandths, so that they add up exactly."""
LEAST_SHARE = 10

# With ECC on, a card reports up to a sixteenth less than it is sold as: a 24 GB A10G has 22.5.
MEMORY_TOLERANCE = 0.08
_MEMORY_RANGE = re.compile(r"([\d.]+ ?[MGT]I?B?)(?:(\+)|\.\.([\d.]+ ?[MGT]I?B?))?", re.IGNORECASE)


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    model: str
    memory_mib: int | None
    capability: float | None = None
    fault: str = ""
    used_by: str = ""
    """What someone is running on it by hand."""
    fault_kind: Fault | None = None
    """It is set if `fault` is one of the hardware, and not of a setting or the driver."""
    ecc_errors: int | None = None
    """The uncorrectable errors since the driver was loaded."""
    exclusive: bool = False
    """Its compute mode admits only one process, so jobs cannot share it."""


@dataclass(frozen=True)
class Reading:
    """How busy a GPU is. A field is None if the driver does not report it."""

    uuid: str
    load: int | None
    """The share of time in which the GPU was computing, in percent."""
    used_mib: int | None


@dataclass(frozen=True)
class GpuRequest:
    """The GPUs that one node needs."""

    count: int
    models: tuple[str, ...] = ()
    min_mib: int | None = None
    max_mib: int | None = None
    share: int = WHOLE
    """The part of one GPU's memory that the job may use."""

    @classmethod
    def parse(cls, text: str) -> "GpuRequest":
        """Read `2`, `0.25`, `A100`, `A100,H100:8`, `24GB+:2` or `24GB..80GB:2`."""
        text = text.strip()
        kind, colon, count = text.rpartition(":")
        if (
            text
            and not colon
            and not re.fullmatch(r"\d+|-?\d*[.,/]\d{0,2}|-?\d*\.\d+|\d+ ?%", text)
        ):
            kind, count = text, "1"
        kind, count, share = kind.strip(), count.strip(), WHOLE
        if re.search(r"[.,/%]", count):
            count, share = _count_and_share(count)
        if not re.fullmatch(r"\d{1,9}", count) or int(count) > MAX_PER_NODE:
            raise ValueError(f"{text!r} must end in a count from 0 to {MAX_PER_NODE}, like A100:4")
        if memory := _MEMORY_RANGE.fullmatch(kind):
            least = parse_size(memory[1]) >> 20
            most = None if memory[2] else parse_size(memory[3] or memory[1]) >> 20
            if most is not None and most < least:
                raise ValueError(f"{text!r} is backwards; put the smaller size first")
            return cls(int(count), min_mib=least, max_mib=most, share=share)
        models = tuple(model.strip().upper() for model in kind.split(",")) if kind else ()
        if not all(re.fullmatch(r"\w[\w -]*", model) for model in models):
            raise ValueError(f"{text!r} is not a GPU request; write it like 2, A100:4 or 24GB+:2")
        return cls(int(count), models, share=share)

    def accepts(self, model: str, memory_mib: int | None) -> bool:
        if self.models and not any(_words(wanted) <= _words(model) for wanted in self.models):
            return False
        if self.min_mib is None:
            return True
        if memory_mib is None or memory_mib < self.min_mib * (1 - MEMORY_TOLERANCE):
            return False
        return self.max_mib is None or memory_mib <= self.max_mib * (1 + MEMORY_TOLERANCE)

    def __str__(self) -> str:
        """Return the request as a job file would have it."""
        kind = ",".join(self.models)
        if self.min_mib is not None:
            most = "+" if self.max_mib is None else f"..{self.max_mib / 1024:g}GB"
            kind = f"{self.min_mib / 1024:g}GB{most}"
        amount = f"{self.count * self.share / WHOLE:g}"
        return f"{kind}:{amount}" if kind else amount

    def in_words(self) -> str:
        kind = str(self).rpartition(":")[0]
        gpu = f"{kind} GPU".lstrip()
        if self.share == WHOLE:
            return counted(self.count, gpu)
        return f"{self.share / WHOLE} of one {gpu}"


def _count_and_share(text: str) -> tuple[str, int]:
    if whole := re.fullmatch(r"(\d+)\.0*", text):
        return whole[1], WHOLE
    fraction = re.fullmatch(r"0?\.(\d+)", text, re.ASCII)
    share = int(fraction[1][:3].ljust(3, "0")) if fraction else 0
    if share < LEAST_SHARE:
        advice = "give a whole number, or a share of one GPU from 0.01 to 0.99, like 0.25"
        raise ValueError(f"{text!r} is not a number of GPUs; {advice}")
    return "1", share


def _words(model: str) -> set[str]:
    """Split a name into words, so that A10 is not taken for an A100, and RTX4090 is an RTX 4090."""
    return set(re.findall(r"[A-Z0-9]+", re.sub(r"([RG]TX)", r"\1 ", model.upper())))
