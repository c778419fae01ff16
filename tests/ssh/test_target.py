import shutil

import pytest

from hybridrun.ssh.target import resolve
from tests.support.needs import need


@pytest.fixture(params=["openssh", "paramiko"])
def config(request, tmp_path, monkeypatch):
    if request.param == "openssh":
        need(shutil.which("ssh"), "OpenSSH's client")
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "config"


def test_a_host_is_resolved_with_or_without_openssh(config, tmp_path):
    key, known = tmp_path / "my key", tmp_path / "known hosts"
    key.touch()
    known.touch()
    config.write_text(
        f'Host ws1\n HostName 127.0.0.7\n Port 2222\n User ada\n IdentityFile "{key}"\n'
        f' UserKnownHostsFile "{known}"\n'
    )
    found = resolve("ws1", str(config))
    assert (found.hostname, found.port, found.user) == ("127.0.0.7", 2222, "ada")
    assert found.identity_files == (str(key),)
    assert str(known) in found.known_hosts_files
    assert resolve("lab@ws1", str(config)).user == "lab"


def test_a_chain_of_jump_hosts_is_followed(config):
    config.write_text("Host ws1\n ProxyJump outer,me@inner:2200\n")
    jump = resolve("ws1", str(config)).jump
    assert (jump.user, jump.alias, jump.port, jump.jump.alias) == ("me", "inner", 2200, "outer")
    assert resolve("ws1", str(config), through="other").jump.alias == "other"


def test_a_proxy_command_is_never_silently_bypassed(config):
    config.write_text("ProxyCommand nc %h %p\n")
    with pytest.raises(OSError, match="ProxyCommand"):
        resolve("ws1", str(config))
