"""The compute capability and the relative training speed of each model of GPU.

The speeds are rough guides for ranking offers, since the true ratio depends on the job. They are
chained from measurements of training, and rounded to two figures at the end:

1. McCormick, "Colab GPUs Features & Pricing" (2024), timed one fine-tuning job with the same
   settings on a T4, an L4 and a 40 GB A100. This one informal test is the only link to the T4.
2. Lambda measured ten models (lambdal/deeplearning-benchmark, pytorch-train-throughput-fp16.csv).
   We take the geometric mean of their throughputs relative to the 40 GB A100, which both share.
3. A GPU that neither measured is estimated from a measured relative, by the geometric mean of two
   data-sheet ratios: dense FP16 tensor TFLOPS and memory bandwidth. The figures are from
   stas00/ml-engineering (compute/accelerator), unless the entry names another source.
"""

import functools
import re

# The first pattern that matches whole words of a name gives the value.
_CAPABILITIES = {
    "K80": 3.7,
    "M60": 5.2,
    "P100": 6.0,
    "GTX 10[5-8]0": 6.1,
    "V100S?": 7.0,
    "T4G?|RTX 20[6-8]0|GTX 16[56]0|TITAN RTX|QUADRO RTX [3-8]000": 7.5,
    "A100|A30": 8.0,
    "A10G?|A40|RTX 30[5-9]0|RTX A[1-6][05]00": 8.6,
    r"L4|L40S?|RTX 40[5-9]0|RTX \d+ (SFF )?ADA": 8.9,
    "H100|H200": 9.0,
    "B200": 10.0,
    "B300": 10.3,
    "RTX 50[5-9]0|RTX PRO (SERVER )?[2-6][05]00": 12.0,
}

_SPEEDS = {
    "T4G?": 1.0,  # The T4g is the T4 for Arm hosts, and is assumed to be as fast.
    "L4": 2.2,  # McCormick's job took 5.5 minutes, against 12 on the T4.
    "A100": 6.0,  # McCormick's job took 2 minutes.
    "V100": 2.7,  # Lambda measured 0.454 of an A100.
    "A10G?": 2.4,  # Lambda measured 0.405 of an A100 on the A10, which stands in for the A10G.
    "L40S": 5.2,  # Lambda measured 0.861 of an A100 on the RTX 6000 Ada, which has the same chip.
    "H100": 12.0,  # Lambda measured 2.00 times an A100 on the SXM5 version.
    "H200": 14.0,  # Estimated from the H100: the same TFLOPS, and 4.8 TB/s against 3.35.
    "B200": 28.0,  # Estimated from the H100: 2250 TFLOPS against 989, and 8 TB/s against 3.35.
    "B300": 28.0,  # Taken as a B200, since Verda's comparison puts its gains in FP4 and capacity.
    # Estimated from the L40S: 500 TFLOPS against 362, and 1.79 TB/s against 0.864. The figures are
    # from the workstation edition's data sheet; 500 is an eighth of its 4000 sparse FP4 TOPS.
    "RTX PRO (SERVER )?6000": 8.8,
}

_LEAST_MEMORY_GIB: dict[str, float] = {
    "K80|GTX 1080 ?TI|RTX 2080 ?TI": 11,
    "RTX 3080": 10,
    "P100": 12,
    "T4G?|V100|RTX A4000|RTX 4080": 16,
    "A10G?|A30|L4|RTX [34]090|RTX A5000|TITAN RTX": 24,
    "V100S|RTX 5090": 32,
    "A100": 40,
    "A40|L40S?|RTX A6000|RTX 6000 ADA": 48,
    "H100": 80,
    "H200": 141,
    "B200": 180,
}


def least_memory_of(name: str) -> float | None:
    """Return the GiB of the smallest variant of the named GPU, or None if it is unknown."""
    return _look_up(name, _LEAST_MEMORY_GIB)


@functools.lru_cache
def capability_of(name: str) -> float | None:
    """Return the CUDA compute capability of the named GPU, or None if it is unknown."""
    return _look_up(name, _CAPABILITIES)


@functools.lru_cache
def speed_of(name: str) -> float | None:
    """Return one GPU's mixed-precision training speed relative to a T4, or None if unknown."""
    return _look_up(name, _SPEEDS)


def _look_up(name: str, table: dict[str, float]) -> float | None:
    # The space after RTX or GTX is optional, so that RTX4090 is an RTX 4090.
    spaced = re.sub(r"([RG]TX)", r"\1 ", name.upper())
    words = " ".join(re.findall(r"[A-Z0-9]+", spaced))
    for pattern, value in table.items():
        if re.search(rf"\b({pattern})\b", words):
            return value
    return None
