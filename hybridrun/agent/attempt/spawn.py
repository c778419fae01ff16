"""Starting processes that outlive the agent."""

import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

BUNDLE = Path(__file__).parents[3]
"""The folder that this code was unpacked into, which is named by its hash."""
TIMEOUT = 100.0
"""How long to wait for one of these processes to start, or to exit."""


def spawn(
    command: list[str],
    output: Path,
    env: Mapping[str, str] | None = None,
    inherited: Sequence[int] = (),
) -> threading.Event:
    """Start the command, and return an event that is set when it has exited."""
    with output.open("ab") as file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=env,
            pass_fds=inherited,
            start_new_session=True,
        )
    exited = threading.Event()

    def reap() -> None:
        process.wait()
        exited.set()

    threading.Thread(target=reap, daemon=True).start()
    return exited


def polling() -> Iterator[float]:
    """Yield the time waited so far, at growing intervals, until the timeout."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < TIMEOUT:
        yield waited
        time.sleep(min(0.1, 0.001 + waited / 10))
