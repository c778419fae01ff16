"""Weights grow a little with each step, so that the size of a save gives its step away."""

_AT_FIRST, _A_STEP = 1 << 17, 1 << 11


def weights_size(step):
    return _AT_FIRST + step * _A_STEP


def step_of(size):
    """Return the step of a save that has this size, and consists of a few files of weights."""
    files = size // _AT_FIRST
    return (size // files - _AT_FIRST) // _A_STEP if files else 0
