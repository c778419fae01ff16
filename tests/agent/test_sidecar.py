import os
import signal

import pytest

from hybridrun.agent.attempt import sidecar
from hybridrun.agent.attempt.control import Control
from hybridrun.agent.attempt.record import AttemptFolder
from hybridrun.agent.attempt.sidecar_handle import SidecarHandle
from hybridrun.agent.host.processes import processes_of
from hybridrun.sync.files import holder


def new_attempt(path):
    folder = AttemptFolder(path)
    Control(folder.control).create(None, "true", ["0"])
    (path / sidecar.SECRETS_FILE).write_text("[]")
    return folder


def print_to(folder, text):
    with open(Control(folder.control).open_output("0"), "w") as output:
        output.write(text)


def test_sidecars_outlive_their_fork_server_and_the_next_one_gets_a_new_server(tmp_path):
    first, second = new_attempt(tmp_path / "first"), new_attempt(tmp_path / "second")
    SidecarHandle(first.path).ensure(1, None)
    (forked,) = processes_of([holder(first.path / sidecar.READY_FILE)])
    os.kill(forked.parent, signal.SIGKILL)

    started, adopted = SidecarHandle(second.path), SidecarHandle(first.path)
    started.ensure(1, None)
    print_to(first, "one")
    print_to(second, "two")
    adopted.stop()
    started.stop()
    assert first.log.chunks() == [(0, b"one\n")]
    assert second.log.chunks() == [(0, b"two\n")]


def test_a_sidecar_that_cannot_start_says_why(tmp_path):
    folder = new_attempt(tmp_path / "attempt")
    (folder.path / sidecar.SECRETS_FILE).unlink()
    with pytest.raises(OSError, match=r"(?s)the sidecar did not start.*FileNotFoundError"):
        SidecarHandle(folder.path).ensure(1, None)
