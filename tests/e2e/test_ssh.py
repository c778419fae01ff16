"""Any host that `ssh` reaches, against OpenSSH's own server."""

import getpass
import os
import pwd
import shutil
import subprocess

import pytest

from tests.support.needs import need
from tests.support.openssh import SSHD, Sshd
from tests.support.site import MARK, Site
from tests.support.waiting import until


@pytest.fixture
def server(site):
    need(SSHD, "OpenSSH's server")
    shell = pwd.getpwuid(os.getuid()).pw_shell
    need(not shell.endswith(("nologin", "false")), "a user who may log in")

    def make(name, settings=""):
        return Sshd(site.root / name, settings, f"{MARK}={site.root}")

    return make


def use(site, sshd, config):
    (site.root / "config").write_text(config)
    site.edit_inventory(machines=[sshd.machine("far")], ssh_config=str(site.root / "config"))


def runs_a_job(site):
    assert site.machine("far")["reason"] == ""
    return site.cli("run", "--", "echo $SSH_CONNECTION").stdout.startswith("127.0.0.1")


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)


@pytest.mark.parametrize(
    "way",
    ["ProxyJump jump", "ProxyJump 127.0.0.1:{port}", "ProxyCommand ssh -F {config} -W %h:%p jump"],
)
def test_a_host_in_an_included_file_behind_a_jump_host_with_hashed_keys(site, server, way):
    with server("jump", "LogLevel DEBUG") as jump, server("far") as far:
        keygen("-H", "-f", far.folder / "known")
        way = way.format(config=site.root / "config", port=jump.port)
        (site.root / "included").write_text(f"{far.config('far')}  {way}\n")
        use(site, far, f"Include {site.root}/included\n{jump.config('jump 127.0.0.1')}")
        assert runs_a_job(site)
        assert f"port {far.port}" in (jump.folder / "sshd.log").read_text()


def test_a_key_that_only_the_agent_has(site, server):
    socket = site.env["SSH_AUTH_SOCK"] = str(site.home.socket.with_name(f"a{os.getpid()}"))
    site.home.create()
    agent = subprocess.Popen(
        ["ssh-agent", "-D", "-a", socket], env=site.env, stdout=subprocess.DEVNULL
    )
    with server("far") as far, agent:
        try:
            until(lambda: os.path.exists(socket))
            subprocess.run(["ssh-add", "-q", far.identity], env=site.env, check=True)
            far.identity.unlink()
            use(site, far, far.config("far"))
            assert runs_a_job(site)
        finally:
            agent.terminate()


def test_certificates_for_the_host_and_for_the_user(site, server):
    ca, folder = site.root / "ca", site.root / "far"
    keygen("-t", "ed25519", "-N", "", "-f", ca)
    trust = f"TrustedUserCAKeys {ca}.pub\nAuthorizedKeysFile none"
    far = server("far", f"HostCertificate {folder}/host-cert.pub\n{trust}")
    keygen("-s", ca, "-I", "host", "-h", "-n", "127.0.0.1", folder / "host.pub")
    keygen("-s", ca, "-I", "user", "-n", getpass.getuser(), folder / "id.pub")
    (folder / "known").write_text(f"@cert-authority * {ca.with_suffix('.pub').read_text()}")
    with far:
        use(site, far, far.config("far"))
        assert runs_a_job(site)


@pytest.mark.parametrize("shell", ["tcsh", "fish"])
def test_a_login_shell_that_prints_a_banner_and_is_not_sh(site, server, shell):
    need(shutil.which(shell), shell)
    login = f'printf "Welcome\\n\\033[1mto the lab"; exec {shell} -c "$SSH_ORIGINAL_COMMAND"'
    with server("far", f"ForceCommand {login}") as far:
        use(site, far, far.config("far"))
        assert runs_a_job(site)


def test_a_new_host_key_is_shown_and_asked_about_and_a_changed_one_is_refused(site, server):
    with server("far") as far:
        (far.folder / "known").unlink()
        (site.root / "config").write_text(far.config("far") + far.config("again"))
        site.edit_inventory(ssh_config=str(site.root / "config"))
        listing = subprocess.check_output(["ssh-keygen", "-lf", far.folder / "host.pub"], text=True)
        assert listing.split()[1] in site.cli("machines", "add", "far", status=2).stderr
        assert "machines" not in site.inventory()

        site.edit_inventory(machines=[far.machine("far")])
        assert "ok    far ssh: logged in" in site.cli("machines", "add", "far", "--yes").stdout
        other = (far.folder / "id.pub").read_text()
        (far.folder / "known").write_text(f"[127.0.0.1]:{far.port} {other}")
        assert "ssh-keygen -R" in site.cli("machines", "add", "again", "--yes", status=1).stderr


def test_the_agents_of_hosts_that_share_a_folder_do_not_collide(site, server):
    with server("far") as far:
        use(site, far, far.config("far") + far.config("twin"))
        site.edit_inventory(machines=[far.machine("far"), far.machine("twin")])
        done = site.cli("run", "--nodes", 2, "--gpus", 0, "--", "pwd")
        assert len({line.split()[1] for line in done.stdout.splitlines()}) == 2


def test_a_laptop_connects_and_uses_the_scheduler_as_if_it_were_there(
    site, server, tmp_path_factory
):
    site.cli("scheduler", "start")
    with server("far") as far, Site(tmp_path_factory.mktemp("laptop")) as laptop:
        (laptop.root / "config").write_text(far.config("far"))
        (ssh := laptop.root / "bin/ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {laptop.root}/config "$@"\n'
        )
        ssh.chmod(0o755)
        assert "no scheduler listens" in laptop.cli("connect", "far/nowhere", status=1).stderr
        laptop.cli("connect", f"far{site.home.socket}")
        laptop.write("input", "from the laptop")
        laptop.cli("run", "--", "cp input output")
        assert (laptop.get(1) / "output").read_text() == "from the laptop"
        assert (site.job(1)["state"], laptop.home.database.exists()) == ("succeeded", False)
