"""Running a parser on many inputs, each within bounds on CPU time and memory."""

import contextlib
import dis
import resource
import signal
import traceback
from pathlib import Path

import pytest

import hybridrun
from tests.fuzz.mutation import SEED

SECONDS = 5
"""This is CPU time, so a busy machine does not use it up."""
MEMORY = 400 << 20
_MOST_FAULTS = 10
_PRODUCT = Path(hybridrun.__file__).parent


class TooSlow(BaseException):
    """It is no Exception, so that no parser can catch it."""


@contextlib.contextmanager
def bounded(seconds=SECONDS, memory=MEMORY):
    """Raise TooSlow or MemoryError in code that goes over a bound, even in a regular expression."""

    def interrupt(*_):
        raise TooSlow(f"it took over {seconds} s of CPU time")

    mapped = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + memory, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def fuzz(read, cases, refusal=()):
    """Check the cases, of which some must be accepted and some refused."""
    outcomes = survive(read, cases, refusal)
    assert True in outcomes, "no input was accepted"
    assert False in outcomes, "no input was refused"


def survive(read, cases, refusal=()):
    """Return whether each case was accepted. `read` refuses by raising, or by returning False."""
    outcomes, faults = [], {}
    for number, case in enumerate(cases):
        try:
            with bounded():
                outcomes.append(_is_accepted(read, case, refusal))
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if Path(frame.filename).is_relative_to(_PRODUCT)]
            frame = (ours or frames)[-1]
            where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if isinstance(error, TooSlow):
                where += f", case {number}"
            faults.setdefault(where, f"{str(error)[:300]}\n  case {number}: {_shortened(case)}")
            if len(faults) == _MOST_FAULTS:
                break
    if faults:
        report = "\n".join(f"{where}: {what}" for where, what in faults.items())
        pytest.fail(f"with seed {SEED}:\n{report}", pytrace=False)
    return outcomes


def _is_accepted(read, case, refusal):
    try:
        return read(case) is not False
    except refusal as error:
        message, cause = str(error), error.__context__
        is_passed_on = cause and str(cause) and str(cause) in message
        if not _is_raised_by_us(cause if is_passed_on else error):
            raise AssertionError(f"the message is not ours: {message}") from error
        assert message.strip(), "the refusal has no message"
        return False


def _is_raised_by_us(error):
    """Tell a `raise` of the product's from a failure of `int()`, which is a ValueError too."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    is_raise = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and Path(code.co_filename).is_relative_to(_PRODUCT)


def _shortened(case):
    text = repr(case)
    return text if len(text) < 400 else f"{text[:200]} ... {text[-200:]} ({len(text):,} long)"
