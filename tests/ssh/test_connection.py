"""A connection to a machine that falls silent at an awkward moment."""

import socket
import threading
from dataclasses import replace

import paramiko
import pytest

from hybridrun.ssh import connection, keys, target


class SilentOnceAsked(paramiko.ServerInterface):
    def __init__(self):
        self.may_answer = threading.Event()

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        return paramiko.common.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.common.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        self.may_answer.wait(30)
        return True


def test_a_command_that_is_never_answered_fails(tmp_path, monkeypatch):
    key = tmp_path / "key"
    key.write_bytes(keys.new_private_key())
    machine, (ours, theirs) = SilentOnceAsked(), socket.socketpair()
    monkeypatch.setattr(connection, "_open_socket", lambda _: ours)
    with paramiko.Transport(theirs) as server:
        server.add_server_key(paramiko.Ed25519Key(filename=str(key)))
        server.start_server(threading.Event(), machine)
        (tmp_path / "config").touch()
        found = target.resolve("ada@127.0.0.1", str(tmp_path / "config"), None)
        pinned = keys.public_key(key.read_bytes())
        shell = connection.Connection(replace(found, identity_files=(str(key),), pinned_key=pinned))
        monkeypatch.setattr(connection, "TIMEOUT", 2)
        with pytest.raises(ConnectionError):
            shell.run("true")
        machine.may_answer.set()
        shell.close()
