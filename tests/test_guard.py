"""The guard's rule, tested as a function. Nothing here opens a socket."""

import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.guard.network_guard import destination, is_allowed

LAB = "10.213.0.0/24"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1.0.7", "::1", "::ffff:127.0.0.1", "localhost"])
def test_loopback_is_allowed(host):
    assert is_allowed(host)


@pytest.mark.parametrize(
    "host",
    [
        *("169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254", "2852039166"),
        *("ec2.us-east-1.amazonaws.com", b"example.org", "localhost.example.org"),
        *("10.213.1.1", "192.168.0.1", "8.8.8.8"),
    ],
)
def test_all_else_is_refused_even_in_the_lab(host):
    assert not is_allowed(host, LAB)


def test_the_labs_network_is_allowed_only_inside_the_lab():
    assert is_allowed("10.213.0.5", LAB)
    assert not is_allowed("10.213.0.5")


def test_connections_datagrams_and_look_ups_are_all_examined():
    tcp, unix = SimpleNamespace(family=socket.AF_INET), SimpleNamespace(family=socket.AF_UNIX)
    assert destination("socket.connect", (tcp, ("example.org", 80))) == "example.org"
    assert destination("socket.sendto", (tcp, ("8.8.8.8", 53))) == "8.8.8.8"
    assert destination("socket.getaddrinfo", ("example.org", 80, 0, 0, 0)) == "example.org"
    assert destination("socket.connect", (unix, "/a/path")) is None


def test_child_processes_are_guarded_too():
    check = "import sys; sys.exit('network_guard' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
